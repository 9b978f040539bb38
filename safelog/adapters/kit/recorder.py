"""Recorder: the table of a host that records values and then dumps them as a row."""

from __future__ import annotations

import weakref
from collections import defaultdict
from itertools import chain
from typing import Any

import numpy as np

from safelog.devices.deferral import defer_if_pending
from safelog.devices.pending_queue import PendingQueue
from safelog.devices.pending_value import PendingValue
from safelog.system.signals import reraise_user_exception
from safelog.system.synchronization import ReentrantLock
from safelog.validation.nested import PRIMITIVE_TYPES, to_cell, to_numbers
from safelog.validation.reporter import Reporter
from safelog.validation.scalars import describe_value

_read_cell = defer_if_pending(to_cell)


class Recorder:
    """Captures values at the call, from any thread. The tables are those of the host's logger."""

    def __init__(self, values: Any = None, counts: Any = None) -> None:
        self.reporter = Reporter()
        self.pending = PendingQueue(
            self._add_resolved_cells, self.reporter.warn_of_error, ReentrantLock()
        )
        self.lock = self.pending.lock
        weakref.finalize(self, self.reporter.report_refused_counts)
        self._values: dict[str, Any] = defaultdict(float) if values is None else values
        self.name_to_count: dict[str, int] = defaultdict(int) if counts is None else counts
        self.name_to_excluded: dict[str, tuple[str, ...]] = {}

    @property
    def name_to_value(self) -> dict[str, Any]:
        """The values since the last dump. Reading it waits for any that a device is computing."""
        self.pending.wait()
        return self._values

    @name_to_value.setter
    def name_to_value(self, values: dict[str, Any]) -> None:
        self._values = values

    def record(self, key: str, value: Any, exclude: Any = None) -> None:
        """Set a key's value. `exclude` names one format, or a tuple of them, that omit it."""
        cell = value if type(value) in PRIMITIVE_TYPES else _read_cell(value)
        formats = ("",) if exclude is None else exclude if type(exclude) is tuple else (exclude,)
        self.name_to_excluded[key] = formats
        if self.pending.entries_by_key or isinstance(cell, PendingValue):
            self.pending.put({key: cell}, None)
        else:
            self._values[key] = cell

    def record_mean(self, key: str, value: Any, exclude: Any = None) -> None:
        """Add a number or an array to a key's mean. None is ignored."""
        if value is None:
            return
        cell = value if type(value) is float else _read_cell(value)
        formats = ("",) if exclude is None else exclude if type(exclude) is tuple else (exclude,)
        self.name_to_excluded[key], pending = formats, self.pending
        if isinstance(cell, PendingValue) or pending.entries_by_key:
            pending.put({key: cell}, 1)
        else:
            self.lock.call(self._add_to_mean, key, cell)

    def take_row(self) -> list[Any]:
        """Clear the tables, and return their contents: values, counts and exclusions.

        The row is removed before it is written, so that an interrupt can't duplicate it.
        The caller holds `lock` until then, to keep the rows in order.
        """
        self.pending.wait()
        tables = self._values, self.name_to_count, self.name_to_excluded
        # With no Python code between the calls, no signal handler or thread comes between them.
        return list(chain(map(dict.copy, tables), map(dict.clear, tables)))[:3]

    def _add_resolved_cells(self, cells: dict[str, Any], weight: int | None) -> None:
        """Take cells from the pending queue. Those with no weight are from `record`."""
        for key, cell in cells.items():
            if weight is None:
                self._values[key] = cell
            else:
                self._add_to_mean(key, cell)

    def _add_to_mean(self, key: str, cell: Any) -> None:
        """Update the running mean with the hosts' formula, in float64."""
        number = cell if type(cell) in PRIMITIVE_TYPES else _to_float64(cell)
        means, count = self._values, self.name_to_count[key]
        try:
            increment = number / (count + 1)
            means[key] = means[key] * count / (count + 1) + increment if count else increment
            self.name_to_count[key] = count + 1
        except (TypeError, ValueError, OverflowError) as error:
            reraise_user_exception(error)
            self.reporter.warn_of_error(str(key), f"can't average {describe_value(cell)}")


def _to_float64(cell: Any) -> Any:
    """Return a float64 array, a float if its size is 1, or None if `cell` is not an array."""
    array = to_numbers(cell)
    if array is None:
        return None
    return float(array.item()) if array.size == 1 else array.astype(np.float64)
