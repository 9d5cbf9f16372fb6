"""The plugin that has xdist's workers shuffle their tests, or start a pair of tests at set times."""

from __future__ import annotations

import os
import random
import re
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import pytest
from _pytest.fixtures import FixtureDef

# The other test never comes if xdist has given both to one worker.
PATIENCE_SECONDS = 5
POLL_SECONDS = 0.0005


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        seed, folder = (os.environ.pop(f"FLAKESIFT_{name}", "") for name in ("SHUFFLE", "MEETING"))
        config.pluginmanager.register(Meeting(Path(folder)) if folder else Shuffle(seed))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """A worker's own options do not say how tests are distributed."""
    node.workerinput["flakesift_dist"] = node.config.getoption("dist")


class Shuffle:
    def __init__(self, seed: str) -> None:
        self._seed = seed

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        """It comes first, so that the project's own plugins still put its declared orders back."""
        # Where xdist keeps a file's tests on one worker, they may rely on their order.
        depth = 2 if vars(config)["workerinput"]["flakesift_dist"] in ("load", "worksteal") else 1

        def place(item: pytest.Item) -> list[float]:
            return [random.Random(self._seed + part).random() for part in item.nodeid.split("::")[:depth]]

        if self._seed:
            items.sort(key=place)


class Meeting:
    """A test waits for the other once the fixtures that it shares with its neighbours are set up."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lines = [line.split(" ", 1) for line in (folder / "delays").read_text("utf-8").splitlines()]
        self._waiting: pytest.Item | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._waiting = item

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: FixtureDef[object]) -> None:
        if fixturedef.scope == "function":
            self._meet()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        self._meet()

    def _meet(self) -> None:
        item, self._waiting = self._waiting, None
        for index, (micros, test) in enumerate(self._lines):
            if item is not None and _is_named(item, test):
                (self._folder / str(index)).touch()
                deadline = monotonic() + PATIENCE_SECONDS
                while len(os.listdir(self._folder)) <= len(self._lines) and monotonic() < deadline:
                    sleep(POLL_SECONDS)
                sleep(int(micros) / 1e6)


def _is_named(item: pytest.Item, test: str) -> bool:
    file, _, inner = test.partition("::")
    # xdist adds the name of a test's group to its id.
    own = item.nodeid.partition("::")[2]
    return item.path == item.config.invocation_params.dir / file and inner in (own, re.sub(r"@[^@\]]*$", "", own))
