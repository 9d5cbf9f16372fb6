"""Describes the interpreter and compiles the plugin for it. Old Pythons must parse this, to be told that they are."""

import sys

# The project's folder is first on the path, and may have a json.py of its own.
sys.path[:] = [entry for entry in sys.path if entry]

import json  # noqa: E402
import os  # noqa: E402
import py_compile  # noqa: E402

try:
    import _pytest

    pytest_version = _pytest.__version__
    is_compiled = os.path.exists(getattr(_pytest, "__cached__", None) or "")
except ImportError:
    pytest_version = ""
    is_compiled = False

# An editable install is either on the path, or in the table of a finder that it has loaded.
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
folders = sys.path + [folder for finder in finders for folder in getattr(finder, "MAPPING", {}).values()]
standard = os.path.realpath(os.path.dirname(os.__file__)) + os.sep
inputs = [os.path.realpath(folder) for folder in folders if os.path.exists(folder)]
inputs = [folder for folder in inputs if folder.endswith("-packages") or not (folder + os.sep).startswith(standard)]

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
    "inputs": inputs,
    "is_compiled": is_compiled,
}
print("\n" + json.dumps(description))
