"""Switches off the project's options that would reorder, retry, distribute or stop its tests.

The plugins stay loaded wherever they can, since `-p no:NAME` is an error when `addopts` holds one of their flags.
"""

from __future__ import annotations

import os

import pytest

NEUTRAL_VALUES: dict[str, object] = {
    # pytest-xdist
    "numprocesses": 0,
    "dist": "no",
    "tx": [],
    "distload": False,
    "looponfail": False,
    # pytest itself
    "maxfail": 0,
    "lf": False,
    "failedfirst": False,
    "newfirst": False,
    "stepwise": False,
    "stepwise_skip": False,
    "usepdb": False,
    "trace": False,
    "collectonly": False,
    "xmlpath": None,
    "pastebin": None,
    # Nobody reads the tracebacks, and formatting one can take longer than a hundred tests.
    "tbstyle": "no",
    # pytest-rerunfailures, pytest-retry, pytest-reverse
    "reruns": 0,
    "force_reruns": 0,
    "retries": 0,
    "reverse": False,
}
# Their options cannot make these harmless: randomly, for one, always seeds `random`, which hides flaky tests.
UNREGISTERED = ("randomly", "random_order", "flaky")


def disable_coverage(early_config: pytest.Config, arguments: list[str]) -> None:
    if getattr(early_config.known_args_namespace, "cov_source", None):
        arguments.append("--no-cov")
        early_config.known_args_namespace.no_cov = True


def neutralise(config: pytest.Config, seed: int) -> None:
    # Tests may read pytest-randomly's seed, which that plugin makes a number.
    if getattr(config.option, "randomly_seed", None) in ("default", "last"):
        config.option.randomly_seed = seed
    for name, value in NEUTRAL_VALUES.items():
        if hasattr(config.option, name):
            setattr(config.option, name, value)
    for name in UNREGISTERED:
        if config.pluginmanager.has_plugin(name):
            config.pluginmanager.unregister(name=name)
    # Marks that those plugins would have declared, for projects with --strict-markers.
    for mark in ("flaky", "random_order"):
        config.addinivalue_line("markers", f"{mark}: has no effect under flakesift")


def keep_slots_apart(config: pytest.Config, slot: int) -> None:
    # pytest empties this folder when it starts.
    if config.option.basetemp:
        config.option.basetemp = f"{str(config.option.basetemp).rstrip(os.sep)}-{slot}"
    # pytest-django adds this to the name of each test database.
    if config.pluginmanager.has_plugin("django"):
        os.environ["TOX_PARALLEL_ENV"] = f"{os.environ.get('TOX_PARALLEL_ENV', '')}flakesift{slot}"


def keep_promised_order(config: pytest.Config, items: list[pytest.Item]) -> None:
    """pytest-django always runs the tests that empty the database after the others that use it."""
    django = config.pluginmanager.get_plugin("django")
    sort = getattr(django, "pytest_collection_modifyitems", None)
    if sort is not None:
        sort(items)


def remove_retry_marks(items: list[pytest.Item]) -> None:
    for item in items:
        if item.get_closest_marker("flaky"):
            for node in item.listchain():
                node.own_markers[:] = [mark for mark in node.own_markers if mark.name != "flaky"]


def plain_options(config: pytest.Config, all_arguments: list[str]) -> list[str]:
    """What a user must put before some ids for pytest to run just those, once each and in that order."""
    option, has_plugin = config.option, config.pluginmanager.has_plugin
    options = [str(argument) for argument in config.invocation_params.args[2:]]
    for path in option.file_or_dir or []:
        # The last, as an option's value with the same text is likelier to come first: `--cov tests tests`.
        options = options[::-1]
        if path in options:
            options.remove(path)
        options = options[::-1]
    # No argument can be a NUL, so that marks where the user's own end.
    options = [*(word for word in options if word != "--"), "\0"]

    if getattr(option, "numprocesses", None) or getattr(option, "tx", None):
        options.append("-n0")
    if option.maxfail:
        options.append("--maxfail=0")
    if getattr(option, "reruns", None):
        options.append("--reruns=0")
    if getattr(option, "cov_source", None):
        options.append("--no-cov")
    if has_plugin("randomly"):
        has_flags = any(argument.startswith("--randomly") for argument in all_arguments)
        options += ["--randomly-dont-reorganize", "--randomly-dont-reset-seed"] if has_flags else ["-p", "no:randomly"]
    if has_plugin("random_order") and any(argument.startswith("--random-order") for argument in all_arguments):
        options.append("--random-order-bucket=none")
    return options
