"""The plugin that listens to the project's own command. pytest finds it by its entry point."""

import os
import sys

import pytest
from _flakesift.listening import Listener
from _flakesift.relocate import import_from_copy


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Neither xdist's workers nor a pytest that a test starts must get the plugin, so its traces are removed."""
    ours = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != ours]
    others = [entry for entry in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if entry != ours]
    if any(others):
        os.environ["PYTHONPATH"] = os.pathsep.join(others)
    pipe, root, original = (os.environ.pop(f"FLAKESIFT_{name}", "") for name in ("EVENTS", "ROOT", "COPY_OF"))
    if original:
        import_from_copy(original, root)
    if pipe:
        early_config.pluginmanager.register(Listener(pipe, root, float(os.environ.pop("FLAKESIFT_GRACE"))))
