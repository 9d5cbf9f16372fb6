"""Seeds the global generators once, before the project's code, so that a run can be repeated.

Seeding before each test would hide tests that depend on what earlier ones drew or seeded.
"""

from __future__ import annotations

import random
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType


def seed_generators(seed: int) -> None:
    random.seed(seed)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(seed)
    else:
        sys.meta_path.insert(0, _SeedsNumpy(seed))


class _SeedsNumpy:
    """Seeds numpy when the project imports it. Importing it here would slow down every run that does not."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "numpy.random":
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        seed = self._seed

        class Loader(SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                super().exec_module(module)
                module.seed(seed)

        spec.loader = Loader(name, spec.loader.path)
        return spec
