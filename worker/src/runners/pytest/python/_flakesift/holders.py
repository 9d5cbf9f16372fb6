"""The kinds of object that hold state: how to copy each, see that it has changed, and change it back.

Objects are read through their built-in types, so that none of the project's code runs.
"""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

ABSENT = object()
ATOMS = (type(None), bool, int, float, complex, str, bytes)
FRAMEWORK = ("_pytest", "pytest", "pluggy", "_flakesift", "flakesift_plugin")
MOST_ARRAY_BYTES = 1 << 20
LONGEST_KEY = 40
# They only make things faster.
BOOKKEEPING = {"__warningregistry__", "__slotnames__", "__annotations__", "__builtins__", "_abc_impl"}
CACHED_FUNCTION = type(lru_cache(len))

Children = Iterable[tuple[str, object]]


class Difference(NamedTuple):
    kind: str
    name: str
    how: str
    undo: Callable[[], object]
    # The lowest is the likeliest to matter.
    rank: int = 0
    # For an object that was changed in place.
    shape: str | None = None


def is_a(value: object, kinds: type | tuple[type, ...]) -> bool:
    """`isinstance` would ask the object, which makes a lazy one load."""
    return issubclass(type(value), kinds)


def is_frameworks(value: Any) -> bool:
    inner = value.func if type(value) is partial else value.__self__ if type(value) is MethodType else value
    owner = inner if is_a(inner, (type, FunctionType)) else type(inner)
    return str(getattr(owner, "__module__", "")).partition(".")[0] in FRAMEWORK


def is_same(old: Any, new: Any) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    if type(old) is tuple:
        return len(old) == len(new) and all(map(is_same, old, new))
    return type(old) in ATOMS and bool(old == new)


def how_of(old: object, new: object) -> str:
    return "created" if old is ABSENT else "removed" if new is ABSENT else "changed"


class Holder:
    """This one holds nothing."""

    def __init__(self, name: str, value: Any) -> None:
        self.name = name
        self.value = value
        self.saved = self.read()

    def read(self) -> Any:
        return ()

    def write(self) -> None:
        """Puts back what was saved."""

    def shape(self) -> str | None:
        return None

    def children(self) -> Children:
        return ()

    def differences(self) -> Iterator[Difference]:
        if not is_same(self.saved, self.read()):
            yield Difference("attribute", self.name, "changed", self.write, shape=self.shape())


class Attributes(Holder):
    def read(self) -> dict[str, object]:
        value = self.value
        if is_a(value, (type, threading.local)):
            return dict(vars(value))
        found: dict[str, object] = {}
        with suppress(AttributeError):
            found.update(object.__getattribute__(value, "__dict__"))
        for name, slot in self._slots().items():
            with suppress(AttributeError):
                found[name] = slot.__get__(value)
        if is_a(value, logging.Logger):
            # It follows from the loggers that exist, and those cannot be unmade.
            found.pop("parent", None)
        return found

    def _slots(self) -> dict[str, Any]:
        declaring = (vars(owner) for owner in type(self.value).__mro__ if "__slots__" in vars(owner))
        return {name: slot for names in declaring for name, slot in names.items() if type(slot) is MemberDescriptorType}

    def children(self) -> Children:
        return ((f"{self.name}.{key}", value) for key, value in self.saved.items() if not str(key).startswith("__"))

    def differences(self) -> Iterator[Difference]:
        now = self.read()
        for key in {**self.saved, **now}:
            old, new = self.saved.get(key, ABSENT), now.get(key, ABSENT)
            is_import = old is ABSENT and is_a(new, ModuleType)
            if not (is_same(old, new) or is_import or key in BOOKKEEPING or is_frameworks(old) or is_frameworks(new)):
                is_patch = callable(old) or is_a(old, (ModuleType, classmethod, staticmethod, property))
                kind = "patch" if is_patch or type(new).__module__.endswith("mock") else "attribute"
                yield Difference(kind, f"{self.name}.{key}", how_of(old, new), partial(self._put, key, old))

    def _put(self, key: str, old: object) -> None:
        value = self.value
        if is_a(value, ModuleType):
            put(vars(value), key, old)
            return
        base: Any = next(base for base in (type, threading.local, object) if is_a(value, base))
        if old is ABSENT:
            base.__delattr__(value, key)
        else:
            base.__setattr__(value, key, old)


