"""A throwaway copy of a suite, so that no tool sees what another wrote."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .clock import Output, Stopwatch, watch
from .suites import ROOT, Suite, virtualenv

FLAKESIFT = str(Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"), "release", "flakesift"))
# The leanest that pytest gets without a change in what it runs.
PYTEST = ["python", "-m", "pytest", "-q", "--tb=no", "-p", "no:cacheprovider"]
REPLAY_LIMIT = 600


class Uncollectable(Exception):
    """No tool is measured on anything but the pinned suite."""


class Workspace:
    def __init__(self, root: Path, suite: Suite, environment: Path) -> None:
        self.suite = suite
        self.root = root
        self.project = root / "project"
        self.environment = {
            "PATH": f"{environment / 'bin'}{os.pathsep}{os.defpath}",
            "VIRTUAL_ENV": str(environment),
            "HOME": str(root / "home"),
            "TMPDIR": str(root / "tmp"),
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            "PYTHONPATH": os.pathsep.join([str(self.project / suite.import_from), str(root / "plugin")]),
            "PYTEST_ADDOPTS": shlex.join(suite.options),
        }

    def collect(self) -> list[str]:
        """This also compiles the suite, which every tool then finds done."""
        # A plugin that ipflakies brings along needs the cache.
        listed = self.run(["python", "-m", "pytest", "-q", "-o", f"cache_dir={self.root / 'cache'}", "--collect-only"])
        tests = [line for line in listed.stdout.splitlines() if "::" in line and not line.startswith(" ")]
        if listed.returncode != 0 or len(tests) != self.suite.tests:
            raise Uncollectable(f"{self.suite.name} does not give its {self.suite.tests} tests: {listed.stdout[-500:]}")
        return tests

    def run(self, command: Sequence[str], **variables: str) -> subprocess.CompletedProcess[str]:
        environment = {**self.environment, **variables}
        return subprocess.run(
            command, cwd=self.project, env=environment, capture_output=True, text=True, timeout=REPLAY_LIMIT
        )

    def flakesift(self, stopwatch: Stopwatch, limit: float, *arguments: str, **variables: str) -> Output:
        command = [FLAKESIFT, "run", "--store", str(self.root / "store"), "--json", str(self.report()), *arguments]
        return watch(command, self.project, {**self.environment, **variables}, stopwatch, limit)

    def report(self) -> Path:
        return self.root / "report.json"

    def write_order(self, tests: Sequence[str]) -> Path:
        descriptor, path = tempfile.mkstemp(dir=self.root)
        with open(descriptor, "w") as file:
            file.writelines(f"{test}\n" for test in tests)
        return Path(path)

    def passes_last(self, tests: Sequence[str]) -> bool | None:
        """Whether the last of `tests` passes, in a new process that loads only their files. None if it is not run."""
        files = dict.fromkeys(test.partition("::")[0] for test in tests)
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as logs:
            order = str(self.write_order(tests))
            self.run(
                [*PYTEST, "-p", "ordered", *files], BENCH_ORDER=order, BENCH_LOGS=logs, HOME=scratch, TMPDIR=scratch
            )
            outcomes: dict[str, bool] = next(iter(read_logs(Path(logs))), {})
        return outcomes.get(tests[-1])


def read_logs(folder: Path) -> list[dict[str, bool]]:
    """For each process: whether each test passed, in the order that they ran."""
    return [json.loads(log.read_text()) for log in sorted(folder.iterdir())]


@contextmanager
def copy_of(suite: Suite, peers: Sequence[str] = (), source: Path | None = None) -> Iterator[Workspace]:
    environment = virtualenv(suite.requirements, peers)
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        root = Path(folder).resolve()
        shutil.copytree(source or suite.source(), root / "project")
        shutil.copytree(Path(__file__).with_name("plugin"), root / "plugin")
        for name in ("home", "tmp"):
            (root / name).mkdir()
        workspace = Workspace(root, suite, environment)
        workspace.collect()
        yield workspace
