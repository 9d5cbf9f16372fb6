"""Seeds the global generators once, before the project's code, so that a run can be repeated.

Seeding before each test would hide tests that depend on what earlier ones drew or seeded. A generator that would seed
itself from the system, as Hypothesis's and numpy's `default_rng()` do, gets a seed that follows from the run's.
"""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from os import getpid
from types import ModuleType
from typing import Any


class Generators:
    """Also an import hook, to seed numpy when the project imports it. Importing it here would slow every run."""

    def __init__(self, seed: int) -> None:
        self._seed, self._owner = seed, getpid()
        self.seeds_given = 0
        random.seed(seed)
        self._hold_new_generators()
        self._seeded_states = {"random": _state_of(random)}
        if "numpy.random" in sys.modules:
            self._seed_numpy(sys.modules["numpy.random"])
        else:
            sys.meta_path.insert(0, self)

    def _next_seed(self) -> int | None:
        """Nothing in a process that a test has forked, whose generators must differ from its siblings'."""
        if getpid() != self._owner:
            return None
        self.seeds_given += 1
        return self._seed << 32 | self.seeds_given

    def _hold_new_generators(self) -> None:
        seed = random.Random.seed

        def seed_from_ours(generator: random.Random, a: Any = None, version: int = 2) -> None:
            # Temporary files must not get the same names in two runs.
            caller = sys._getframe(1).f_back
            is_held = a is None and not (caller and caller.f_globals.get("__name__") == "tempfile")
            seed(generator, self._next_seed() if is_held else a, version)

        random.Random.seed = seed_from_ours  # type: ignore[method-assign, assignment]

    def restarter(self) -> Callable[[int], None]:
        """Gives forks a way to seed each generator anew, unless the project has seeded it or drawn from it."""
        modules = {name: sys.modules[name] for name in self._seeded_states if name in sys.modules}
        untouched = [module for name, module in modules.items() if _state_of(module) == self._seeded_states[name]]

        def restart(seed: int) -> None:
            self._seed = seed
            for module in untouched:
                module.seed(seed)

        return restart

    def keep_across(self, fork: Callable[[], int]) -> int:
        """Python reseeds `random` in a fork, which would lose a seed that the project set at import."""
        state = random.getstate()
        child = fork()
        if child == 0:
            random.setstate(state)
            self._owner = getpid()
        return child

    def _seed_numpy(self, module: ModuleType) -> None:
        module.seed(self._seed)
        source: Any = getattr(module, "bit_generator", None)
        entropy = getattr(source, "randbits", None)
        if entropy is not None:
            source.randbits = lambda bits: self._next_seed() or entropy(bits)
        self._seeded_states["numpy.random"] = _state_of(module)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "numpy.random":
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        seed_numpy = self._seed_numpy

        class Loader(SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                super().exec_module(module)
                seed_numpy(module)

        spec.loader = Loader(name, spec.loader.path)
        return spec


def _state_of(module: ModuleType) -> object:
    if module is random:
        return random.getstate()
    import pickle  # numpy has loaded it already

    return pickle.dumps(module.get_state(legacy=False))
