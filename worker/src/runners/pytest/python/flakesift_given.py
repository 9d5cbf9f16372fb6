"""The plugin of `flakesift test`. pytest finds it by its entry point, and one that is too old runs without it."""

import sys

import pytest

if sys.version_info >= (3, 9) and hasattr(pytest, "version_tuple"):
    from _flakesift.given import pytest_configure, pytest_load_initial_conftests

    __all__ = ["pytest_configure", "pytest_load_initial_conftests"]
