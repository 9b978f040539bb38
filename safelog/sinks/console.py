"""Printing the latest value of each key."""

from __future__ import annotations

import itertools
import sys
import time
from typing import Any, Dict, Tuple

from safelog.pickling import Picklable
from safelog.records import Record, Scalars, Series, Sink
from safelog.system import process
from safelog.system.terminal import to_printable

_MAX_BURST_SIZE = 4
"""How many calls in a row may print, so that a result right after a training row is seen."""

_RUNTIME_ATTRIBUTES = ("_pending", "_next_print_time")
_Latest = Dict[str, Tuple[int, float]]


class ConsoleSink(Sink, Picklable):
    """Prints each key's latest value: a grouped table on a terminal, plain lines anywhere else.

    Only rank 0 prints, and no worker.

    Args:
        interval: The seconds between prints, on average. By default 2 on a terminal, else 10.

    Example:
        >>> logger = Logger(sinks=[ConsoleSink(interval=30)])
    """

    stores = frozenset()
    takes_series = True

    def __init__(self, interval: float | None = None) -> None:
        if interval is None:
            interval = 2.0 if _is_terminal() else 10.0
        self.interval = interval
        self.is_silent = process.get_rank() != 0
        self._pending: dict[tuple[str, ...], Scalars] = {}
        self._next_print_time = -float("inf")

    def write(self, record: Record) -> None:
        if type(record) is Series:
            record = next(record.rows(-1))
        if isinstance(record, Scalars) and not self.is_silent:
            keys = tuple(record.values)
            self._pending.pop(keys, None)  # So that the dict stays in the order of arrival.
            self._pending[keys] = record
            if time.monotonic() >= self._next_print_time:
                self.flush()

    def flush(self) -> None:
        records, self._pending = self._pending.values(), {}
        if not records or process.get_rank():
            return
        start = time.monotonic()
        earliest = start - (_MAX_BURST_SIZE - 1) * self.interval
        self._next_print_time = max(self._next_print_time, earliest) + self.interval
        latest = {key: (r.step, value) for r in records for key, value in r.values.items()}
        text = _format_table(latest) if _is_terminal() else _format_lines(latest)
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
        if self.interval and len(latest) > 200:  # Limit a large table to 2% of the run time.
            duration = time.monotonic() - start
            self._next_print_time = max(self._next_print_time, start + 50 * duration)

    close = flush

    def for_worker(self) -> Sink:
        clone = ConsoleSink(self.interval)
        clone.is_silent = True
        return clone

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in _RUNTIME_ATTRIBUTES}

    def _restore_state(self, state: dict[str, Any]) -> None:
        ConsoleSink.__init__(self, state["interval"])
        vars(self).update(state)


def _is_terminal() -> bool:
    return bool(getattr(sys.stdout, "isatty", bool)())


def _format_number(value: float) -> str:
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.5g}"


def _format_lines(latest: _Latest) -> str:
    """Return one line for each step."""
    cells: dict[int, list[str]] = {}
    for key, (step, value) in latest.items():
        cells.setdefault(step, []).append(f"{to_printable(key)} {_format_number(value)}")
    timestamp = time.strftime("%H:%M:%S")
    return "".join(f"{timestamp} step {step} | {' | '.join(row)}\n" for step, row in cells.items())


def _format_table(latest: _Latest) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def get_group(key: str) -> str:
        return key[: key.find("/") + 1] if "/" in key[:-1] else ""

    table = Table(box=box.ROUNDED, border_style="dim")
    table.add_column(time.strftime("%H:%M:%S"), overflow="fold")
    table.add_column("value", justify="right", no_wrap=True)
    table.add_column("step", justify="right", no_wrap=True, style="dim")
    ordered = sorted(latest, key=lambda key: (get_group(key), key))
    for group, keys in itertools.groupby(ordered, get_group):
        if group:
            table.add_row(Text(to_printable(group), style="bold cyan"))
        for key in keys:
            step, value = latest[key]
            name = ("  " if group else "") + to_printable(key[len(group) :])
            table.add_row(Text(name), _format_number(value), f"{step:,}")
    console = Console(file=sys.stdout)
    with console.capture() as capture:
        console.print(table)
    return capture.get()
