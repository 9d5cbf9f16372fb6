"""The pinned suites: their known flaky tests, their downloads and their virtualenvs."""

from __future__ import annotations

import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / "target" / "bench"
# pip reads a source release's name from its setup.py, and old ones need an old setuptools for that.
DOWNLOADER = ["setuptools==65.7.0", "wheel", "pytest-runner"]


@dataclass(frozen=True)
class Suite:
    name: str
    version: str
    sha256: str
    requirements: list[str]
    tests: int
    paths: list[str]
    import_from: str = "."
    options: list[str] = field(default_factory=list)
    od: list[str] = field(default_factory=list)
    nod: list[str] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)
    # One with a single polluter, for the tools that are given a failing order.
    victim: str | None = None

    def source(self) -> Path:
        """The unpacked release, without the test files that are not part of the suite."""
        folder = CACHE / "sources" / f"{self.name}-{self.version}"
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                with tarfile.open(self._download(Path(scratch))) as archive:
                    archive.extractall(Path(scratch, "unpacked"), filter="data")
                (project,) = Path(scratch, "unpacked").iterdir()
                self._remove_other_tests(project)
                project.rename(folder)
        return folder

    def _remove_other_tests(self, project: Path) -> None:
        """The peers always collect the whole folder."""
        paths = [project / path for path in self.paths]
        for file in [*project.rglob("test_*.py"), *project.rglob("*_test.py"), *project.rglob("conftest.py")]:
            covers = file.parent if file.name == "conftest.py" else file
            if not any(covers.is_relative_to(path) or path.is_relative_to(covers) for path in paths):
                file.unlink()

    def _download(self, folder: Path) -> Path:
        flags = ["--no-deps", "--no-build-isolation", "--no-binary", self.name, "--dest", str(folder)]
        pip(virtualenv(DOWNLOADER), "download", *flags, f"{self.name}=={self.version}")
        (release,) = folder.iterdir()
        if hashlib.sha256(release.read_bytes()).hexdigest() != self.sha256:
            sys.exit(f"{release.name} does not have its pinned SHA-256. Check pip's index.")
        return release


def load(file: str = "suites.json") -> list[Suite]:
    return [Suite(**fields) for fields in json.loads((ROOT / "bench" / file).read_text())]


def pip(environment: Path, *arguments: str) -> None:
    command = [str(environment / "bin" / "python"), "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*command, *arguments], check=True, stdout=sys.stderr)


def virtualenv(requirements: Sequence[str], overrides: Sequence[str] = ()) -> Path:
    """`overrides` are installed afterwards, so that their own pins win."""
    key = hashlib.sha256(repr((sys.version, list(requirements), list(overrides))).encode()).hexdigest()
    folder = CACHE / "virtualenvs" / key[:12]
    if not (folder / "ready").exists():
        shutil.rmtree(folder, ignore_errors=True)
        subprocess.run([sys.executable, "-m", "venv", str(folder)], check=True)
        for batch in filter(None, (requirements, overrides)):
            pip(folder, "install", *batch)
        (folder / "ready").touch()
    return folder
