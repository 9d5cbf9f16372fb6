"""flakesift's own memory on a large generated suite, beside that of one pytest process."""

from __future__ import annotations

import json
import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from . import table
from .suites import Suite
from .workspace import FLAKESIFT, PYTEST, Workspace, copy_of

MODULES, TESTS_PER_MODULE, MODULES_PER_VICTIM = 200, 100, 20
CONFIDENCE = "0.8"
PRINT_PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"


def generate(folder: Path) -> None:
    """Some modules end with a victim of the first module's polluter."""
    (folder / "state.py").write_text("dirty = []\n")
    for module in range(MODULES):
        tests = [f"def test_an_ordinary_name_{number}(): pass" for number in range(TESTS_PER_MODULE - 1)]
        last = "assert not dirty" if module % MODULES_PER_VICTIM == 1 else "pass"
        tests.append(f"def test_last(): {last if module else 'dirty.append(1)'}")
        (folder / f"test_module_{module:03}.py").write_text("\n".join(["from state import dirty", *tests, ""]))


def peak_megabytes(status: str) -> float:
    return int(re.findall(r"^VmHWM:\s*(\d+) kB", status, re.MULTILINE)[0]) * 1024 / 1e6


def compare(workspace: Workspace) -> None:
    command = [FLAKESIFT, "run", "--confidence", CONFIDENCE, "--json", "-"]
    with subprocess.Popen(
        command, cwd=workspace.project, env=workspace.environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        assert process.stdout is not None
        # The report is far larger than a pipe, so the process has done all its work and is still there.
        start = process.stdout.read(1)
        ours = peak_megabytes(Path(f"/proc/{process.pid}/status").read_text())
        report = json.loads(start + process.stdout.read())
    if report["state"] != "finished":
        raise RuntimeError(f"the job was {report['state']}: {report['errors']}")
    (workspace.project / "conftest.py").write_text(PRINT_PEAK)
    bare = peak_megabytes(workspace.run(PYTEST).stdout)
    found = sum(test["verdict"] == "od" for test in report["tests"])
    table.row(len(report["tests"]), report["cost"]["runs"], found, f"{ours:.0f} MB", f"{bare:.0f} MB")


def measure(suites: list[Suite], _limit: float) -> None:
    table.header("Tests", "Runs", "Victims found", "flakesift's peak", "One pytest process's peak")
    # Any suite's virtualenv has pytest.
    generated = replace(suites[0], name="generated", import_from=".", options=[], tests=MODULES * TESTS_PER_MODULE)
    with tempfile.TemporaryDirectory() as source:
        generate(Path(source))
        with copy_of(generated, source=Path(source)) as workspace:
            compare(workspace)
