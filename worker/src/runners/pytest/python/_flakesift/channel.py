"""The socket to the worker.

Tests patch `os`, `json` and `open`, and some leave them patched, so what is needed here is bound at import.
"""

from __future__ import annotations

from fcntl import F_DUPFD_CLOEXEC, fcntl
from json import JSONDecoder, JSONEncoder
from os import close, getpid, read, write
from typing import TypedDict

INHERITED_FD = 3
# Out of the way of tests that expect to own the low numbers.
LOWEST_PRIVATE_FD = 200

_encode = JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
_decode = JSONDecoder().decode


class Change(TypedDict):
    kind: str
    name: str
    how: str


class Inspection(TypedDict):
    tests: int
    restore: list[Change]


class Instruments(TypedDict):
    packages: str | None
    # For each file, how often each of its lines was edited. None if that is not known.
    edits: dict[str, list[int]] | None


class Instructions(TypedDict):
    task: str  # "list", "run", "serve" forks, or "watch" a command whose order pytest decides
    tests: list[str]
    modules: list[str] | None
    seed: int | None
    gated: bool
    slot: int
    copy_of: str | None
    condition: str | None
    inspection: Inspection | None
    instruments: Instruments | None


class Step(TypedDict):
    """For a fork server. Each kind has only the fields that it needs."""

    step: str  # "load", "run" or "leave"
    run: int
    modules: list[str] | None
    tests: list[str]
    seed: int


class Channel:
    def __init__(self) -> None:
        self._fd = fcntl(INHERITED_FD, F_DUPFD_CLOEXEC, LOWEST_PRIVATE_FD)
        close(INHERITED_FD)
        self._owner = getpid()
        self._unread = b""
        self._unsent: list[bytes] = []

    def receive_instructions(self) -> Instructions:
        instructions: Instructions = _decode(self.receive_line().decode())
        return instructions

    def receive_step(self) -> Step:
        step: Step = _decode(self.receive_line().decode())
        return step

    def take_over(self) -> None:
        """For a fork that speaks in its parent's place."""
        self._owner = getpid()

    def receive_line(self) -> bytes:
        chunks = [self._unread]
        while b"\n" not in chunks[-1]:
            chunk = read(self._fd, 1 << 16)
            if not chunk:
                raise SystemExit("flakesift has gone")
            chunks.append(chunk)
        line, _, self._unread = b"".join(chunks).partition(b"\n")
        return line

    def queue(self, event: str, **fields: object) -> None:
        """Holds an event back until the next `send`, which must come before any of the project's code runs."""
        self._unsent.append(_encode({"event": event, **fields}).encode("utf-8", "replace") + b"\n")

    def send(self, event: str, **fields: object) -> None:
        self.queue(event, **fields)
        data = b"".join(self._unsent)
        self._unsent.clear()
        # A child that a test forked may run on into pytest.
        if getpid() == self._owner:
            while data:
                data = data[write(self._fd, data) :]
