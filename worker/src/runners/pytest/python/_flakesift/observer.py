"""Watches the test process from outside, and answers its questions on the socket that is its standard input."""

from __future__ import annotations

import json
import os
import select
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

SAMPLE_SECONDS = 0.002

Values = dict[str, float]


def counters(process: Any) -> Values:
    """Not every system counts reads and writes."""
    values = {"execution_time": time.perf_counter()}
    with suppress(Exception):
        counted = process.io_counters()
        values.update(read_count=counted.read_count, write_count=counted.write_count)
    return values


def levels(process: Any) -> Values:
    with suppress(Exception):
        return {"max_threads": process.num_threads(), "max_memory": process.memory_info().rss}
    return {}


def serve(link: socket.socket, process: Any, of_source: Callable[[str], Values]) -> None:
    start: Values = {}
    peaks: Values = {}

    def sample() -> None:
        peaks.update({name: max(level, peaks.get(name, level)) for name, level in levels(process).items()})

    questions = link.makefile("rb")
    while True:
        while start and not select.select([link], [], [], SAMPLE_SECONDS)[0]:
            sample()
        line = questions.readline()
        if not line:
            return
        (question, source), answer = json.loads(line), {}
        if question == "begin":
            peaks = levels(process)
            start = {**peaks, **counters(process)}
        elif question == "end":
            end = counters(process)
            sample()
            answer = {name: value - start[name] for name, value in {**end, **peaks}.items() if name in start}
            start = {}
        elif question == "source":
            with suppress(Exception):
                answer = of_source(source)
        link.sendall(json.dumps(answer).encode() + b"\n")


def main(pid: str, packages: str) -> None:
    sys.path[:1] = [os.path.dirname(sys.path[0]), *filter(None, [packages])]
    import psutil

    from _flakesift.source_metrics import of_function

    process = psutil.Process(int(pid))
    if os.fork() == 0:
        serve(socket.socket(fileno=0), process, of_function)


if __name__ == "__main__":
    main(*sys.argv[1:])
