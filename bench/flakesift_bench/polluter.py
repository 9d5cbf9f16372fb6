"""From a failing order to its polluter, beside detect-test-pollution."""

from __future__ import annotations

import json
import random

from . import table
from .clock import Stopwatch, Times, watch
from .detection import replays
from .suites import Suite
from .workspace import Workspace, copy_of

PEER = ["detect-test-pollution==1.2.0"]
PEER_ANSWER = "-> the polluting test is: "
ORDERS = 3
MOST_SHUFFLES = 100


def failing_orders(judge: Workspace, victim: str) -> list[list[str]]:
    """Shuffles of the whole suite that end with the victim, which is the form that the peer needs."""
    others = [test for test in judge.collect() if test != victim]
    orders = []
    for seed in range(MOST_SHUFFLES):
        order = [*random.Random(seed).sample(others, len(others)), victim]
        if judge.passes_last(order) is False:
            orders.append(order)
        if len(orders) == ORDERS:
            break
    return orders


def compare(suite: Suite, victim: str, limit: float) -> None:
    leads, ours, theirs = [], [], []
    right = [0, 0]
    with copy_of(suite) as judge:
        orders = failing_orders(judge, victim)
        for order in orders:
            with copy_of(suite) as workspace:
                file = str(workspace.write_order(order))
                output = workspace.flakesift(
                    Stopwatch(), limit, "--no-leaks", "--no-provoke", "--target", victim, "--order", file
                )
                leads.append(output.last_time_of("lead: "))
                ours.append(output.last_time_of("found OD"))
                if ours[-1]:
                    (test,) = json.loads(workspace.report().read_text())["tests"]
                    right[0] += replays(judge, victim, next(iter(test["culprits"]), []))
            with copy_of(suite, PEER) as workspace:
                file = str(workspace.write_order(order))
                command = ["detect-test-pollution", "--failing-test", victim, "--testids-file", file]
                output = watch(command, workspace.project, workspace.environment, Stopwatch(), limit)
                theirs.append(output.last_time_of(PEER_ANSWER))
                right[1] += replays(judge, victim, output.text().partition(PEER_ANSWER)[2].splitlines()[:1])
    lead, confirmed, peer = Times.median(leads), Times.median(ours), Times.median(theirs)
    ratios = [f"{peer.wall / own.wall:.2f}" if peer and own else "" for own in (lead, confirmed)]
    times = [table.seconds(each) for each in (lead, confirmed, peer)]
    table.row(suite.name, *times, *ratios, f"{right[0]} and {right[1]} of {len(orders)}")


def measure(suites: list[Suite], limit: float) -> None:
    table.header(
        "Suite", "flakesift: named", "Confirmed", "detect-test-pollution", "Times faster: named", "Confirmed", "Right"
    )
    for suite in suites:
        if suite.victim:
            compare(suite, suite.victim, limit)
