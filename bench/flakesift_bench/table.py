"""Markdown tables, printed a row at a time."""

from __future__ import annotations

from .clock import Times


def header(*titles: str) -> None:
    print()
    row(*titles)
    print("|" + "---|" * len(titles), flush=True)


def row(*cells: object) -> None:
    print("| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |", flush=True)


def seconds(times: Times | None) -> str:
    """Wall time, and CPU time in brackets."""
    if times is None:
        return ""
    digits = 1 if times.wall < 20 else 0
    return f"{times.wall:.{digits}f} s ({times.cpu:.{digits}f})"
