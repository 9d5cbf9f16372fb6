"""Listens to a pytest that the user's command starts. In a rerun, it leaves out the tests that are done."""

from __future__ import annotations

import json
import os
import random
import sys
from collections.abc import Generator
from contextlib import suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any

import pytest

from .listening import Listener, forget_plugin
from .listing import Names

A_WEEK_SECONDS = 604800
# A rerun has only some tests, so it must not replace the reports of the first run.
REPORT_OPTIONS = ("xmlpath", "htmlpath", "json_report", "report_log")


def _begin(folder: Path) -> Path:
    """Makes this invocation's file of events."""
    name = sha256(ascii((os.getcwd(), sys.executable, sys.argv)).encode()).hexdigest()
    for serial in count():
        events = folder / f"{name}-{serial}.events"
        with suppress(FileExistsError):
            events.touch(exist_ok=False)
            break
    return events


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None]:
    """Neither xdist's workers nor a pytest that a test starts have the settings."""
    settings = json.loads(os.environ.pop("FLAKESIFT_GIVEN_PYTEST", "{}"))
    if settings:
        events = _begin(Path(settings["folder"]))
        rerun = events.with_suffix(".rerun")
        random.seed(settings["seed"])
        early_config.pluginmanager.register(StrictListener(str(events), settings["root"], A_WEEK_SECONDS))
        if rerun.exists():
            early_config.pluginmanager.register(Rerun(str(rerun), settings["root"]))
            if hasattr(early_config.known_args_namespace, "no_cov"):
                early_config.known_args_namespace.no_cov = True
                args.insert(0, "--no-cov")
                # xdist's workers read their arguments anew.
                os.environ["PYTEST_ADDOPTS"] = f"{os.environ.get('PYTEST_ADDOPTS', '')} --no-cov"
        else:
            forget_plugin(str(Path(__file__).parent.parent))
    yield


def pytest_configure(config: pytest.Config) -> None:
    given = getattr(config, "workerinput", {}).get("flakesift_rerun")
    if given:
        config.pluginmanager.register(Rerun(*given))


class StrictListener(Listener):
    """Also tells of what has gone wrong beside a test's failure, since a rerun would not show that."""

    _failed_reports = 0

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        super().pytest_runtest_logreport(report)
        self._failed_reports += report.failed and not hasattr(report, "wasxfail")
        if report.failed and report.when not in ("setup", "call", "teardown"):
            self._send("shared_failure", name="", message=str(report.longrepr))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        has_stopped = session.shouldfail or session.exitstatus != pytest.ExitCode.TESTS_FAILED
        if session.testsfailed > self._failed_reports and not has_stopped:
            self._send("shared_failure", name="", message="A plugin has failed the run, as for too little coverage.")


class Rerun:
    def __init__(self, file: str, root: str) -> None:
        self._given = file, root

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        vars(config.option).update((name, None) for name in REPORT_OPTIONS if name in config.option)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["flakesift_rerun"] = self._given

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
        """It ends last, since a plugin that chooses a shard must see the whole suite."""
        file, root = self._given
        # xdist adds to the ids of tests in groups.
        ids = dict(zip(items, Names(Path(root)).ids(items)))
        yield
        earlier = json.loads(Path(file).read_bytes())
        left_out = {*earlier["done"], *earlier["skipped"]}
        config.hook.pytest_deselected(items=[item for item in items if ids.get(item) in left_out])
        items[:] = [item for item in items if ids.get(item) not in left_out]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
