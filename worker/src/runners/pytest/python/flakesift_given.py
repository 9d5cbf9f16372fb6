"""The plugin of `flakesift test`. pytest finds it by its entry point, and one that is too old runs without it.

The project's coverage must not count this code, which is gone by the time of the report.
"""

import os
import sys
from contextlib import suppress
from importlib.machinery import FileFinder, SourceFileLoader
from types import CodeType

import pytest

FOLDER = os.path.dirname(__file__)


class Unmeasured(SourceFileLoader):
    """coverage.py passes over code with such a name for its file."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), f"<{fullname}>", "exec", dont_inherit=True)


if sys.version_info >= (3, 9) and hasattr(pytest, "version_tuple"):
    package = os.path.join(FOLDER, "_flakesift")
    sys.path_importer_cache[package] = FileFinder(package, (Unmeasured, [".py"]))
    from _flakesift.given import pytest_configure, pytest_load_initial_conftests

    __all__ = ["pytest_configure", "pytest_load_initial_conftests"]

# `coverage run` has seen this file already, and has no public way to forget one.
with suppress(KeyError, AttributeError):
    measured = sys.modules["coverage"].Coverage.current()._collector.data
    for file in [file for file in measured if file.startswith(os.path.realpath(FOLDER))]:
        del measured[file]
