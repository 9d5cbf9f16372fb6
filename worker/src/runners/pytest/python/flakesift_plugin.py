"""The name that `-p` loads. pytest compiles such a module anew in every run, so the work is done elsewhere."""

import pytest
from _flakesift.plugin import install


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    install(pluginmanager)
