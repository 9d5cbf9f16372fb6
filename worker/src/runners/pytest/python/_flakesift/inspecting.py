"""Tells the worker what some tests have changed in the process, and undoes part of it before the next test."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import pytest

from .channel import Channel, Inspection
from .holders import Difference
from .memory import Memory
from .process import Process, forget_derived_state

MOST_CHANGES = 300


def inspect(inspection: Inspection, asked: list[pytest.Item | None], channel: Channel) -> None:
    victim = asked[inspection["tests"]]
    if victim is not None:
        victim.config.pluginmanager.register(Inspector(inspection, victim, channel), "flakesift-inspector")


def _described(difference: Difference) -> dict[str, object]:
    kind, name, how, _, _, shape = difference
    parts = name.removeprefix("the cache of ").split(".") if kind in ("attribute", "patch") else []
    modules = (".".join(parts[:length]) for length in range(len(parts) - 1, 0, -1))
    owner = next((module for module in modules if module in sys.modules), "")
    return {"kind": kind, "name": name, "how": how, "owner": owner, "shape": shape}


class Inspector:
    """What a fixture sets up for the victim too is no leak, so the picture is taken again after such a fixture."""

    def __init__(self, inspection: Inspection, victim: pytest.Item, channel: Channel) -> None:
        self._restore = {(change["kind"], change["name"]) for change in inspection["restore"]}
        self._victim = victim
        self._channel = channel
        self._fixtures: dict[str, object] = {}
        self._picture: tuple[Process, Memory] | None = None
        self._found: list[Difference] = []
        self._is_over = False
        self._in_shared_fixture = 0
        self._follow_imports()
        self._checkpoint([])

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, None]:
        is_used = fixturedef.argname in getattr(self._victim, "fixturenames", ())
        if not is_used or isinstance(request.node, pytest.Item) or request.node not in self._victim.listchain():
            self._take_picture()
            yield
            return
        self._compare()
        self._in_shared_fixture += 1
        outcome = yield
        self._in_shared_fixture -= 1
        if outcome.excinfo is None:
            self._fixtures[f"the fixture {fixturedef.argname}"] = outcome.get_result()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        self._take_picture()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item is not self._victim or self._is_over:
            return
        self._compare()
        self._is_over = True
        # The earliest state of each thing is the last to be put back.
        for difference in reversed(self._found):
            if (difference.kind, difference.name) in self._restore:
                with suppress(Exception):
                    difference.undo()
        if self._restore:
            forget_derived_state()
        self._checkpoint(sorted(self._found, key=lambda difference: difference.rank))

    def _take_picture(self) -> None:
        if self._picture is None and not self._is_over and not self._in_shared_fixture:
            self._picture = Process(), Memory(self._fixtures)

    def _compare(self) -> None:
        picture, self._picture = self._picture, None
        for part in picture or ():
            self._found += part.differences()

    def _checkpoint(self, found: list[Difference]) -> None:
        distinct = {(one.kind, one.name): _described(one) for one in found}
        self._channel.send("checkpoint", changes=list(distinct.values())[:MOST_CHANGES])
        self._channel.receive_line()

    def _follow_imports(self) -> None:
        """A module that a test imports joins the picture before the test can change it."""
        machinery: Any = getattr(importlib, "_bootstrap", None)
        load = getattr(machinery, "_load_unlocked", None)
        depth = 0

        def load_and_remember(spec: object) -> object:
            nonlocal depth
            depth += 1
            try:
                return load(spec)  # type: ignore[misc]
            finally:
                depth -= 1
                if depth == 0 and self._picture is not None:
                    self._picture[1].add_modules()

        if load is not None:
            machinery._load_unlocked = load_and_remember
