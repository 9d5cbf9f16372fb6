"""Makes an editable install of the project import from the copy that this run works in."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import ModuleType


def import_from_copy(original: str, copy: str) -> None:
    finder = _Relocator(original, copy)
    moved = [finder.moved(entry) for entry in sys.path]
    # For the Pythons that tests start.
    search_path = [new for old, new in zip(sys.path, moved) if new != old]
    if search_path:
        os.environ["PYTHONPATH"] = os.pathsep.join([*search_path, *filter(None, [os.environ.get("PYTHONPATH")])])
    sys.path[:] = moved
    # pytest's own finder stays first, to rewrite assertions.
    sys.meta_path.insert(1, finder)


def _is_inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


class _Relocator:
    """Redirects what the finders of editable installs find in the original project."""

    def __init__(self, original: str, copy: str) -> None:
        self._original = original
        self._copy = copy
        environment = os.path.realpath(sys.prefix)
        self._installed = [] if _is_inside(original, environment) else [environment]

    def moved(self, path: str) -> str:
        real = os.path.realpath(path)
        if not _is_inside(real, self._original) or any(_is_inside(real, folder) for folder in self._installed):
            return path
        moved = self._copy + real[len(self._original) :]
        # The copy only links to what is shared.
        return path if os.path.realpath(moved) == real else moved

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if path is not None:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is None:
                continue
            if not spec.has_location or spec.origin is None or self.moved(spec.origin) == spec.origin:
                return spec
            folders = spec.submodule_search_locations
            folders = None if folders is None else [self.moved(folder) for folder in folders]
            return spec_from_file_location(name, self.moved(spec.origin), submodule_search_locations=folders)
        return None
