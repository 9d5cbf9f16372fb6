"""Makes single threads and timers late at the places where they meet, and says what each test uses."""

from __future__ import annotations

import asyncio
import os
import queue
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import wraps
from time import clock_gettime, sleep
from types import FrameType
from typing import Any

import pytest

from .channel import Channel
from .provoking import SETUP_BEGINS, start_late
from .seeds import Generators

# A loop's later turns are no places of their own.
TIMES_OF_A_LINE = 4
MOST_PLACES = 200
# After so many, a test goes on at its own speed.
MOST_VISITS = 3000
CLOCKS = ("time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns")
LIBRARY = os.path.dirname(os.__file__)
OURS = os.path.dirname(__file__)


class Watched:
    """Stands for a function of `time`. Like that, it does not become a method in a class."""

    def __init__(self, function: Callable[..., Any], after: Callable[[FrameType], None]) -> None:
        self._function, self._after = function, after
        self.__name__ = self.__qualname__ = function.__name__

    def __call__(self, *arguments: Any) -> Any:
        result = self._function(*arguments)
        self._after(sys._getframe(1))
        return result

    def __repr__(self) -> str:
        return repr(self._function)

    def __reduce__(self) -> tuple[Any, ...]:
        return _of_time, (self.__name__,)


def _of_time(name: str) -> object:
    return getattr(time, name)


