"""What `--provoke` finds in real suites, and for how many of their culprits the leaked state is named."""

from __future__ import annotations

import json
from typing import Any

from . import table
from .clock import Stopwatch
from .suites import Suite
from .workspace import copy_of

CONFIDENCE = "0.85"
# There is no peer to wait for, and leaks are sought last.
PATIENCE = 4


def leaks_by_culprit(tests: list[dict[str, Any]]) -> dict[str, set[str]]:
    leaks: dict[str, set[str]] = {}
    for test in filter(lambda test: test["verdict"] == "od" and test["culprits"], tests):
        leak = test.get("leak", {})
        names = [change["name"] for change in leak["changes"]] if leak.get("confirmed") else []
        leaks.setdefault(" then ".join(test["culprits"][0]), set()).update(names)
    return leaks


def measure(suites: list[Suite], limit: float) -> None:
    details = []
    table.header("Suite", "Culprits", "With their leak", "With a cause or a condition", "Provoked runs")
    for suite in suites:
        with copy_of(suite) as workspace:
            workspace.flakesift(Stopwatch(), PATIENCE * limit, "--provoke", "--confidence", CONFIDENCE)
            report = json.loads(workspace.report().read_text())
        leaks = leaks_by_culprit(report["tests"])
        conditions = {test["id"]: test["conditions"] for test in report["tests"] if "conditions" in test}
        runs = f"{report['cost']['provoked_runs']} of {report['cost']['runs']}"
        table.row(suite.name, len(leaks), sum(map(bool, leaks.values())), len(conditions), runs)
        details += [(suite.name, culprit, ", ".join(sorted(names))) for culprit, names in leaks.items()]
        for test, found in conditions.items():
            details.append((suite.name, test, ", ".join(f"fails {one['description']}" for one in found)))
    table.header("Suite", "Test", "Finding")
    for detail in details:
        table.row(*detail)
