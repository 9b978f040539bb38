"""Splitting the arrays of `log_series` into records."""

from __future__ import annotations

from typing import Any, Iterator, Mapping

import numpy as np

from safelog.array_type import NDArray
from safelog.records import Series
from safelog.validation.reporter import Reporter

_POINTS_PER_RECORD = 20_000
"""Few enough to stay in the processor's cache, and to keep no other thread waiting."""


def split_series(
    columns: Mapping[str, NDArray[Any]], steps: NDArray[Any], time: float, reporter: Reporter
) -> Iterator[Series]:
    """Yield copies, since a failing sink buffers its records. Then warn of any NaN or infinity."""
    keys = list(columns)
    size = max(1, _POINTS_PER_RECORD // (len(columns) or 1))
    for start in range(0, len(steps) if keys else 0, size):
        chunk_steps = steps[start : start + size]
        table = np.empty((len(chunk_steps), len(keys)))
        for index, column in enumerate(columns.values()):
            table[:, index] = column[start : start + size]
        yield Series(chunk_steps, time, keys, table)
    for key, column in columns.items():
        for index in np.flatnonzero(~np.isfinite(column))[:1].tolist():
            reporter.warn_of_non_finite({key: float(column[index])}, int(steps[index]))
