"""Takes pytest's collection and run loop over, to run the tests that the worker asks for in its order."""

from __future__ import annotations

import faulthandler
import gc
import json
import os
import signal
import sys
import threading
from collections.abc import Generator
from typing import Any

import pytest

from . import options
from .channel import Channel, Instructions
from .forking import ForkServer, exit_early
from .listing import Names, send_listing
from .outcomes import Outcomes, collection_error, describe, limit_captured_output
from .relocate import import_from_copy
from .seeds import Generators

NAME = "flakesift"
# Set once the channel is taken. A test may start another pytest in this process, with this plugin among its own.
_installed = False


def install(manager: pytest.PytestPluginManager) -> None:
    global _installed
    if _installed:
        return
    _installed = True
    # What exists by now is pytest's own, and stays. Searching it for garbage takes a tenth of a short run.
    gc.freeze()
    channel = Channel()
    instructions = channel.receive_instructions()
    _hide_from_tests()
    if instructions["copy_of"]:
        import_from_copy(instructions["copy_of"], os.getcwd())
    generators = None if instructions["seed"] is None else Generators(instructions["seed"])
    # A copy of the descriptor, since pytest is about to redirect the original.
    faulthandler.register(signal.SIGUSR2, file=os.dup(2))
    outcomes = Outcomes(channel)
    outcomes.separate_shared_teardowns()
    manager.register(outcomes, f"{NAME}-outcomes")
    if instructions["condition"] == "delays":
        from .delaying import Delays

        manager.register(Delays(channel, generators), f"{NAME}-delays")
    elif instructions["condition"]:
        from .provoking import provoke

        provoke(instructions["condition"], manager)
    server = ForkServer(channel, generators) if generators and instructions["task"] == "serve" else None
    manager.register(Driver(channel, instructions, outcomes, server), NAME)


def _hide_from_tests() -> None:
    ours, _, users = os.environ.pop("PYTHONPATH").partition(os.pathsep)
    if users:
        os.environ["PYTHONPATH"] = users
    sys.path[:] = [entry for entry in sys.path if entry != ours]


class Driver:
    def __init__(
        self, channel: Channel, instructions: Instructions, outcomes: Outcomes, server: ForkServer | None
    ) -> None:
        self._server = server
        self._channel = channel
        self._instructions = instructions
        self._outcomes = outcomes
        self._only_watches = instructions["task"] == "watch"
        self._did_its_task = False
        self._all_arguments: list[str] = []
        self._names: Names
        self._session: pytest.Session

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config, args: list[str]) -> Generator[None, Any, None]:
        self._all_arguments = [str(argument) for argument in args]
        self._names = Names(early_config.invocation_params.dir)
        if not self._only_watches:
            options.disable_coverage(early_config, args)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        if self._instructions["task"] == "list":
            self._channel.queue("hints", hints=json.dumps(options.plain_options(config, self._all_arguments)))
        if not self._only_watches:
            options.neutralise(config, self._instructions["seed"] or 0)
        options.keep_slots_apart(config, self._instructions["slot"])
        limit_captured_output(config)
        outcome = yield
        if outcome.excinfo is not None and self._did_its_task:
            print(f"{outcome.excinfo[0].__name__}: {describe(outcome.excinfo[1])}")
        # The statuses are those of no failure, and of no test.
        has_failed = outcome.excinfo is not None or outcome.get_result() not in (0, 5)
        is_red = has_failed and self._did_its_task and not self._session.testsfailed
        if is_red:
            sys.stdout.flush()
        others = (thread for thread in threading.enumerate() if thread is not threading.main_thread())
        lingering = any(not thread.daemon for thread in others)
        self._channel.send("done", lingering=lingering, is_red=is_red)
        if self._did_its_task:
            # This waits for those threads as Python would, so that only one which does not end looks like a hang.
            threading._shutdown()  # type: ignore[attr-defined]
            exit_early()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, Any, None]:
        modules = self._server.fork_to_load(session.config) if self._server else self._instructions["modules"]
        if modules is not None and not self._only_watches:
            session.config.args = [str(session.config.invocation_params.dir / module) for module in modules]
        yield

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File) and collector.path.is_file():
            self._names.module(collector.path)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._channel.send("uncollected", module=report.nodeid or ".", message=collection_error(report))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        self._session = session
        if self._instructions["task"] == "list":
            send_listing(self._channel, self._names, session.items)
            self._channel.send("ready")
            self._did_its_task = True
            return True
        found = dict(zip(self._names.ids(session.items), session.items))
        if self._server:
            tests = self._server.fork_to_run(session.config)
            try:
                self._run(session, self._announce(found, tests))
            finally:
                self._server.end_fork()
        asked = self._announce(found, self._instructions["tests"])
        if self._only_watches:
            return None
        if self._instructions["gated"]:
            self._channel.receive_line()
        inspection = self._instructions["inspection"]
        if inspection:
            from .inspecting import inspect

            inspect(inspection, asked, self._channel)
        instruments = self._instructions["instruments"]
        if instruments:
            from .measuring import measure

            measure(instruments, session, self._channel)
        self._run(session, asked)
        self._did_its_task = True
        return True

    def _announce(self, found: dict[str, pytest.Item], tests: list[str]) -> list[pytest.Item | None]:
        asked = [found.get(test_id) for test_id in tests]
        self._outcomes.positions = {item: position for position, item in enumerate(asked) if item is not None}
        self._channel.send("ready")
        return asked

    def _run(self, session: pytest.Session, asked: list[pytest.Item | None]) -> None:
        # Fixtures and plugins read this to learn what the session runs.
        session.items = list(self._outcomes.positions)
        options.remove_retry_marks(session.items)
        options.keep_promised_order(session.config, session.items)
        turns = zip(list(session.items), [*session.items[1:], None])
        for position, wanted in enumerate(asked):
            if wanted is None:
                self._channel.queue("start", test=position)
                self._channel.send("end", status="missing")
            else:
                item, successor = next(turns)
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=successor)
