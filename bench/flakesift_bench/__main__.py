"""Measures flakesift beside its peers, and prints Markdown. It needs Linux, and an otherwise idle machine."""

from __future__ import annotations

import argparse
import os
import platform

from . import causes, detection, memory, overhead, polluter, prediction, rare, suites
from .clock import cores

PARTS = {
    "detection": detection.measure,
    "polluter": polluter.measure,
    "rounds": overhead.measure_rounds,
    "isolated": overhead.measure_isolated,
    "memory": memory.measure,
    "rare": rare.measure,
    "causes": causes.measure,
    "prediction": prediction.measure,
}


def main() -> None:
    known = {suite.name: suite for suite in suites.load()}
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="repeatable (default: all)")
    parser.add_argument("--suite", action="append", choices=known, help="repeatable (default: all)")
    parser.add_argument("--cores", type=int, default=2, help="for every tool (default: %(default)s)")
    parser.add_argument("--limit", type=float, default=480, help="seconds for a tool on a suite (default: %(default)s)")
    arguments = parser.parse_args()
    if not 1 <= arguments.cores <= cores():
        parser.error(f"--cores must be from 1 to {cores()} on this machine")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])
    print(
        f"Python {platform.python_version()}, cores: {cores()}. Times are wall seconds, with CPU seconds in brackets."
    )
    for part in arguments.part or PARTS:
        PARTS[part]([known[name] for name in arguments.suite or known], arguments.limit)


main()
