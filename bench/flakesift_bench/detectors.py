"""The tools that search a whole suite for flaky tests, each with its own defaults."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from .clock import Output, Stopwatch, Times, watch
from .workspace import Workspace


@dataclass
class Claims:
    # Each OD test with its culprit, which is empty if the tool names none.
    od: dict[str, list[str]] = field(default_factory=dict)
    nod: list[str] = field(default_factory=list)
    # The commands that it gives for making a test fail.
    commands: dict[str, str] = field(default_factory=dict)
    # When it had named all of its culprits, if that was before its end.
    named: Times | None = None
    trouble: str = ""


@dataclass(frozen=True)
class Detector:
    name: str
    packages: list[str]
    detect: Callable[[Workspace, Stopwatch, float], Claims]


def without_result(output: Output) -> Claims:
    last = output.text().strip().rpartition("\n")[2]
    return Claims(trouble="stopped at the limit" if output.timed_out else f"failed: {last[:100]}")


def flakesift(workspace: Workspace, stopwatch: Stopwatch, limit: float) -> Claims:
    output = workspace.flakesift(stopwatch, limit, "--no-leaks", "--no-provoke")
    if not workspace.report().exists():
        return without_result(output)
    tests = json.loads(workspace.report().read_text())["tests"]
    return Claims(
        od={test["id"]: next(iter(test["culprits"]), []) for test in tests if test["verdict"] == "od"},
        nod=[test["id"] for test in tests if test["verdict"] == "nod"],
        commands={test["id"]: test["reproduce"]["command"] for test in tests if test["verdict"] == "od"},
        named=output.last_time_of("found OD"),
    )


def whyflaky(workspace: Workspace, stopwatch: Stopwatch, limit: float) -> Claims:
    command = ["whyflaky", "scan", "--json", str(workspace.report())]
    output = watch(command, workspace.project, workspace.environment, stopwatch, limit)
    if not workspace.report().exists():
        return without_result(output)
    flakes = json.loads(workspace.report().read_text())["flakes"]
    victims = [flake for flake in flakes if flake["kind"].startswith("order-dependent")]
    return Claims(
        od={flake["test_id"]: flake["diagnosis"].get("polluters") or [] for flake in victims},
        nod=[flake["test_id"] for flake in flakes if flake["kind"] == "non-order-dependent"],
        trouble="ran out of its own budget" if "budget exhausted" in output.text().lower() else "",
    )


def ipflakies(workspace: Workspace, stopwatch: Stopwatch, limit: float) -> Claims:
    def run(*arguments: str) -> Output:
        command = ["python", "-m", "ipflakies", *arguments]
        # After a test's culprits it would go on to write a patch, which is not asked of any tool here.
        return watch(
            command,
            workspace.project,
            workspace.environment,
            stopwatch,
            limit,
            lambda line: "[ Patcher ]" in line,
            True,
        )

    output = run()
    result = workspace.project / "ipflakies_result" / "flakies.json"
    if not result.exists():
        return without_result(output)
    kinds = {test: found["type"] for test, found in json.loads(result.read_text()).items() if test != "time"}
    claims = Claims(
        od={test: [] for test, kind in kinds.items() if kind in ("victim", "brittle")},
        nod=[test for test, kind in kinds.items() if kind not in ("victim", "brittle")],
    )
    for test in claims.od:
        output = run("--test", test)
        claims.od[test] = re.findall(r"^\[1\]  (.+)$", output.text(), re.MULTILINE)[:1]
        if output.timed_out:
            claims.trouble = "stopped at the limit"
            break
    return claims


DETECTORS = [
    Detector("flakesift", [], flakesift),
    Detector("whyflaky", ["whyflaky==0.1.0"], whyflaky),
    Detector("ipflakies", ["ipflakies==1.1.1"], ipflakies),
]
