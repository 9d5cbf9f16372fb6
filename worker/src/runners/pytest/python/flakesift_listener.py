"""The plugin that listens to the project's own command. pytest finds it by its entry point."""

import os

import pytest
from _flakesift.listening import Listener, forget_plugin
from _flakesift.relocate import import_from_copy


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Neither xdist's workers nor a pytest that a test starts must get the plugin, so its traces are removed."""
    forget_plugin(os.path.dirname(__file__))
    pipe, root, original = (os.environ.pop(f"FLAKESIFT_{name}", "") for name in ("EVENTS", "ROOT", "COPY_OF"))
    if original:
        import_from_copy(original, root)
    if pipe:
        early_config.pluginmanager.register(Listener(pipe, root, float(os.environ.pop("FLAKESIFT_GRACE"))))
