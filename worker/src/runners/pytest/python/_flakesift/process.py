"""A picture of the process's state outside Python's objects."""

from __future__ import annotations

import locale
import logging
import pickle
import random
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from os import chdir, environ, getcwd, umask
from time import tzset
from typing import Any

from .holders import ABSENT, Difference, how_of, is_frameworks, put

# Generators change with any draw, so they are the least likely to matter.
UNLIKELY = 9
JOINING_SECONDS = 1
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD, signal.SIGPIPE, signal.SIGUSR1)

Setting = tuple[str, str, int, Callable[[], Any], Callable[[Any], object]]


def _umask() -> int:
    mask = umask(0o077)
    umask(mask)
    return mask


def _settings() -> Iterator[Setting]:
    """Each with its kind, name and rank, and how to read and write it."""
    yield "working-folder", "cwd", 0, getcwd, chdir
    yield "other", "the umask", 0, _umask, umask
    yield "other", "the locale", 0, partial(locale.setlocale, locale.LC_ALL), partial(locale.setlocale, locale.LC_ALL)
    yield "other", "the recursion limit", 0, sys.getrecursionlimit, sys.setrecursionlimit
    yield "other", "the default timeout of sockets", 0, socket.getdefaulttimeout, socket.setdefaulttimeout
    yield "other", "the state of the generator `random`", UNLIKELY, random.getstate, random.setstate
    for one in SIGNALS:
        yield "other", f"the handler of {one.name}", 0, partial(signal.getsignal, one), partial(signal.signal, one)
    decimal, numpy = sys.modules.get("decimal"), sys.modules.get("numpy.random")
    if decimal is not None:

        def read_context() -> object:
            return decimal.getcontext().prec, decimal.getcontext().rounding

        def write_context(saved: tuple[int, str]) -> None:
            decimal.getcontext().prec, decimal.getcontext().rounding = saved

        yield "other", "the context of `decimal`", 0, read_context, write_context
    if numpy is not None:

        def read_generator() -> bytes:
            return pickle.dumps(numpy.get_state())

        name = "the state of the generator `numpy.random`"
        yield "other", name, UNLIKELY, read_generator, lambda saved: numpy.set_state(pickle.loads(saved))


def _read(read: Callable[[], object]) -> object:
    """The working folder may have been removed, for one."""
    with suppress(Exception):
        return read()
    return ABSENT


class Process:
    def __init__(self) -> None:
        self._variables = dict(environ)
        self._threads = threading.enumerate()
        self._settings = [(setting, _read(setting[3])) for setting in _settings()]

    def differences(self) -> Iterator[Difference]:
        for name in {**self._variables, **environ}:
            old, new = self._variables.get(name, ABSENT), environ.get(name, ABSENT)
            if old != new and name != "PYTEST_CURRENT_TEST":
                yield Difference("variable", name, how_of(old, new), partial(_put_variable, name, old))
        for (kind, name, rank, read, write), old in self._settings:
            if old != _read(read) and not is_frameworks(old):
                yield Difference(kind, name, "changed", partial(write, old), rank)
        for thread in threading.enumerate():
            if thread not in self._threads:
                # It cannot be stopped, only waited for.
                yield Difference("thread", thread.name, "created", partial(thread.join, JOINING_SECONDS), rank=1)


def _put_variable(name: str, old: object) -> None:
    put(environ, name, old)
    if name == "TZ":
        tzset()


def forget_derived_state() -> None:
    """Loggers remember what follows from their levels."""
    with suppress(AttributeError):
        logging.root.manager._clear_cache()  # type: ignore[attr-defined]
