"""The fork server: parks this process, and lets a fork of it carry on for each step that the worker sends."""

from __future__ import annotations

import atexit
import fcntl
import os
import stat
import sys
import tempfile
import threading
from contextlib import suppress
from os import _exit, fork, waitpid
from pathlib import Path
from typing import Any, NoReturn

import pytest

from .channel import Channel, Step
from .seeds import Generators

FileId = tuple[int, int]


def shared_files() -> set[FileId]:
    """The open files whose position or buffer forks would share. A device has none, and a log is only appended to."""
    files = set()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            found = os.fstat(descriptor)
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
            is_log = stat.S_ISREG(found.st_mode) and flags == os.O_WRONLY | os.O_APPEND
            if not is_log and not stat.S_ISCHR(found.st_mode):
                files.add((found.st_dev, found.st_ino))
    return files


def exit_early() -> NoReturn:
    """Runs the exit handlers, but spares the interpreter taking every object apart, a tenth of a short run."""
    try:
        atexit._run_exitfuncs()
    finally:
        _exit(0)


class ForkServer:
    def __init__(self, channel: Channel, generators: Generators) -> None:
        self._channel = channel
        self._generators = generators
        self._own_files = shared_files()

    def fork_to_load(self, config: pytest.Config) -> list[str] | None:
        """Returns in each fork, with the modules that it is to load."""
        return self._serve(config, depth=1)["modules"]

    def fork_to_run(self, config: pytest.Config) -> list[str]:
        """Returns in each fork, with the tests that it is to run."""
        restart_generators = self._generators.restarter()
        step = self._serve(config, depth=2)
        restart_generators(step["seed"])
        # What the tests register is theirs to run. What was registered before belongs to a parent that lives on.
        atexit._clear()
        # pytest's usual folder may exist already, and making a new one in it changes others.
        factory: Any = getattr(config, "_tmp_path_factory", None)
        if factory is not None and factory._given_basetemp is None:
            factory._given_basetemp = Path(tempfile.gettempdir(), f"pytest-fork-{os.getpid()}")
        return step["tests"]

    def end_fork(self) -> NoReturn:
        try:
            self._channel.send("done", lingering=False)
        finally:
            exit_early()

    def _serve(self, config: pytest.Config, depth: int) -> Step:
        obstacle = self._obstacle(config)
        status = None
        while True:
            self._channel.send("parked", depth=depth, obstacle=obstacle, exit=status)
            step = self._channel.receive_step()
            if step["step"] == "leave":
                _exit(0)
            for file in _capture_files(config):
                file.seek(0)
                file.truncate()
            sys.stdout.flush()
            child = self._generators.keep_across(fork)
            if child == 0:
                self._channel.take_over()
                os.environ["FLAKESIFT_RUN"] = str(step["run"])
                return step
            status = os.waitstatus_to_exitcode(waitpid(child, 0)[1])

    def _obstacle(self, config: pytest.Config) -> str | None:
        """Anything that a fork would lose, or share with the next one."""
        if threading.active_count() > 1:
            return "a thread is running"
        captures = {(found.st_dev, found.st_ino) for found in (os.fstat(f.fileno()) for f in _capture_files(config))}
        if shared_files() - self._own_files - captures:
            return "a file or a socket is open"
        with open("/proc/self/maps", "rb") as maps:
            if b" rw-s " in maps.read():
                return "memory is shared"
        for hook in (config.hook.pytest_sessionfinish, config.hook.pytest_unconfigure):
            if any(plugin.plugin_name.endswith("conftest.py") for plugin in hook.get_hookimpls()):
                return "a conftest.py cleans up after the session, so it may have set something up outside the sandbox"
        return None


def _capture_files(config: pytest.Config) -> list[Any]:
    capture = getattr(config.pluginmanager.get_plugin("capturemanager"), "_global_capturing", None)
    streams: list[Any] = [getattr(capture, name, None) for name in ("out", "err")]
    return [stream.tmpfile for stream in streams if hasattr(stream, "targetfd")]