def put(mapping: Any, key: object, old: object) -> None:
    if old is ABSENT:
        mapping.pop(key, None)
    else:
        mapping[key] = old


class Mapping(Holder):
    """It changes as a whole, so that no report has a key that a test made, which could be a secret."""

    def read(self) -> tuple[tuple[object, object], ...]:
        return tuple(dict.items(self.value))

    def shape(self) -> str:
        return "map"

    def write(self) -> None:
        self.value.clear()
        for key, value in self.saved:
            self.value[key] = value

    def children(self) -> Children:
        for key, value in self.saved:
            is_name = type(key) is str and len(key) <= LONGEST_KEY
            yield f"{self.name}[{key!r}]" if is_name else f"{self.name}[…]", value


class Collection(Holder):
    def _items(self) -> tuple[object, ...]:
        base: Any = next(base for base in (list, deque, set, tuple) if is_a(self.value, base))
        return tuple(base.__iter__(self.value))

    def read(self) -> tuple[object, ...]:
        # pytest puts its own handlers among the loggers', and takes them out again.
        return tuple(item for item in self._items() if type(item) in ATOMS or not is_frameworks(item))

    def shape(self) -> str:
        return "set" if is_a(self.value, set) else "list"

    def write(self) -> None:
        items = [*self.saved, *filter(is_frameworks, self._items())]
        self.value.clear()
        (self.value.update if is_a(self.value, set) else self.value.extend)(items)

    def children(self) -> Children:
        places = ("…" if is_a(self.value, set) else at for at in range(len(self.saved)))
        return ((f"{self.name}[{place}]", item) for place, item in zip(places, self.saved))


class Cell(Holder):
    def read(self) -> object:
        return self.value.cell_contents

    def write(self) -> None:
        self.value.cell_contents = self.saved

    def children(self) -> Children:
        return [(self.name, self.saved)]


class Function(Holder):
    def children(self) -> Children:
        function, code = self.value, self.value.__code__
        arguments = reversed(code.co_varnames[: code.co_argcount])
        defaults = [*zip(arguments, reversed(function.__defaults__ or ())), *(function.__kwdefaults__ or {}).items()]
        yield from ((f"{self.name}({name}=…)", value) for name, value in defaults)
        yield from ((f"{self.name}.<{name}>", cell) for name, cell in zip(code.co_freevars, function.__closure__ or ()))


class Cache(Holder):
    def read(self) -> object:
        return self.value.cache_info().misses

    def differences(self) -> Iterator[Difference]:
        if self.saved != self.read():
            yield Difference("attribute", f"the cache of {self.name}", "changed", self.value.cache_clear, rank=1)


class Array(Holder):
    def __init__(self, name: str, value: Any) -> None:
        super().__init__(name, value)
        self._copy = value.copy()

    def read(self) -> object:
        return self.value.tobytes()

    def shape(self) -> str:
        return "array"

    def write(self) -> None:
        self.value[...] = self._copy


def kinds_of(value: Any) -> list[type[Holder]]:
    kind = type(value)
    if kind in (FunctionType, CellType, CACHED_FUNCTION):
        return [Function, Attributes] if kind is FunctionType else [Cell] if kind is CellType else [Cache]
    if (kind.__module__, kind.__name__) == ("numpy", "ndarray"):
        return [Array] if value.nbytes <= MOST_ARRAY_BYTES else []
    own: list[type[Holder]] = (
        [] if kind.__module__ == "builtins" and not is_a(value, (type, ModuleType)) else [Attributes]
    )
    if is_a(value, dict):
        return [Mapping, *own]
    return [Collection, *own] if is_a(value, (list, deque, set, tuple)) else own
