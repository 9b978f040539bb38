"""Polling runs incrementally, by reading only the appended data."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError, collect_warnings
from safelog.formats import manifest
from safelog.results.loading.discovery import Paths, discover_runs
from safelog.results.loading.names import find_score_keys
from safelog.results.loading.points import concatenate_rows, split_indices_by_key
from safelog.results.loading.readers.source import read_start
from safelog.results.loading.restarts import History, drop_superseded_rows
from safelog.results.loading.run import read_run_manifest
from safelog.results.loading.run_files import ReadCursor, ReadRequest, RunFiles, Source
from safelog.results.loading.status import compute_age, get_state, read_status
from safelog.system import segments
from safelog.system.terminal import track_progress

_MAX_ROWS = 400
_RECENT_ROWS = 100
_RATE_SECONDS = 60


class RunProgress(NamedTuple):
    """The current state of one run.

    Attributes:
        rate: Steps per second, over about the last minute of its points.
        age: The seconds since its last point.
        series: Each key's current rows, downsampled and sorted by step.
    """

    name: str
    state: str
    step: int | None
    rate: float
    age: float
    series: dict[str, NDArray[Any]]


class Watcher:
    def __init__(self, paths: Paths, keys: Sequence[str] | None, step_key: str | None) -> None:
        self._paths = paths
        self._keys = keys
        self._request = ReadRequest(step_key, keys)
        self._tails: dict[tuple[Path, Path], _SourceTail] = {}
        self.known_keys: set[str] = set()

    def select_keys(self) -> list[str]:
        """Return the requested keys, or else up to two, preferring those that look like scores."""
        return list(self._keys or (find_score_keys(self.known_keys) or sorted(self.known_keys))[:2])

    def refresh(self) -> list[RunProgress]:
        # A partially written line looks damaged until the next poll, so suppress the warnings.
        with collect_warnings():
            runs = discover_runs(self._paths)
            duplicates = {candidate for run in runs for candidate in run.duplicate_candidates}
            runs = [run for run in runs if run not in duplicates]
            polled = list(map(self._poll_run, track_progress(runs, "Reading runs", len(runs))))
        return [p for run, p in zip(runs, polled) if p.series or run.role not in ("rank", "worker")]

    def _poll_run(self, run: RunFiles) -> RunProgress:
        stored = read_run_manifest(run)
        resume_times = [s["time"] for s in manifest.list_starts(stored) if s.get("resume")]
        series: dict[str, NDArray[Any]] = {}
        last_time = -math.inf
        for source in run.sources:
            source_id = Path(run.directory, run.name), source.paths[0]
            tail = self._tails.get(source_id) or _SourceTail()
            with contextlib.suppress(InputError, OSError):  # It may be readable at the next poll.
                tail = tail.read_updates(source, self._request, resume_times)
                self._tails[source_id] = tail
            self.known_keys.update(tail.series)
            series = {**tail.series, **series}
            last_time = max(last_time, tail.last_time)
            if source.paths[0].name == "metrics.jsonl" and series:
                break  # The other files duplicate it.
        state = get_state(run, stored, read_status(run, stored))
        if not series:
            return RunProgress(run.name, state, None, math.nan, math.nan, series)
        furthest = max(series.values(), key=lambda rows: (rows["step"][-1], len(rows)))
        age = compute_age(run, last_time)
        rate = _compute_step_rate(furthest) if state == "running" else math.nan
        return RunProgress(run.name, state, int(furthest["step"][-1]), rate, age, series)


@dataclass(frozen=True)
class _SourceTail:
    """The data read from one source so far.

    Attributes:
        logged: Each key's downsampled rows in logged order, which the restart rule requires.
        series: The same rows, sorted by step.
        resume_times: The times just before the resume markers.
    """

    logged: dict[str, NDArray[Any]] = field(default_factory=dict)
    series: dict[str, NDArray[Any]] = field(default_factory=dict)
    last_time: float = -math.inf
    resume_times: tuple[float, ...] = ()
    cursors: dict[Path, ReadCursor] = field(default_factory=dict)
    stats: dict[Path, _FileStat] = field(default_factory=dict)

    def read_updates(
        self, source: Source, request: ReadRequest, resumes: list[float]
    ) -> _SourceTail:
        """Return the updated tail. `resumes` has the resume times from safelog.json."""
        stats = {path: _stat_file(path) for path in source.paths}
        if stats == self.stats:
            return self
        is_appended = all(
            path in stats and stats[path].size >= old.size and stats[path].head.startswith(old.head)
            for path, old in self.stats.items()
        )
        previous = self if is_appended and self.cursors else _SourceTail()
        cursors = {path: replace(cursor) for path, cursor in previous.cursors.items()}
        points = source.read(request._replace(cursors=cursors))
        markers = np.nextafter(np.fmax(points.resume_times, previous.last_time), math.inf)
        marker_times = (*previous.resume_times, *markers.tolist())
        restart_times = np.unique(marker_times or resumes)
        history = History(restart_times, is_resumed=len(restart_times) > 0)
        logged = dict(previous.logged)
        series = dict(previous.series)
        for indices in split_indices_by_key(points.rows):
            rows = points.rows.take(indices)
            key = points.keys[rows["key"][0]]
            if key in logged:
                rows = concatenate_rows([logged[key], rows])
            rows = logged[key] = _downsample_rows(drop_superseded_rows([rows], history))
            series[key] = rows.take(np.argsort(rows["step"], kind="stable"))
        last_time = float(np.fmax.reduce(points.rows["time"], initial=previous.last_time))
        return _SourceTail(logged, series, last_time, marker_times, cursors, stats)


class _FileStat(NamedTuple):
    inode: int
    size: int
    modification_time: float
    head: bytes
    """The first bytes. They usually contain a timestamp, so they change if the file is replaced."""


def _stat_file(path: Path) -> _FileStat:
    return _FileStat(path.stat().st_ino, *segments.stat_joined(path), read_start(path, 100))


def _downsample_rows(rows: NDArray[Any]) -> NDArray[Any]:
    """Keep the latest rows, and a sample of the older ones at evenly spaced steps."""
    if len(rows) <= _MAX_ROWS:
        return rows
    steps = rows["step"][:-_RECENT_ROWS]
    targets = np.linspace(steps[0], steps.max(), 2 * _RECENT_ROWS)
    # After a resume, a point at step 0 can follow higher steps.
    sample = np.append(np.maximum.accumulate(steps).searchsorted(targets), steps.argmin())
    kept: NDArray[Any] = rows[np.union1d(sample, np.arange(len(steps), len(rows)))]
    return kept


def _compute_step_rate(rows: NDArray[Any]) -> float:
    if len(rows) < 2:
        return math.nan
    first = rows[min(rows["time"].searchsorted(rows["time"][-1] - _RATE_SECONDS), len(rows) - 2)]
    seconds = rows["time"][-1] - first["time"]
    return float((rows["step"][-1] - first["step"]) / seconds) if seconds > 0 else math.nan
