"""What flakesift's own runs cost, beside bare pytest processes on as many cores."""

from __future__ import annotations

import json
import random
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import TypeVar

from . import table
from .clock import Stopwatch, Times, cores
from .suites import Suite
from .workspace import PYTEST, Workspace, copy_of, read_logs

T = TypeVar("T")
# The two sides take turns, since the speed of a shared machine drifts.
TURNS = 3
FRESH_SAMPLE = 20
# With fewer, starting the fork servers is most of the time, and the whole takes about a second.
FEWEST_TESTS = 100


def bare_loop(run: Callable[[T], object], jobs: Sequence[T]) -> Times:
    stopwatch = Stopwatch()
    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(run, jobs))
    return stopwatch.read()


def time_rounds(workspace: Workspace, limit: float) -> tuple[Times, Times]:
    """Of flakesift, and of a bare loop of the orders that it chose. Both load the plugin that logs orders."""
    logs = Path(tempfile.mkdtemp(dir=workspace.root))
    stopwatch = Stopwatch()
    arguments = ["--modes", "original,shuffled", "--share", str(logs), "--", "-p", "ordered"]
    workspace.flakesift(stopwatch, limit, *arguments, BENCH_LOGS=str(logs))
    ours = stopwatch.read()
    # The listing and the probes are left to count against flakesift.
    rounds = json.loads(workspace.report().read_text())["cost"]["rounds"]
    orders = [str(workspace.write_order(list(log))) for log in sorted(read_logs(logs), key=len)[-rounds:]]
    command = [*PYTEST, "-p", "ordered"]
    return ours, bare_loop(lambda order: workspace.run(command, BENCH_ORDER=order, BENCH_LOGS=str(logs)), orders)


def measure_rounds(suites: list[Suite], limit: float) -> None:
    table.header("Suite", "flakesift", "Bare loop", "Ratio", "Each turn")
    # Elsewhere, experiments would take a part of the time.
    for suite in filter(lambda suite: not suite.od, suites):
        with copy_of(suite) as workspace:
            turns = [time_rounds(workspace, limit) for _ in range(TURNS)]
        ours, bare = (Times.median(times) for times in zip(*turns, strict=True))
        ratios = [own.wall / other.wall for own, other in turns]
        each = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        table.row(suite.name, table.seconds(ours), table.seconds(bare), f"{median(ratios):.2f}", each)


def isolated_rates(workspace: Workspace, tests: list[str], limit: float) -> tuple[float, float]:
    """Runs a second, of flakesift and of bare processes."""
    # At this confidence, one pass settles a test.
    targets = [word for test in tests for word in ("--target", test)]
    workspace.flakesift(Stopwatch(), limit, "--modes", "isolated", "--confidence", "0.1", *targets)
    ours = len(tests) / json.loads(workspace.report().read_text())["cost"]["wall_seconds"]
    sample = random.sample(tests, min(FRESH_SAMPLE, len(tests)))
    return ours, len(sample) / bare_loop(lambda test: workspace.run([*PYTEST, test]), sample).wall


def measure_isolated(suites: list[Suite], limit: float) -> None:
    table.header("Suite", "Tests", "flakesift, a second", "`pytest ID`, a second", "Times faster")
    for suite in filter(lambda suite: suite.tests >= FEWEST_TESTS, suites):
        with copy_of(suite) as workspace:
            # A failure would start experiments.
            tests = [test for test in workspace.collect() if test not in {*suite.broken, *suite.od, *suite.nod}]
            turns = [isolated_rates(workspace, tests, limit) for _ in range(TURNS)]
        ours, bare = (f"{median(rates):.1f}" for rates in zip(*turns, strict=True))
        table.row(suite.name, len(tests), ours, bare, f"{median(own / other for own, other in turns):.1f}")
