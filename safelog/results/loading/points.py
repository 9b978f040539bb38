"""Points in logged order, as columns: what every reader returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Collection, Sequence

import numpy as np

from safelog.array_type import NDArray

COLUMNS = np.dtype([("key", "i4"), ("step", "i8"), ("time", "f8"), ("value", "f8")])


@dataclass(frozen=True)
class Points:
    """The points of a file or a run.

    Attributes:
        rows: An array of COLUMNS. Each row's `key` is an index into `keys`.
        skipped: Maps each key that has unreadable entries to the reason.
        has_dropped_points: Whether a marker dropped points, which other files may still contain.
        restart_times: The times at which the file shows that the program was started again.
        resume_times: For each resume marker, the time of the preceding point, or else -inf.
        config: The config in an event file, as hparams or as CleanRL's text table.
        keys_with_inherited_steps: The keys with a row that got its step from the preceding row.
        is_complete: Whether the file is safelog's metrics.jsonl, and every line was valid.
    """

    keys: list[str] = field(default_factory=list)
    rows: NDArray[Any] = field(default_factory=lambda: np.empty(0, COLUMNS))
    skipped: dict[str, str] = field(default_factory=dict)
    has_dropped_points: bool = False
    restart_times: tuple[float, ...] = ()
    resume_times: tuple[float, ...] = ()
    config: dict[str, Any] = field(default_factory=dict)
    keys_with_inherited_steps: frozenset[str] = frozenset()
    is_complete: bool = False

    def count_by_key(self) -> dict[str, int]:
        counts = np.bincount(self.rows["key"], minlength=len(self.keys)).tolist()
        return {key: count for key, count in zip(self.keys, counts) if count}

    def get_rows(self, key: str) -> NDArray[Any]:
        rows: NDArray[Any] = self.rows[self.rows["key"] == self.keys.index(key)]
        return rows

    def select_keys(self, keys: Collection[str]) -> Points:
        is_selected = np.array([key in keys for key in self.keys], bool)
        if is_selected.all():
            return self
        codes: NDArray[np.int32] = self.rows["key"]
        is_kept: NDArray[np.bool_] = is_selected[codes]
        return Points(self.keys, self.rows[is_kept])


def split_indices_by_key(rows: NDArray[Any]) -> list[NDArray[Any]]:
    """Return the row indices of each key that has rows, in logged order."""
    if not len(rows):
        return []
    codes = rows["key"].astype(np.min_scalar_type(rows["key"].max()))  # Enables radix sort.
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)


def concatenate_rows(chunks: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Join rows as plain bytes, since numpy would copy them field by field."""
    return np.concatenate([chunk.view(f"V{COLUMNS.itemsize}") for chunk in chunks]).view(COLUMNS)


def join_points(parts: Sequence[Points]) -> Points:
    if len(parts) == 1:
        return parts[0]
    codes: dict[str, int] = {}
    rows = [np.empty(0, COLUMNS)]
    for part in parts:
        new_codes = np.array([codes.setdefault(key, len(codes)) for key in part.keys], "i4")
        rows.append(part.rows.copy())
        rows[-1]["key"] = new_codes.take(part.rows["key"])
    return Points(list(codes), concatenate_rows(rows))


def interleave_series(series: dict[str, tuple[Any, Any, Any]], skipped: dict[str, str]) -> Points:
    """Interleave each key's steps, times and values by time, keeping the order within each key."""
    parts = [np.empty(0, COLUMNS)]
    timestamps = [np.empty(0)]
    for code, (steps, times, values) in enumerate(series.values()):
        rows = np.empty(len(steps), COLUMNS)
        rows["key"] = code
        rows["step"] = steps
        rows["time"] = times
        rows["value"] = values
        parts.append(rows)
        timestamps.append(np.maximum.accumulate(rows["time"]))
    order = np.argsort(np.concatenate(timestamps), kind="stable")
    return Points(list(series), np.concatenate(parts)[order], skipped)
