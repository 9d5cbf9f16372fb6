"""A pytest plugin that runs the ids in the file BENCH_ORDER, and logs each process's outcomes in BENCH_LOGS."""

from __future__ import annotations

import json
import os
from pathlib import Path
from uuid import uuid4

import pytest

# Named now, since some tests leave the environment or the clock patched.
LOG = Path(os.environ["BENCH_LOGS"], uuid4().hex)
passed: dict[str, bool] = {}


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    if order := os.environ.get("BENCH_ORDER"):
        by_id = {item.nodeid: item for item in items}
        items[:] = [by_id[test] for test in Path(order).read_text().splitlines()]


def pytest_runtest_logstart(nodeid: str) -> None:
    passed[nodeid] = True


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    passed[report.nodeid] &= not report.failed


def pytest_internalerror() -> None:
    if passed:
        passed[list(passed)[-1]] = False


def pytest_unconfigure() -> None:
    LOG.write_text(json.dumps(passed))
