"""How soon `--provoke` makes the rare flakes of `bench/rare` fail, and whether it names their causes."""

from __future__ import annotations

import ast
import json
import socketserver
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

from . import table
from .clock import Stopwatch, cores
from .suites import ROOT, Suite
from .workspace import PYTEST, Workspace, copy_of

FIXTURES = ROOT / "bench" / "rare"
PLAIN_RUNS, TIMED_RUNS = 500, 5


@dataclass(frozen=True)
class Provoked:
    cpu_to_failure: float | None
    flaky: dict[str, Any]
    healthy: dict[str, Any]


@contextmanager
def outside_service() -> Iterator[int]:
    with socketserver.TCPServer(("127.0.0.1", 0), socketserver.BaseRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def plain_failures(workspace: Workspace) -> Counter[str]:
    """All the files share each process, which keeps so many runs affordable."""

    def failed(_: int) -> list[str]:
        lines = workspace.run([*PYTEST, "-rf"]).stdout.splitlines()
        return [line.split()[1] for line in lines if line.startswith("FAILED ")]

    with ThreadPoolExecutor(cores()) as pool:
        return Counter(test for tests in pool.map(failed, range(PLAIN_RUNS)) for test in tests)


def cpu_of_a_run(workspace: Workspace, file: Path) -> float:
    stopwatch = Stopwatch()
    for _ in range(TIMED_RUNS):
        workspace.run([*PYTEST, file.name])
    return stopwatch.read().cpu / TIMED_RUNS


def provoke(workspace: Workspace, file: Path, limit: float) -> Provoked:
    output = workspace.flakesift(Stopwatch(), limit, "--provoke", "--", file.name)
    first = next((times.cpu for times, line in output.lines if "::test_flaky" in line), None)
    flaky, healthy = json.loads(workspace.report().read_text())["tests"]
    return Provoked(first, flaky, healthy)


def compare(workspace: Workspace, files: list[Path], limit: float) -> None:
    failures = plain_failures(workspace)
    table.header("Fixture", "Plain failures", "CPU to the first", "Provoked", "Ratio", "Cause", "Its command fails")
    ratios, right, flagged = [], 0, 0
    for file in files:
        cause, _, what = str(ast.get_docstring(ast.parse(file.read_text()))).partition(": ")
        failed = failures[f"{file.name}::test_flaky"]
        # With no failure at all, this is a lower bound.
        plain = cpu_of_a_run(workspace, file) * (PLAIN_RUNS + 1) / (failed + 1)
        found = provoke(workspace, file, limit)
        ratios.append(plain / found.cpu_to_failure if found.cpu_to_failure else 0.0)
        right += found.flaky["cause"] == cause
        flagged += bool(found.healthy["cause"] or found.healthy.get("conditions"))
        command = found.flaky["reproduce"]
        table.row(
            what,
            failed,
            f"{plain:.0f} s" if failed else f"over {plain:.0f} s",
            f"{found.cpu_to_failure:.1f} s" if found.cpu_to_failure else "never",
            f"{ratios[-1]:.0f}",
            cause if found.flaky["cause"] == cause else f"**{found.flaky['cause']}**, not {cause}",
            f"{command['failures']} of {command['attempts']}" if command else "",
        )
    unhealthy = sum(count for test, count in failures.items() if test.endswith("test_healthy"))
    print(f"\nMedian ratio {median(ratios):.0f}. Right causes: {right} of {len(files)}.")
    print(f"Look-alikes with a cause: {flagged}. Their failures in {PLAIN_RUNS} plain runs: {unhealthy}.")


def measure(suites: list[Suite], limit: float) -> None:
    files = sorted(FIXTURES.glob("test_*.py"))
    # Any suite's virtualenv has pytest.
    rare = replace(suites[0], name="rare", import_from=".", options=[], tests=2 * len(files))
    with copy_of(rare, source=FIXTURES) as workspace, outside_service() as port:
        workspace.environment["SERVICE_PORT"] = str(port)
        compare(workspace, files, limit)
