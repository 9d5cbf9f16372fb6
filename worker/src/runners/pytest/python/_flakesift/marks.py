"""Finds the tests that pytest-order, pytest-ordering and pytest-dependency marks put in a deliberate order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import pytest

Pin = tuple[list[int], "str | None"]

ORDER_MARKS = ("order", "run")
# pytest-ordering has a mark for each of these.
ORDINAL_NAMES = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "last", "second_to_last")


def pins(items: list[pytest.Item]) -> Iterator[Pin]:
    """Positions in `items` that must stay together, and the end of the run that they belong at, if any."""
    yield from _ordinal_pins(items)
    labels = _Labels(items)
    for position, item in enumerate(items):
        related = [other for label in _related_labels(item) for other in labels.find(label, item)]
        if related:
            yield [position, *related], None


def _ordinal_pins(items: list[pytest.Item]) -> Iterator[Pin]:
    from_end = {position: side for position, item in enumerate(items) if (side := _counts_from_end(item)) is not None}
    first = [position for position, side in from_end.items() if not side]
    last = [position for position, side in from_end.items() if side]
    if first == list(range(len(first))) and last == list(range(len(items) - len(last), len(items))):
        yield from [(tests, anchor) for tests, anchor in [(first, "first"), (last, "last")] if tests]
        return
    # The marks order each module by itself, or their plugin is not there to apply them.
    by_module = defaultdict(list)
    for position, item in enumerate(items):
        by_module[item.path].append(position)
    for module in {items[position].path for position in from_end}:
        yield by_module[module], None


def _counts_from_end(item: pytest.Item) -> bool | None:
    for mark in item.iter_markers():
        ordinal = mark.name if mark.name in ORDINAL_NAMES else None
        if mark.name in ORDER_MARKS:
            ordinal = mark.args[0] if mark.args else mark.kwargs.get("index", mark.kwargs.get("order"))
        if ordinal is not None:
            return str(ordinal).startswith("-") or str(ordinal).endswith("last")
    return None


def _related_labels(item: pytest.Item) -> Iterator[str]:
    for mark in item.iter_markers():
        if mark.name in (*ORDER_MARKS, "dependency", "depends"):
            for key in ("after", "before", "depends", "on"):
                labels = mark.kwargs.get(key) or []
                yield from map(str, labels if isinstance(labels, (list, tuple, set)) else [labels])


class _Labels:
    """Looks up what a mark calls another test: its given name, or any tail of its id or of its class's."""

    def __init__(self, items: list[pytest.Item]) -> None:
        self._items = items
        self._positions: dict[str, list[int]] = defaultdict(list)

    def find(self, label: str, asker: pytest.Item) -> list[int]:
        if not self._positions:
            for position, item in enumerate(self._items):
                for name in set(self._names(item)):
                    self._positions[name].append(position)
        found = self._positions.get(label, [])
        same_class = [position for position in found if self._items[position].parent is asker.parent]
        same_module = [position for position in found if self._items[position].path == asker.path]
        return same_class or same_module or found

    @staticmethod
    def _names(item: pytest.Item) -> Iterator[str]:
        yield from (str(mark.kwargs["name"]) for mark in item.iter_markers("dependency") if mark.kwargs.get("name"))
        bare = item.nodeid.partition("[")[0]
        for name in (item.nodeid, bare, bare.rpartition("::")[0]):
            yield name
            yield from (name[at + 1 :] for at, letter in enumerate(name[: len(bare)]) if letter in ":/")