class Delays:
    """A pytest plugin. It must be made before the project's code is loaded, which may start threads."""

    def __init__(self, channel: Channel, generators: Generators | None) -> None:
        self._channel, self._generators = channel, generators
        millis, self._is_of_starts, self._number = (
            int(os.environ[f"FLAKESIFT_DELAY_{name}"]) for name in ("MILLIS", "IS_OF_STARTS", "NUMBER")
        )
        self._seconds, self._chosen = millis / 1000, os.environ["FLAKESIFT_DELAY_PLACE"]
        self._root = os.getcwd() + os.sep
        self._names: dict[str, str] = {}
        self._times: Counter[str] = Counter()
        self._places: list[str] = []
        self._uses: set[str] = set()
        self._visits_left = self._counted = 0
        self._watch_clocks()
        self._watch_threads()
        sys.addaudithook(self._audit)

    def _name(self, file: str) -> str:
        """Empty for a file that is not the project's own."""
        if file not in self._names:
            is_own = file.startswith(self._root) and "-packages" + os.sep not in file and not file.startswith(LIBRARY)
            self._names[file] = file[len(self._root) :] if is_own and not file.startswith(OURS) else ""
        return self._names[file]

    def _lateness(self, kind: str, frame: FrameType | None) -> float:
        """The seconds to wait at this place. Its line is the innermost of the project's."""
        if self._visits_left <= 0:
            return 0
        self._visits_left -= 1
        while frame is not None and not self._name(frame.f_code.co_filename):
            frame = frame.f_back
        if frame is None:
            return 0
        line = f"{kind} {self._name(frame.f_code.co_filename)}:{frame.f_lineno}"
        self._times[line] += 1
        place = f"{line} {self._times[line]}"
        self._uses.add("timing")
        if self._times[line] > TIMES_OF_A_LINE or (self._seconds and not self._is_late(place)):
            return 0
        if len(self._places) < MOST_PLACES:
            self._places.append(place)
        return self._seconds

    def _is_late(self, place: str) -> bool:
        if self._chosen:
            return place == self._chosen
        is_counted = place.startswith(("start ", "timer ")) == self._is_of_starts
        self._counted += is_counted
        return is_counted and self._counted == self._number + 1

    def _stall(self, kind: str, frame: FrameType | None) -> None:
        seconds = self._lateness(kind, frame)
        if seconds:
            sleep(seconds)

    def _watch_clocks(self) -> None:
        def after(caller: FrameType) -> None:
            # Logging and pytest itself read the clock in tests that care nothing for it.
            file = caller.f_code.co_filename
            is_library = file.startswith(LIBRARY) and "-packages" + os.sep not in file
            if not is_library and f"{os.sep}_pytest{os.sep}" not in file:
                self._stall("after", caller)

        for name in (*CLOCKS, "sleep"):
            setattr(time, name, Watched(getattr(time, name), after))

    def _surround(self, owner: type, name: str, before: Callable[..., tuple[Any, ...]] | None = None) -> None:
        """`before` takes the caller's frame and the arguments, and gives the arguments."""
        method = getattr(owner, name)

        @wraps(method)
        def surrounded(*arguments: Any, **named: Any) -> Any:
            caller = sys._getframe(1)
            # What `threading` does on behalf of another of these is no place of its own.
            if caller.f_code.co_filename == threading.__file__:
                return method(*arguments, **named)
            result = method(*(before(caller, *arguments) if before else arguments), **named)
            self._stall("after", caller)
            return result

        setattr(owner, name, surrounded)

    def _watch_threads(self) -> None:
        def before_start(caller: FrameType, thread: threading.Thread) -> tuple[Any, ...]:
            seconds = self._lateness("start", caller) if "concurrent" not in caller.f_code.co_filename else 0
            if seconds:
                start_late(thread, seconds)
            return (thread,)

        def before_submit(caller: FrameType, pool: object, task: Callable[..., Any], *rest: Any) -> tuple[Any, ...]:
            seconds = self._lateness("start", caller)

            def late(*arguments: Any, **named: Any) -> Any:
                sleep(seconds)
                return task(*arguments, **named)

            return (pool, late if seconds else task, *rest)

        def before_timer(caller: FrameType, *arguments: Any) -> tuple[Any, ...]:
            # An event loop keeps its timers in order, so only a stall of the whole loop can really happen.
            self._stall("timer", caller)
            return arguments

        self._surround(threading.Thread, "start", before_start)
        self._surround(ThreadPoolExecutor, "submit", before_submit)
        self._surround(asyncio.BaseEventLoop, "call_later", before_timer)
        for owner, name in (
            (threading.Event, "wait"),
            (threading.Event, "set"),
            (queue.Queue, "get"),
            (Future, "result"),
        ):
            self._surround(owner, name)
        threading.settrace(self._trace)

    def _trace(self, frame: FrameType, event: str, _: object) -> Any:
        """Outside the main thread, each line of the project's is a place."""
        if event == "line":
            self._stall("line", frame)
        return self._trace if self._name(frame.f_code.co_filename) else None

    def _audit(self, event: str, _: object) -> None:
        if event in ("os.listdir", "os.scandir") and "importlib" not in sys._getframe(1).f_code.co_filename:
            self._uses.add("listing")

    def _drawn(self) -> object:
        numpy = sys.modules.get("numpy.random")
        state = numpy.get_state(legacy=False)["state"] if hasattr(numpy, "get_state") and numpy else {}
        return random.getstate(), state.get("pos"), self._generators and self._generators.seeds_given

    def _phase(self) -> Generator[None, Any, None]:
        readings, drawn = _readings(), self._drawn()
        yield
        self._uses.update(["clock"] * (_readings() > readings), ["random"] * (self._drawn() != drawn))

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._times, self._places, self._uses = Counter(), [], set()
        self._visits_left, self._counted = MOST_VISITS, 0
        # Hypothesis puts the global generator back as it was.
        if getattr(getattr(item, "function", None), "is_hypothesis_test", False):
            self._uses.add("random")
        yield from self._phase()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        yield from self._phase()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Generator[None, Any, None]:
        self._visits_left = 0
        self._channel.queue("activity", uses=sorted(self._uses), places=self._places)
        yield


def _readings() -> float:
    """Of the wall clock, as the preloaded library counts them."""
    with suppress(OSError):
        return clock_gettime(SETUP_BEGINS)
    return 0
