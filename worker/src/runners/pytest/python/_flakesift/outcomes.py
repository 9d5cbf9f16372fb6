"""Folds pytest's reports on a test into one outcome, and keeps shared fixtures' teardowns out of it."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest
from _pytest.fixtures import FixtureDef, SubRequest

from .channel import Channel

MESSAGE_LENGTH = 2000
KEPT_CAPTURE_BYTES = 1 << 20


def describe(error: BaseException) -> str:
    try:
        return str(error)[:MESSAGE_LENGTH]
    except Exception:
        return "(its message cannot be printed)"


def collection_error(report: pytest.CollectReport) -> str:
    lines = report.longreprtext.splitlines()
    errors = [line[1:].strip() for line in lines if line.startswith("E ")]
    return "\n".join(errors or lines)[-MESSAGE_LENGTH:]


class Outcomes:
    """A pytest plugin that reports the start and the end of each test."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.positions: dict[pytest.Item, int] = {}
        self._ending: dict[str, str] = {}
        self._tearing_down = False
        self._in_shared_teardown = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Generator[None, Any, None]:
        self._ending = {"status": "passed"}
        self._tearing_down = False
        self._channel.send("start", test=self.positions.get(item))
        outcome = yield
        if outcome.excinfo is not None and self._ending["status"] != "failed":
            error = outcome.excinfo[1]
            asked_to_stop = isinstance(error, (KeyboardInterrupt, pytest.exit.Exception))
            status = "aborted" if asked_to_stop else "broke_down"
            self._ending = {"status": status, "type": type(error).__name__, "message": describe(error)}
        # Sent with the next test's start, if there is one, which halves the worker's wake-ups.
        is_last = nextitem is None or outcome.excinfo is not None
        (self._channel.send if is_last else self._channel.queue)("end", **self._ending)
        self._ending = {}
        # pytest would keep every test's captured output to the end.
        getattr(item, "_report_sections", []).clear()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        outcome = yield
        # A plugin that retries logs a test's reports only after it has made them all.
        if call.excinfo and outcome.excinfo is None:
            outcome.get_result().flakesift_error_type = call.excinfo.typename

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        is_subtest = hasattr(report, "context")
        if report.failed and self._ending.get("status") != "failed":
            error_type = getattr(report, "flakesift_error_type", "")
            self._ending = {"status": "failed", "type": error_type, "message": self._message(report, error_type)}
        # An expected failure that fails is a pass. One that was never run is not.
        xfailed = hasattr(report, "wasxfail") and not str(report.wasxfail).startswith("[NOTRUN]")
        if report.skipped and not xfailed and not is_subtest and self._ending.get("status") == "passed":
            self._ending = {"status": "skipped"}
        if not is_subtest and (report.when == "call" or not report.passed):
            self._tearing_down = True

    def _message(self, report: pytest.TestReport, error_type: str) -> str:
        crash = getattr(report.longrepr, "reprcrash", None)
        message = str(crash.message if crash is not None else report.longrepr).strip()
        for prefix in (f"{error_type}: ", f".{error_type}: "):
            head, found, rest = message.partition(prefix)
            if found and (head == "" or (prefix.startswith(".") and head.replace(".", "").isidentifier())):
                message = rest
        return (message if report.when == "call" else f"in {report.when}: {message}")[:MESSAGE_LENGTH]

    def separate_shared_teardowns(self) -> None:
        """pytest charges a shared fixture's teardown to whichever test happens to leave its scope."""
        finish = FixtureDef.finish

        def finish_apart(fixture: FixtureDef[object], request: SubRequest) -> None:
            is_active = fixture.cached_result is not None
            if not is_active or not self._ending or self._in_shared_teardown or isinstance(request.node, pytest.Item):
                finish(fixture, request)
                return
            place = f" in {request.node.nodeid}" if request.node.nodeid else ""
            name = f"the {fixture.scope} fixture {fixture.argname}{place}"
            self._channel.send("shared_teardown", name=name, so_far=self._ending if self._tearing_down else None)
            self._in_shared_teardown = True
            problem = None
            try:
                finish(fixture, request)
            except (KeyboardInterrupt, pytest.exit.Exception):
                raise
            except BaseException as error:
                problem = f"{type(error).__name__}: {describe(error)}"
            finally:
                self._in_shared_teardown = False
                self._channel.send("shared_teardown_over", error=problem)

        FixtureDef.finish = finish_apart  # type: ignore[method-assign, assignment]


def limit_captured_output(config: pytest.Config) -> None:
    """pytest reads all that a test printed into memory. Tests that look at their output use captures of their own."""
    manager: Any = config.pluginmanager.get_plugin("capturemanager")
    if manager is None:
        return
    read_everything = manager.read_global_capture

    def read_unless_huge() -> object:
        for stream in ("out", "err"):
            file = getattr(getattr(manager._global_capturing, stream, None), "tmpfile", None)
            if file is not None and not file.closed and file.buffer.seek(0, 2) > KEPT_CAPTURE_BYTES:
                # Cutting it anywhere else could split a character.
                file.buffer.truncate(0)
        return read_everything()

    manager.read_global_capture = read_unless_huge
