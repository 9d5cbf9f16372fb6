"""Measures each test's Flake16 features. What would disturb the count is left to an observer in another process."""

from __future__ import annotations

import dis
import inspect
import os
import socket
import subprocess
import sys
import threading
import warnings
from collections.abc import Generator, Iterator
from contextlib import suppress
from json import JSONDecoder, JSONEncoder
from pathlib import Path
from resource import RUSAGE_SELF, getrusage
from types import CodeType, FunctionType, ModuleType
from typing import Any

import pytest

from .channel import Channel, Instruments

Values = dict[str, float]
INSTALLED = ("site-packages", "dist-packages")
TEST_NAMES = {"test", "tests", "conftest.py"}

_encode, _decode = JSONEncoder().encode, JSONDecoder().decode


class Observer:
    """It is reached with `send` and `recv`, which the kernel does not count as reads and writes."""

    def __init__(self, packages: str | None) -> None:
        self._socket, theirs = socket.socketpair()
        script = Path(__file__).with_name("observer.py")
        # It forks at once, so that a test which waits for its children does not wait for it.
        command = [sys.executable, "-E", str(script), str(os.getpid()), packages or ""]
        subprocess.run(command, stdin=theirs.fileno(), check=True)
        theirs.close()
        self._socket.settimeout(None)
        self._send, self._receive = self._socket.sendall, self._socket.recv
        self.ask("ready")

    def ask(self, question: str, source: str = "") -> Values:
        self._send(_encode([question, source]).encode() + b"\n")
        answer = b""
        while not answer.endswith(b"\n"):
            chunk = self._receive(1 << 16)
            if not chunk:
                raise OSError("flakesift's observer has gone")
            answer += chunk
        values: Values = _decode(answer.decode())
        return values


class Lines:
    def __init__(self, instruments: Instruments, items: list[pytest.Item]) -> None:
        # The project's own version wins, since its plugins may already have loaded it.
        ours = [instruments["packages"]] if instruments["packages"] else []
        sys.path += ours
        import coverage

        del sys.path[len(sys.path) - len(ours) :]
        self._root, self._edits = os.path.realpath(os.getcwd()) + os.sep, instruments["edits"]
        self._test_files = {os.path.realpath(item.path) for item in items}
        omitted = [f"{self._root}{depth}{name}/*" for name in INSTALLED for depth in ("", "**/")]
        self._coverage = coverage.Coverage(data_file=None, config_file=False, include=[f"{self._root}*"], omit=omitted)

    def start(self) -> None:
        self._coverage.erase()
        self._coverage.start()

    def stop(self) -> Values:
        self._coverage.stop()
        data, covered, of_source, changes = self._coverage.get_data(), 0, 0, 0
        for file in data.measured_files():
            lines, name = data.lines(file) or [], file[len(self._root) :]
            covered += len(lines)
            if file not in self._test_files and TEST_NAMES.isdisjoint(name.split(os.sep)):
                of_source += len(lines)
            edits = (self._edits or {}).get(name, [])
            changes += sum(edits[line - 1] for line in lines if 0 < line <= len(edits))
        values: Values = {"covered_lines": covered, "source_covered_lines": of_source}
        return values if self._edits is None else {**values, "covered_changes": changes}


def modules_used(code: CodeType, names: dict[str, object]) -> Iterator[object]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            yield instruction.argval
        elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            used = names.get(instruction.argval)
            # Asking an instance could run a lazy proxy's code.
            owner = used if issubclass(type(used), type) or type(used) is FunctionType else type(used)
            yield vars(used).get("__name__") if issubclass(type(used), ModuleType) else owner.__module__
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from modules_used(constant, names)


def external_modules(function: FunctionType) -> int:
    used = modules_used(function.__code__, function.__globals__)
    packages = {name.partition(".")[0] for name in used if isinstance(name, str)} - {"pytest", "_pytest"}
    files = (getattr(sys.modules.get(package), "__file__", None) or "" for package in packages)
    return sum(any(folder in INSTALLED for folder in file.split(os.sep)) for file in files)


class Measurer:
    """A pytest plugin. A test may leave anything patched, and what then cannot be measured is left out."""

    def __init__(self, instruments: Instruments, items: list[pytest.Item], channel: Channel) -> None:
        self._channel, self._observer, self._lines = (
            channel,
            Observer(instruments["packages"]),
            Lines(instruments, items),
        )
        self._most_threads = 0
        self._functions: dict[pytest.Item, FunctionType] = {}
        self._of_source: dict[CodeType, Values] = {}
        for item in items:
            with suppress(Exception):
                function = self._functions[item] = inspect.unwrap(item.function)  # type: ignore[attr-defined]
                if function.__code__ not in self._of_source:
                    self._of_source[function.__code__] = self._observer.ask("source", inspect.getsource(function))
        self._count_starting_threads()

    def _count_starting_threads(self) -> None:
        """The observer's samples miss a thread that soon ends."""
        start = threading.Thread.start

        def counted_start(thread: threading.Thread) -> None:
            self._most_threads = max(self._most_threads, threading.active_count() + 1)
            start(thread)

        threading.Thread.start = counted_start  # type: ignore[method-assign, assignment]

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        values: Values = {}
        with suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._lines.start()
        with suppress(Exception):
            self._observer.ask("begin")
        threads = self._most_threads = threading.active_count()
        switches = getrusage(RUSAGE_SELF).ru_nvcsw
        yield
        values["context_switches"] = getrusage(RUSAGE_SELF).ru_nvcsw - switches
        with suppress(Exception):
            values.update(self._observer.ask("end"))
        values["max_threads"] = max(values.get("max_threads", 0), self._most_threads - threads)
        with suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            values.update(self._lines.stop())
        with suppress(Exception):
            function = self._functions[item]
            values.update(self._of_source[function.__code__], external_modules=external_modules(function))
        self._channel.queue("features", values=values)


def measure(instruments: Instruments, session: pytest.Session, channel: Channel) -> None:
    session.config.pluginmanager.register(Measurer(instruments, session.items, channel), "flakesift-measuring")
