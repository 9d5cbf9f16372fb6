"""Which flaky tests each tool finds in a whole suite, and how soon."""

from __future__ import annotations

from . import table
from .clock import Stopwatch
from .detectors import DETECTORS, Claims
from .suites import Suite
from .workspace import Workspace, copy_of

REPLAYS = 2
# Of pytest: a test failed, or pytest itself crashed.
FAILING_STATUSES = (1, 3)


def replays(judge: Workspace, test: str, culprit: list[str]) -> bool:
    """Whether the culprit reverses what the test does alone, every time."""
    if not culprit:
        return False
    pairs = {(judge.passes_last([test]), judge.passes_last([*culprit, test])) for _ in range(REPLAYS)}
    return pairs in ({(True, False)}, {(False, True)})


def marks(judge: Workspace, claims: Claims) -> list[object]:
    known = judge.suite
    confirmed = {test for test, culprit in claims.od.items() if replays(judge, test, culprit)}
    wrong = (claims.od.keys() - confirmed - set(known.od)) | (set(claims.nod) - set(known.nod))
    labelled, explained = claims.od.keys() & known.od, confirmed & set(known.od)
    return [f"{len(labelled)} of {len(known.od)}", len(explained), len(confirmed - explained), len(wrong)]


def measure(suites: list[Suite], limit: float) -> None:
    table.header(
        "Suite", "Tool", "Known OD found", "With a culprit", "Further OD", "Other claims", "Last culprit", "End", "Note"
    )
    for suite in filter(lambda suite: suite.od, suites):
        with copy_of(suite) as judge:
            for detector in DETECTORS:
                with copy_of(suite, detector.packages) as workspace:
                    stopwatch = Stopwatch()
                    claims = detector.detect(workspace, stopwatch, limit)
                    end = stopwatch.read()
                    for test, command in claims.commands.items():
                        if workspace.run(["sh", "-c", command]).returncode not in FAILING_STATUSES:
                            claims.od[test] = []
                last = claims.named or (end if any(claims.od.values()) and not claims.trouble else None)
                times = [table.seconds(last), table.seconds(end)]
                table.row(suite.name, detector.name, *marks(judge, claims), *times, claims.trouble)
