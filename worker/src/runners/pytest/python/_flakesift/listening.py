"""Tells the driver how each test of the project's own command ends, and changes nothing.

Under xdist it is only in the controlling process, which gets every report.
"""

from __future__ import annotations

import os
import re
import sys
import threading
import traceback
from collections.abc import Generator
from json import JSONEncoder
from os import getpid, write
from pathlib import Path
from time import sleep, time
from types import CodeType
from typing import Any

import pytest
from _pytest.fixtures import FixtureDef

from .listing import Names
from .outcomes import MESSAGE_LENGTH, collection_error, describe

# What pytest-rerunfailures and pytest-retry call an attempt that failed and is repeated.
RETRIED = ("rerun", "retried")
SHOWN_FRAMES = 3

_encode = JSONEncoder(ensure_ascii=False).encode


def forget_plugin(folder: str) -> None:
    """Takes its folder off the search paths."""
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    others = [entry for entry in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if entry != folder]
    if any(others):
        os.environ["PYTHONPATH"] = os.pathsep.join(others)


class SharedFixtures:
    """Marks the failed teardown of a shared fixture, which pytest charges to the test that leaves its scope."""

    def __init__(self) -> None:
        self._names_of_fixtures: dict[CodeType, str] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: FixtureDef[object]) -> None:
        code = getattr(fixturedef.func, "__code__", None)
        if code is not None and fixturedef.scope != "function":
            self._names_of_fixtures[code] = f"the {fixturedef.scope} fixture {fixturedef.argname}"

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any]:
        made = yield
        if call.when != "teardown" or call.excinfo is None:
            return
        for frame, _ in traceback.walk_tb(call.excinfo.tb):
            if frame.f_code in self._names_of_fixtures:
                message = f"{call.excinfo.typename}: {describe(call.excinfo.value)}"
                made.get_result().shared_failure = {"name": self._names_of_fixtures[frame.f_code], "message": message}


class Listener(SharedFixtures):
    def __init__(self, pipe: str, root: str, grace_seconds: float) -> None:
        super().__init__()
        self._pipe = os.open(pipe, os.O_WRONLY | os.O_APPEND)
        self._owner = getpid()
        self._names = Names(Path(root))
        self._grace_seconds = grace_seconds
        self._ids: dict[str, str] = {}
        # How the running tests have done so far, by node id.
        self._statuses: dict[str, str] = {}
        # When each began and ended so far, and on which of xdist's workers.
        self._spans: dict[str, tuple[float, float, str]] = {}
        self._config: pytest.Config

    def _send(self, event: str, **fields: object) -> None:
        data = _encode({"event": event, **fields}).encode("utf-8", "replace") + b"\n"
        # A child that a test forked may run on into pytest.
        while data and getpid() == self._owner:
            data = data[write(self._pipe, data) :]

    def _id(self, nodeid: str) -> str:
        if nodeid not in self._ids:
            file, separator, inner = nodeid.partition("::")
            if getattr(self._config.option, "dist", "") == "loadgroup":
                inner = re.sub(r"@[^@\]]*$", "", inner)
            self._ids[nodeid] = self._names.module(self._config.rootpath / file) + separator + inner
        return self._ids[nodeid]

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._config = session.config
        if any(map(session.config.pluginmanager.has_plugin, ("dsession", "randomly"))):
            self._send("differs")
        if session.config.pluginmanager.has_plugin("dsession") and len(session.config.option.tx) > 1:
            self._send("concurrency", concurrency="across_modules")

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item, own in zip(session.items, self._names.ids(session.items)):
            self._ids.setdefault(item.nodeid, own)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._send("uncollected", module=report.nodeid or ".", message=collection_error(report))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._send("began", id=self._id(nodeid))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        nodeid, is_subtest = report.nodeid, hasattr(report, "context")
        if hasattr(report, "worker_id"):
            end = getattr(report, "stop", 0) or time()
            start, _, _ = self._spans.get(nodeid, (end - report.duration, 0, ""))
            self._spans[nodeid] = start, end, report.worker_id
        if hasattr(report, "shared_failure"):
            self._send("shared_failure", **report.shared_failure)
        elif report.failed or report.outcome in RETRIED:
            self._statuses[nodeid] = "failed" if report.failed else "retried"
            self._send("outcome", id=self._id(nodeid), ending=_failure(report))
        elif self._statuses.get(nodeid) != "failed" and not is_subtest and (report.when == "call" or report.skipped):
            xfailed = hasattr(report, "wasxfail") and not str(report.wasxfail).startswith("[NOTRUN]")
            self._statuses[nodeid] = "skipped" if report.skipped and not xfailed else "passed"

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if nodeid in self._spans:
            start, end, worker = self._spans.pop(nodeid)
            self._send("ran", id=self._id(nodeid), start=start, end=end, host=worker)
        status = self._statuses.pop(nodeid, "")
        if status in ("passed", "skipped"):
            self._send("outcome", id=self._id(nodeid), ending={"status": status})
        else:
            self._send("paused", id=self._id(nodeid))

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        if _threads_that_block_exit():
            threading.Thread(target=self._watch_exit, daemon=True).start()

    def _watch_exit(self) -> None:
        threading.main_thread().join()
        sleep(self._grace_seconds)
        frames = sys._current_frames()
        lines = [f"pytest did not exit within {self._grace_seconds:g} s of its last test."]
        for thread in _threads_that_block_exit():
            stack = traceback.extract_stack(frames.get(thread.ident or 0))
            own = [frame for frame in stack if not frame.filename.endswith("/threading.py")][-SHOWN_FRAMES:]
            lines.append(f"The thread {thread.name} is no daemon, and is still running")
            lines += [f"at {self._names.module(Path(frame.filename))}:{frame.lineno}" for frame in reversed(own)]
        self._send("shared_failure", name="", message="\n".join(lines))
        os._exit(1)


def _threads_that_block_exit() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if not thread.daemon and thread is not threading.main_thread()]


def _failure(report: pytest.TestReport) -> dict[str, str]:
    crash = getattr(report.longrepr, "reprcrash", None)
    text = str(crash.message if crash is not None else report.longrepr).strip()
    named = re.match(r"(?:\w+\.)*([A-Z]\w*): ", text)
    error_type = named[1] if named else "AssertionError" if text.startswith("assert ") else ""
    message = text[named.end() :] if named else text
    if report.when in ("setup", "teardown"):
        message = f"in {report.when}: {message}"
    return {"status": "failed", "type": error_type, "message": message[:MESSAGE_LENGTH]}
