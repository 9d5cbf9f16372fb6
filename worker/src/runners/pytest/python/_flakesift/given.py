"""Listens to a pytest that the user's command starts. In a rerun, it leaves out the tests that are done."""

from __future__ import annotations

import inspect
import json
import os
import random
import re
import sys
from collections.abc import Generator
from contextlib import suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any

import pytest

from .listening import Listener, SharedFixtures, forget_plugin
from .listing import Names

A_WEEK_SECONDS = 604800
ENDING = "pytest's clean-up"
# A rerun has only some tests, so it must not replace the reports of the first run.
REPORT_OPTIONS = ("xmlpath", "htmlpath", "json_report", "report_log")
# The last sets the status only for retries, which are heard.
WITHOUT_A_CHECK = ("_pytest.", "_flakesift.", "pytest_rerunfailures")
SETS_THE_STATUS = re.compile(r"\.exitstatus\s*\|?=[^=]|\bexit\(")
RAISES = re.compile(r"\b(assert|raise|fail)\b")


def _begin(folder: Path) -> Path:
    """Makes this invocation's file of events."""
    name = sha256(ascii((os.getcwd(), sys.executable, sys.argv)).encode()).hexdigest()
    for serial in count():
        events = folder / f"{name}-{serial}.events"
        with suppress(FileExistsError):
            events.touch(exist_ok=False)
            break
    return events


def _add_to_coverage(early_config: pytest.Config) -> None:
    """A threshold is to be held against all runs together, and a rerun would replace the data of the first."""
    if hasattr(early_config.known_args_namespace, "cov_append"):
        early_config.known_args_namespace.cov_append = True
        # xdist's workers read their arguments anew.
        os.environ["PYTEST_ADDOPTS"] = f"{os.environ.get('PYTEST_ADDOPTS', '')} --cov-append"
    # `coverage run` erases its file at the first write, unless it has read it.
    with suppress(KeyError, AttributeError):
        sys.modules["coverage"].Coverage.current()._data.read()


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    """Neither xdist's workers nor a pytest that a test starts have the settings."""
    settings = json.loads(os.environ.pop("FLAKESIFT_GIVEN_PYTEST", "{}"))
    if settings:
        events = _begin(Path(settings["folder"]))
        rerun = events.with_suffix(".rerun")
        # With one seed, two starts of pytest would draw the same names and ports.
        with suppress(FileExistsError):
            events.with_name("seeded").touch(exist_ok=False)
            random.seed(settings["seed"])
        early_config.pluginmanager.register(StrictListener(str(events), settings["root"]))
        if rerun.exists():
            early_config.pluginmanager.register(Rerun(str(rerun), settings["root"]))
            _add_to_coverage(early_config)
        else:
            forget_plugin(str(Path(__file__).parent.parent))
    yield


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(SharedFixtures())
        if "flakesift_rerun" in config.workerinput:
            config.pluginmanager.register(Rerun(*config.workerinput["flakesift_rerun"]))


class StrictListener(Listener):
    """Also tells of what has gone wrong beside a test's failure, since a rerun would not show that."""

    _failed_reports = 0

    def __init__(self, events: str, root: str) -> None:
        super().__init__(events, root, A_WEEK_SECONDS)
        self._variables = Path(events).with_suffix(".variables")

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        super().pytest_sessionstart(session)
        with suppress(OSError):
            self._variables.write_text(json.dumps(list(os.environ.items())))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        super().pytest_runtest_logreport(report)
        self._failed_reports += report.failed and not hasattr(report, "wasxfail")
        if report.failed and report.when not in ("setup", "call", "teardown"):
            self._send("shared_failure", name="", message=str(report.longrepr))

    def _await_clean_exit(self) -> None:
        """A command such as `make` does not pass on that a process has crashed, and an extension may do so late."""
        import ctypes

        # C writes its buffers as the last thing of an orderly exit.
        library = ctypes.CDLL(None)
        library.fdopen.restype = ctypes.c_void_p
        stream = ctypes.c_void_p(library.fdopen(os.dup(self._pipe), b"a"))
        if stream.value:
            self._send("began", id=ENDING)
            library.fputs(json.dumps({"event": "paused", "id": ENDING}).encode() + b"\n", stream)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True, specname="pytest_sessionfinish")
    def pytest_sessionfinish_of_others(self) -> Generator[None, Any]:
        ended = yield
        if ended.excinfo:
            self._send("shared_failure", name="", message=f"A plugin raised {ended.excinfo[1]!r} at the end.")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._failed_reports:
            with suppress(ImportError, OSError):
                self._await_clean_exit()
        has_stopped = session.shouldfail or session.exitstatus != pytest.ExitCode.TESTS_FAILED
        if session.shouldfail:
            # pytest-cov drops the data of a run that stops early, and a rerun needs it.
            with suppress(KeyError, AttributeError):
                if sys.modules["coverage"].Coverage.current():
                    plugin: Any = session.config.pluginmanager.get_plugin("_cov")
                    plugin.cov_controller.finish()
        if session.testsfailed > self._failed_reports and not has_stopped:
            self._send("shared_failure", name="", message="A plugin has failed the run, as for too little coverage.")


def _has_own_check(config: pytest.Config) -> bool:
    """Whether a plugin can fail the run at its end. It may do so only once all tests have run and passed."""
    hooks = config.hook.pytest_sessionfinish, config.hook.pytest_terminal_summary, config.hook.pytest_unconfigure
    for plugin in (plugin for hook in hooks for plugin in hook.get_hookimpls()):
        is_conftest = plugin.plugin_name.endswith("conftest.py")
        with suppress(OSError, TypeError):
            if not plugin.function.__module__.startswith(WITHOUT_A_CHECK):
                source = inspect.getsource(plugin.function)
                if SETS_THE_STATUS.search(source) or (is_conftest and RAISES.search(source)):
                    return True
    return False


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
        heard = {*left_out, *earlier["again"]}
        may_stop = config.getoption("maxfail") or config.getoption("stepwise", None)
        if (may_stop and any(ids.get(item) not in heard for item in items)) or _has_own_check(config):
            left_out = set(earlier["apart"])
        config.hook.pytest_deselected(items=[item for item in items if ids.get(item) in left_out])
        items[:] = [item for item in items if ids.get(item) not in left_out]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
