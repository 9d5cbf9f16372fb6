"""Runs commands, and measures them."""

from __future__ import annotations

import os
import pty
import re
import select
import signal
import subprocess
import termios
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
LONGEST_LINE = 1 << 16
MOST_LINES = 100_000


def cores() -> int:
    return len(os.sched_getaffinity(0))


def busy_seconds() -> float:
    """Of the cores in use. A process's own count would miss its orphans, and the kernel's work on its namespaces."""
    names = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    rows = [row.split() for row in Path("/proc/stat").read_text().splitlines()]
    user, nice, system, interrupts, soft_interrupts = 1, 2, 3, 6, 7
    columns = (user, nice, system, interrupts, soft_interrupts)
    return sum(int(row[column]) for row in rows if row[0] in names for column in columns) / os.sysconf("SC_CLK_TCK")


class Stopwatch:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._busy = busy_seconds()

    def read(self) -> Times:
        return Times(time.monotonic() - self._began, busy_seconds() - self._busy)


@dataclass(frozen=True)
class Times:
    wall: float
    cpu: float

    @staticmethod
    def median(times: Iterable[Times | None]) -> Times | None:
        known = [each for each in times if each is not None]
        return Times(median(each.wall for each in known), median(each.cpu for each in known)) if known else None


@dataclass
class Output:
    lines: list[tuple[Times, str]] = field(default_factory=list)
    timed_out: bool = False

    def text(self) -> str:
        return "\n".join(line for _, line in self.lines)

    def last_time_of(self, start: str) -> Times | None:
        return next((times for times, line in reversed(self.lines) if line.startswith(start)), None)


def watch(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    stopwatch: Stopwatch,
    limit: float,
    is_last: Callable[[str], bool] = lambda _: False,
    needs_terminal: bool = False,
) -> Output:
    """Runs a command until it ends, prints its last line of interest, or the stopwatch reaches `limit`."""
    ours, theirs = pty.openpty() if needs_terminal else os.pipe()
    if needs_terminal:
        termios.tcsetwinsize(theirs, (50, 200))
    process = subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=theirs if needs_terminal else subprocess.DEVNULL,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
    )
    os.close(theirs)
    try:
        return _read(ours, stopwatch, limit, is_last)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        os.close(ours)


def _read(descriptor: int, stopwatch: Stopwatch, limit: float, is_last: Callable[[str], bool]) -> Output:
    output, unfinished = Output(), b""
    while (left := limit - stopwatch.read().wall) > 0 and select.select([descriptor], [], [], left)[0]:
        chunk = b""
        # A terminal reports its end as an error.
        with suppress(OSError):
            chunk = os.read(descriptor, LONGEST_LINE)
        *lines, unfinished = re.split(rb"[\r\n]+", unfinished[-LONGEST_LINE:] + (chunk or b"\n"))
        for line in (ESCAPES.sub("", line.decode(errors="replace")) for line in lines if line):
            output.lines.append((stopwatch.read(), line))
            if is_last(line):
                return output
        del output.lines[:-MOST_LINES]
        if not chunk:
            return output
    output.timed_out = True
    return output
