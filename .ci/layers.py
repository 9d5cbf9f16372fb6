"""Checks that imports keep to the layers in layers.toml, and that no inner folder imports one beside it.

Nor does an experiment or a command import another, even where it is a single file.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import tomllib

Module = tuple[str, ...]
ROOT = Path(__file__).parent.parent
# The folders beside these may import them.
SHARED = {"toolkit"}
# The files of these folders are kept apart as folders are.
INDEPENDENT = {"commands", "experiments"}
# It takes one test through several experiments.
SEQUENCER = ("experiments", "investigation")


def paths_in(tree: str) -> Iterator[Module]:
    """The paths that a use tree such as `a::{b, c::d}` names."""
    prefixes: list[Module] = [()]
    path: Module = ()
    for token in re.findall(r"\w+|[{},]", tree + ","):
        if token == "{":
            prefixes.append(path)
        elif token in (",", "}"):
            if path != prefixes[-1]:
                yield path
            if token == "}":
                prefixes.pop()
            path = prefixes[-1]
        else:
            path += (token,)


def imports(text: str, own: Module) -> Iterator[Module]:
    """What a file names of its own crate, from the top of that. Its unit tests and comments do not count."""
    code = re.sub(r"//.*", "", text.split("#[cfg(test)]\nmod tests")[0])
    for tree in re.findall(r"\b(?:crate|super)::(?:\w+::)*(?:\{[^;]*\}(?=;)|\w+)", code):
        for path in paths_in(tree):
            start = () if path[0] == "crate" else own[: len(own) - path.count("super")]
            yield start + tuple(part for part in path if part not in ("crate", "super"))


def faults(source: Path, layers: list[list[str]]) -> Iterator[str]:
    level = {name: number for number, names in enumerate(layers) for name in names}
    # The core names the parts of its model at its top.
    level.update((part.stem, 0) for part in source.glob("model/*"))
    for file in sorted(source.rglob("*.rs")):
        own = tuple(part for part in file.relative_to(source).with_suffix("").parts if part != "mod")
        if own[0] in ("lib", "main"):
            continue
        if own[0] not in level:
            yield f"{file.relative_to(ROOT)} is in no layer"
            continue
        for other in imports(file.read_text(), own):
            depth = next((at for at, pair in enumerate(zip(own, other)) if pair[0] != pair[1]), None)
            if depth is None or (own[0] == "model" and level.get(other[0]) == 0):
                continue
            parts = [source.joinpath(*module[: depth + 1]) for module in (own, other)]
            counts_files = depth == 1 and own[0] in INDEPENDENT and own != SEQUENCER
            are_apart = all(part.is_dir() or (counts_files and part.with_suffix(".rs").exists()) for part in parts)
            is_upward = depth == 0 and level.get(other[0], len(layers)) >= level[own[0]]
            if is_upward or (depth > 0 and are_apart and other[depth] not in SHARED):
                yield f"{file.relative_to(ROOT)} may not import {'::'.join(other)}"


settings = tomllib.loads((ROOT / ".ci/layers.toml").read_text())
sys.exit("\n".join(fault for source, layers in settings.items() for fault in faults(ROOT / source, layers)) or None)
