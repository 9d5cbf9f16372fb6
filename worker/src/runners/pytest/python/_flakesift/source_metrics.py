"""The features that a test function's source alone gives."""

from __future__ import annotations

import ast
import textwrap

from radon.metrics import mi_compute, mi_parameters


def depth(node: ast.AST) -> int:
    return isinstance(node, ast.stmt) + max(map(depth, ast.iter_child_nodes(node)), default=0)


def is_assertion(node: ast.AST) -> bool:
    """unittest, mock and numpy have calls in the place of the statement."""
    called = node.func if isinstance(node, ast.Call) else None
    return isinstance(node, ast.Assert) or getattr(called, "attr", getattr(called, "id", "")).startswith("assert")


def text_of_body(function: ast.FunctionDef | ast.AsyncFunctionDef, source: str) -> str:
    """As it is written where that stands by itself, since comments count towards maintainability."""
    lines, start = source.split("\n"), function.body[0].lineno - 1
    while lines[start - 1].lstrip().startswith("#"):
        start -= 1
    written, plain = textwrap.dedent("\n".join(lines[start:])), "\n".join(map(ast.unparse, function.body))
    try:
        statements = ast.parse(written).body
    except SyntaxError:
        return plain
    return written if list(map(type, statements)) == list(map(type, function.body)) else plain


def of_function(source: str) -> dict[str, float]:
    # A method's source is indented, and a string in it may not be.
    source = f"if True:\n{source}" if source[:1].isspace() else f"\n{source}"
    function = next(
        node for node in ast.walk(ast.parse(source)) if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
    )
    volume, complexity, lines, comments = mi_parameters(text_of_body(function, source))
    return {
        "ast_depth": max(map(depth, function.body)),
        "assertions": sum(is_assertion(node) for statement in function.body for node in ast.walk(statement)),
        "halstead_volume": volume,
        "cyclomatic_complexity": complexity,
        "test_lines_of_code": lines,
        "maintainability": mi_compute(volume, complexity, lines, comments),
    }
