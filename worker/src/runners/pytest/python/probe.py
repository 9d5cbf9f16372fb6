"""Describes the interpreter and compiles the plugin for it. Old Pythons must parse this, to be told that they are."""

import sys

# The project's folder is first on the path, and may have a json.py of its own.
sys.path[:] = [entry for entry in sys.path if entry]

import json  # noqa: E402
import os  # noqa: E402
import py_compile  # noqa: E402

try:
    from _pytest import __version__ as pytest_version
except ImportError:
    pytest_version = ""

if sys.version_info[:2] >= (3, 9):  # noqa: UP036
    package = os.path.join(sys.argv[1], "_flakesift")
    for name in os.listdir(package):
        if name.endswith(".py"):
            py_compile.compile(os.path.join(package, name))

in_virtualenv = sys.prefix != getattr(sys, "base_prefix", sys.prefix)
in_conda = os.path.isdir(os.path.join(sys.prefix, "conda-meta"))
description = {
    "executable": sys.executable,
    "version": sys.version_info[:3],
    "pytest": pytest_version or None,
    "environment": os.path.realpath(sys.prefix) if in_virtualenv or in_conda else None,
}
print("\n" + json.dumps(description))
