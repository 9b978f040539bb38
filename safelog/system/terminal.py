"""Showing users' text, and progress, on a terminal."""

from __future__ import annotations

import sys
import time
from typing import Iterable, Iterator, TypeVar

_Item = TypeVar("_Item")
_PROGRESS_DELAY_SECONDS = 2.0


def to_printable(text: str) -> str:
    """Escape control characters, so that text can't move the cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def track_progress(items: Iterable[_Item], label: str, total: int | None) -> Iterator[_Item]:
    """Yield `items`. On a terminal, a bar appears once they have taken two seconds."""
    remaining = iter(items)
    deadline = time.monotonic() + _PROGRESS_DELAY_SECONDS
    for done, item in enumerate(remaining, 1):
        yield item
        if time.monotonic() > deadline:
            if sys.stderr and sys.stderr.isatty():
                yield from _show_bar(remaining, label, done, total)
            break
    yield from remaining


def _show_bar(items: Iterator[_Item], label: str, done: int, total: int | None) -> Iterator[_Item]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.completed}/" + str(total or "?")),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        description = to_printable(label)
        task = bar.add_task(description, total=total or 0, completed=done, start=bool(total))
        for item in items:
            yield item
            bar.advance(task)
