"""Names tests, and tells the worker what the suite holds."""

from __future__ import annotations

import os
import sys
from collections import Counter
from pathlib import Path
from types import ModuleType

import pytest

from .channel import Channel
from .marks import pins


class Names:
    """Ids are relative to the folder that pytest started in, so that they work as its arguments there."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._modules: dict[Path, str] = {}

    def module(self, path: Path) -> str:
        if path not in self._modules:
            inside = path.is_relative_to(self._folder)
            self._modules[path] = _printable(os.path.relpath(path, self._folder) if inside else str(path))
        return self._modules[path]

    def modules(self) -> list[str]:
        """Every module named so far, oldest first."""
        return list(self._modules.values())

    def ids(self, items: list[pytest.Item]) -> list[str]:
        seen: Counter[str] = Counter()
        ids = []
        for item in items:
            _, separator, inner = item.nodeid.partition("::")
            name = self.module(item.path) + separator + _printable(inner)
            seen[name] += 1
            ids.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
        return ids


def _printable(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()


def _imports() -> list[str]:
    """The search path and the loaded packages, as far as they are not the interpreter's own or installed."""
    paths: list[object] = [*sys.path]
    for name, module in list(sys.modules.items()):
        # Asking a lazy module for an attribute would load it, and cffi's libraries only claim to be modules.
        is_module = issubclass(type(module), ModuleType)
        file = object.__getattribute__(module, "__dict__").get("__file__") if is_module else None
        if "." not in name and isinstance(file, str):
            paths.append(os.path.dirname(file) if file.endswith("__init__.py") else file)
    installed = os.path.realpath(os.path.dirname(os.__file__))
    real = {os.path.realpath(path) for path in paths if isinstance(path, str) and os.path.exists(path)}
    return sorted(_printable(path) for path in real if not path.startswith(installed) and "-packages" not in path)


def send_listing(channel: Channel, names: Names, items: list[pytest.Item]) -> None:
    ids = names.ids(items)
    modules = {name: number for number, name in enumerate(names.modules())}
    for name in modules:
        channel.queue("module", name=name)
    groups: dict[str, int] = {}
    for test_id, item in zip(ids, items):
        classes = [node.nodeid for node in item.listchain() if isinstance(node, pytest.Class)]
        numbers = [groups.setdefault(name, len(groups)) for name in classes]
        channel.queue("test", id=test_id, module=modules[names.module(item.path)], groups=numbers)
    for tests, anchor in pins(items):
        channel.queue("pin", tests=tests, anchor=anchor)
    channel.queue("imports", paths=_imports())
