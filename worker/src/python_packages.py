"""Prints the folder that has the packages which this interpreter lacks, or nothing. It can fill that folder."""

from __future__ import annotations

import sys

# The project's folder is first on the path, and may have modules with any of these names.
sys.path[:] = [entry for entry in sys.path if entry]

import hashlib
import os
import shutil
import subprocess
import sysconfig
import tempfile
from importlib.util import find_spec
from pathlib import Path


def installer() -> list[str]:
    """An environment that uv made has no pip, so the interpreter's own wheel of it, or another tool, may have to do."""
    if find_spec("pip"):
        return [sys.executable, "-m", "pip", "install"]
    if shutil.which("uv"):
        return ["uv", "pip", "install", "--python", sys.executable]
    for wheel in Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled").glob("pip-*.whl"):
        return [sys.executable, str(wheel / "pip"), "install"]
    for name in filter(shutil.which, ("pip3", "pip")):
        return [name, "--python", sys.executable, "install"]
    sys.exit("neither pip nor uv is installed")


def fetch(requirements: list[str], folder: Path) -> None:
    """The folder appears whole or not at all, also when two processes fetch at once."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        target = Path(scratch, "packages")
        command = [*installer(), "--quiet", "--only-binary", ":all:", "--target", str(target), *requirements]
        settings = {**os.environ, "PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0", "PIP_REQUIRE_HASHES": "0"}
        if subprocess.run(command, stdout=sys.stderr, env=settings, cwd=scratch).returncode != 0:
            sys.exit(1)
        try:
            target.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise


def main(task: str, purpose: str, *pairs: str) -> None:
    modules, requirements = pairs[::2], list(pairs[1::2])
    if all(find_spec(module) for module in modules):
        return
    identity = (requirements, sysconfig.get_config_var("EXT_SUFFIX"), sysconfig.get_platform())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve()
    folder = cache / "flakesift" / "python" / f"{purpose}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:12]}"
    if task == "fetch":
        fetch(requirements, folder)
    print(folder)


main(*sys.argv[1:])
