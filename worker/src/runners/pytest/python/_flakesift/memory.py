"""A picture of what can be reached from the loaded modules, which keeps a shallow copy of each object."""

from __future__ import annotations

import logging
import os
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .holders import ABSENT, ATOMS, FRAMEWORK, Difference, Holder, how_of, is_a, is_frameworks, kinds_of, put

PROJECT, INSTALLED, STANDARD = range(3)
# How far from a module of each tier state is looked for.
DEPTHS = (8, 4, 3)
MOST_VALUES = 2_000_000
# They hold only caches, or what pytest itself resets for each test.
IGNORED = {*FRAMEWORK, "__main__", "_frozen_importlib", "_frozen_importlib_external", "encodings", "fnmatch"}
IGNORED |= {"importlib", "linecache", "re", "typing", "warnings", "_warnings", "_py_warnings"}
STANDARD_LIBRARY = os.path.dirname(os.__file__)


class Memory:
    def __init__(self, fixtures: dict[str, object]) -> None:
        self._holders: list[tuple[int, Holder]] = []
        self._modules: dict[str, object] = {}
        self._values = 0
        loggers = logging.Logger.manager.loggerDict
        self._loggers = {name for name, logger in loggers.items() if is_a(logger, logging.Logger)}
        named: dict[str, object] = {f"logging.getLogger({name!r})": loggers[name] for name in self._loggers}
        named["logging.getLogger()"] = logging.root
        # The variables are in `posix.environ` too, where pytest changes one for each test.
        variables = [os.environ, os.environb, getattr(sys.modules.get("posix"), "environ", None)]
        elsewhere = [sys.modules, sys.path_importer_cache, *variables, loggers]
        # The objects are kept so that no other gets their id.
        self._seen = {id(value): value for value in [*elsewhere, *(vars(one).get("_cache") for one in named.values())]}
        self._walk(named, INSTALLED)
        self.add_modules(is_first=True)
        self._walk(fixtures, PROJECT)

    def add_modules(self, is_first: bool = False) -> None:
        modules = {name: module for name, module in list(sys.modules.items()) if name not in self._modules}
        # A stand-in that a test put there is a change.
        modules = {name: module for name, module in modules.items() if is_first or _is_imported(module)}
        self._modules.update(modules)
        # An object goes by the first name that leads to it, and a test module has mostly imported it.
        names = sorted(modules, key=lambda name: ("test" in name, -name.count("."), name))
        tiers: list[dict[str, object]] = [{}, {}, {}]
        for name in names:
            if name.partition(".")[0] not in IGNORED and is_a(modules[name], ModuleType):
                tiers[self._tier_of(modules[name])][name] = modules[name]
        for tier, roots in enumerate(tiers):
            self._walk(roots, tier)

    def _tier_of(self, module: object) -> int:
        file = _names_in(module).get("__file__")
        if type(file) is not str:
            return STANDARD
        if "-packages" in file:
            return INSTALLED
        return STANDARD if file.startswith(STANDARD_LIBRARY) else PROJECT

    def _walk(self, roots: dict[str, object], tier: int) -> None:
        queue: deque[tuple[str, Any, int]] = deque((name, value, 0) for name, value in roots.items())
        while queue and self._values < MOST_VALUES:
            name, value, depth = queue.popleft()
            # An object may refuse to be read, and a thread may be changing it.
            with suppress(Exception):
                value = value.__func__ if type(value) in (classmethod, staticmethod, MethodType) else value
                if id(value) in self._seen or is_frameworks(value) or (depth > 0 and is_a(value, ModuleType)):
                    continue
                if is_a(value, (type, FunctionType)):
                    home = self._modules.get(value.__module__)
                    if is_a(home, ModuleType) and self._tier_of(home) > tier:
                        continue
                    name = name if "<" in value.__qualname__ else f"{value.__module__}.{value.__qualname__}"
                self._seen[id(value)] = value
                if tier == PROJECT or type(value) is not FunctionType:
                    for holder in [kind(name, value) for kind in kinds_of(value)]:
                        self._holders.append((tier, holder))
                        for child_name, child in holder.children() if depth < DEPTHS[tier] else ():
                            self._values += 1
                            if type(child) not in ATOMS and id(child) not in self._seen:
                                queue.append((child_name, child, depth + 1))

    def differences(self) -> Iterator[Difference]:
        for tier, holder in self._holders:
            with suppress(Exception):
                for found in holder.differences():
                    yield found._replace(rank=found.rank + (1 if found.kind == "patch" else 2 + 2 * tier))
        for name in {**self._modules, **sys.modules}:
            old, new = self._modules.get(name, ABSENT), sys.modules.get(name, ABSENT)
            if old is not new and not (old is ABSENT and _is_imported(new)):
                yield Difference(
                    "other", f"sys.modules[{name!r}]", how_of(old, new), partial(put, sys.modules, name, old)
                )
        for name, logger in list(logging.Logger.manager.loggerDict.items()):
            if name not in self._loggers and isinstance(logger, logging.Logger) and _is_configured(logger):
                yield Difference("other", f"logging.getLogger({name!r})", "changed", partial(_reset, logger), rank=3)


def _names_in(module: object) -> dict[str, Any]:
    names: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return names


def _is_imported(module: object) -> bool:
    return is_a(module, ModuleType) and _names_in(module).get("__spec__") is not None


def _is_configured(logger: logging.Logger) -> bool:
    return bool(logger.handlers or logger.filters or logger.level or logger.disabled or not logger.propagate)


def _reset(logger: logging.Logger) -> None:
    vars(logger).update(handlers=[], filters=[], level=logging.NOTSET, disabled=False, propagate=True)
