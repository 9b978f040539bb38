"""Collecting a file's points in chunks, and applying the markers that supersede some of them."""

from __future__ import annotations

from array import array
from typing import Any, Collection, Iterable

import numpy as np

from safelog.array_type import NDArray
from safelog.results.loading.points import COLUMNS, Points, concatenate_rows
from safelog.results.loading.restarts import apply_resume_markers

_POINTS_PER_CHUNK = 100_000
_MAX_POSITION = np.iinfo("i8").max


class PointsBuilder:
    """Collects a file's points. Markers refer to points by their position in the file.

    Args:
        requested_keys: If given, any other key keeps only the points that show when the program
            ran: its first and last in each chunk, and those between which its step decreases.
    """

    def __init__(self, requested_keys: Collection[str] | None = None) -> None:
        self.skipped: dict[str, str] = {}
        self.config: dict[str, Any] = {}
        self._requested_keys = requested_keys
        self._codes: dict[str, int] = {}
        self._codes_by_keys: dict[tuple[str, ...], bytes] = {}
        self._calls: list[tuple[int, float, bytes]] = []
        self._values = array("d")
        self._chunks = [np.empty(0, COLUMNS)]
        self._positions: list[NDArray[Any]] = [np.empty(0, np.int64)]
        self._point_count = 0
        self._restarts: list[int] = []
        self._resumes: list[list[int]] = []
        self._purges: list[tuple[int, int]] = []
        self._removals: dict[str, list[tuple[int, int]]] = {}

    def intern_key(self, key: str) -> int:
        return self._codes.setdefault(key, len(self._codes))

    def add(self, step: int, time: float, keys: Iterable[str], values: Iterable[float]) -> None:
        """Add one call's points. If a value can't be stored as a float, raise and add none."""
        self._values.fromlist([*values])
        keys = tuple(keys)
        codes = self._codes_by_keys.get(keys)
        if codes is None:
            codes = np.array(list(map(self.intern_key, keys)), np.int32).tobytes()
            self._codes_by_keys[keys] = codes
        self._calls.append((step, time, codes))
        if len(self._values) > _POINTS_PER_CHUNK:
            self._end_chunk()

    def add_columns(self, codes: Any, steps: Any, times: Any, values: Any) -> None:
        """Add many points. Each key is given as its code from `intern_key`."""
        self._end_chunk()
        kept: Any = slice(None) if self._requested_keys is None else self._select_rows(codes, steps)
        rows = np.empty(len(values[kept]), COLUMNS)
        for name, column in zip(("key", "step", "time", "value"), (codes, steps, times, values)):
            rows[name] = column[kept]
        self._chunks.append(rows)
        self._positions.append(np.arange(self._point_count, self._point_count + len(values))[kept])
        self._point_count += len(values)

    def mark_restart(self, *, is_resume: bool) -> None:
        """Start a new attempt. If it is a resume, its points supersede earlier ones."""
        self._end_chunk()
        self._restarts.append(self._point_count)
        if self._resumes:
            self._resumes[-1][1] = min(self._resumes[-1][1], self._point_count)
        if is_resume:
            self._resumes.append([self._point_count, _MAX_POSITION])

    def remove_point(self, key: str, step: int) -> None:
        """Remove the key's latest point at `step`."""
        self._removals.setdefault(key, []).append((self._point_count + len(self._values), step))

    def purge_from(self, step: int) -> None:
        """Drop all points so far that are at `step` or later."""
        self._purges.append((self._point_count + len(self._values), step))

    def build_points(self) -> Points:
        self._end_chunk()
        rows = concatenate_rows(self._chunks)
        find_index = np.concatenate(self._positions).searchsorted
        self._chunks.clear()
        self._positions.clear()
        is_kept = np.ones(len(rows), bool)
        for key, removals in self._removals.items():
            indices = np.flatnonzero(rows["key"] == self._codes.get(key, -1))
            steps = rows["step"][indices].tolist()
            ends = indices.searchsorted(find_index([position for position, _ in removals]))
            for end, (_, step) in zip(ends.tolist(), removals):
                # The replaced point is recent, so only the key's last 1,000 points are searched.
                for earlier in range(end - 1, max(end - 1000, 0) - 1, -1):
                    if steps[earlier] == step:
                        is_kept[indices[earlier]] = False
                        break
        for position, step in self._purges:
            end = int(find_index(position))
            is_kept[:end] &= rows["step"][:end] < step
        resumes = find_index(np.array(self._resumes, np.int64).reshape(-1, 2))
        if len(resumes):
            is_kept &= apply_resume_markers(rows, resumes)
        times = rows["time"]
        restarts = [index for index in find_index(self._restarts) if 0 < index < len(rows)]
        has_dropped_points = not is_kept.all()
        return Points(
            list(self._codes),
            rows[is_kept] if has_dropped_points else rows,
            self.skipped,
            has_dropped_points,
            restart_times=tuple(float(times[i - 1] + times[i]) / 2 for i in restarts),
            resume_times=tuple(times[i - 1] if i else -np.inf for i in resumes[:, 0]),
            config=self.config,
        )

    def _end_chunk(self) -> None:
        if self._calls:
            steps, times, codes = zip(*self._calls)
            values = np.array(self._values)
            self._calls = []
            self._values = array("d")
            sizes = np.fromiter(map(len, codes), np.intp, len(codes)) // 4
            columns = np.array(steps, np.int64).repeat(sizes), np.array(times).repeat(sizes)
            self.add_columns(np.frombuffer(b"".join(codes), np.int32), *columns, values)
            self._codes_by_keys.clear()

    def _select_rows(self, codes: NDArray[Any], steps: NDArray[Any]) -> NDArray[Any]:
        is_requested = np.array([key in (self._requested_keys or ()) for key in self._codes], bool)
        is_kept = is_requested[codes]
        order = np.argsort(codes.astype(np.min_scalar_type(len(self._codes))), kind="stable")
        breaks = np.flatnonzero((np.diff(codes[order]) != 0) | (np.diff(steps[order]) < 0))
        is_kept[np.concatenate([order[:1], order[breaks], order[breaks + 1], order[-1:]])] = True
        return np.flatnonzero(is_kept)
