"""The conditions of a provoked run that only code inside the process can bring about."""

from __future__ import annotations

import sys
import threading
from collections.abc import Generator
from time import clock_gettime, sleep
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

# The preloaded library takes a reading of these clocks to mean that a test begins, or its set-up.
TEST_BEGINS = 0x51F7
SETUP_BEGINS = 0x51F8
DELAY_SECONDS = 0.15
DELAYS_PER_TEST = 4


def provoke(condition: str, manager: pytest.PytestPluginManager) -> None:
    plugins = {
        "late-threads": LateThreads,
        "midnight": Crossing,
        "midnight-in-setup": MidnightInSetup,
        "second": Crossing,
        "twice": Twice,
    }
    if condition in plugins:
        manager.register(plugins[condition](), f"flakesift-{condition}")
    elif condition == "switching":
        sys.setswitchinterval(1e-6)


class LateThreads:
    """As on a busy machine, where `start` returns long before the thread does anything."""

    def __init__(self) -> None:
        self._delays_left = 0
        start = threading.Thread.start

        def start_some_late(thread: Any) -> None:
            # A timer is meant to be late, and is often what a test's own timeout is made of.
            if self._delays_left > 0 and not isinstance(thread, threading.Timer):
                self._delays_left -= 1
                start_late(thread, DELAY_SECONDS)
            start(thread)

        threading.Thread.start = start_some_late  # type: ignore[method-assign, assignment]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._delays_left = DELAYS_PER_TEST


def start_late(thread: Any, seconds: float) -> None:
    run, is_own = thread.run, "run" in vars(thread)

    def run_late() -> None:
        # Without the cycle, the thread is freed when it would have been.
        thread.run = run
        if not is_own:
            del thread.run
        sleep(seconds)
        run()

    thread.run = run_late


class Crossing:
    """A day or a second ends right after the test's first reading of the clock."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        clock_gettime(SETUP_BEGINS)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        clock_gettime(TEST_BEGINS)


class MidnightInSetup:
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        clock_gettime(TEST_BEGINS)


class Twice:
    """Gives each test a turn that does not count, with fixtures and an instance of its own."""

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        # Other kinds of item use themselves up, and Hypothesis objects to a second instance.
        if isinstance(item, pytest.Function) and not getattr(item.obj, "is_hypothesis_test", False):
            # With its parent as what comes next, only the test's own fixtures are torn down.
            runtestprotocol(item, log=False, nextitem=item.parent)  # type: ignore[arg-type]
            known = vars(item)
            is_plain_method = known.get("_obj") is None or hasattr(known["_obj"], "__self__")
            if item.cls is not None and is_plain_method:
                known.pop("_instance", None)
                known["_obj"] = None
        yield
