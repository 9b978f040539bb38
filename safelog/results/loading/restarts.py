"""The restart rule: which points and videos a later start of the program supersedes.

An attempt is everything that a program logged between one start and the next. Key by key, an
attempt supersedes the earlier ones from its first step on. `_apply_restart_rule` implements that;
the other functions find the attempt boundaries in each kind of data.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Sequence

import numpy as np

from safelog.array_type import NDArray
from safelog.results.loading.points import Points, concatenate_rows, split_indices_by_key

_MAX_STEP = np.iinfo("i8").max


@dataclass(frozen=True)
class History:
    """When a program ran.

    Attributes:
        restart_times: The times of its later starts, in order.
        is_resumed: Whether any start was declared a resume.
        spans: The first and the last time of each attempt.
    """

    restart_times: NDArray[Any]
    is_resumed: bool
    spans: Sequence[tuple[float, float]] = ()

    def overlaps_with(self, other: History) -> bool:
        return any(a < d and c < b for a, b in self.spans for c, d in other.spans)


def read_history(parts: Sequence[Points], starts: Sequence[dict[str, Any]]) -> History:
    """Find the restart times from safelog.json, from file markers, or from decreasing steps."""
    timed = [part for part in parts if len(part.rows) and np.isfinite(part.rows["time"][0])]
    largest = max(timed, key=lambda part: len(part.rows), default=Points())
    recorded_times = [start["time"] for start in starts[1:]]
    marker_times = [time for part in timed for time in part.restart_times]
    times = recorded_times or marker_times or _find_step_resets(largest.rows)
    restart_times = np.unique(np.array(times, np.float64))
    timestamps = np.sort(largest.rows["time"])
    chunks = np.split(timestamps, timestamps.searchsorted(restart_times[-1000:]))
    spans = [(float(chunk[0]), float(chunk[-1])) for chunk in chunks if len(chunk)]
    has_markers = any(part.resume_times for part in parts)
    return History(restart_times, has_markers or any(s.get("resume") for s in starts), spans)


def drop_superseded_rows(chunks: Sequence[NDArray[Any]], history: History) -> NDArray[Any]:
    """Concatenate one key's rows, omitting the superseded ones.

    An attempt begins with each chunk, at each restart, and wherever the step decreases.
    """
    rows = concatenate_rows(chunks) if len(chunks) > 1 else chunks[0]
    is_start = rows["step"][1:] < rows["step"][:-1]
    if len(history.restart_times):
        times = rows["time"]
        restart_counts = history.restart_times.searchsorted(times, "right")
        is_start |= np.diff(restart_counts) > 0
    is_start[np.cumsum([len(chunk) for chunk in chunks[:-1]], dtype=int) - 1] = True
    if not is_start.any():
        return rows
    kept: NDArray[Any] = rows[_find_current_steps(rows["step"], is_start, history.is_resumed)]
    return kept


def apply_recorded_resumes(points: Points, starts: Sequence[dict[str, Any]]) -> Points:
    """Apply the resumes in safelog.json to files that have no resume markers."""
    start_times = np.array([start["time"] for start in starts], np.float64)
    is_resume = np.array([False, *(bool(start.get("resume")) for start in starts)])
    is_current = np.ones(len(points.rows), bool)
    for indices in split_indices_by_key(points.rows):
        steps = points.rows["step"][indices]
        times = points.rows["time"][indices]
        # A host library's table has no times, and logs each key once per step.
        if np.isnan(times[0]):
            is_start = steps[1:] <= steps[:-1]
        else:
            attempts = start_times.searchsorted(times, "right")
            is_start = (np.diff(attempts) > 0) & is_resume[attempts[1:]]
        is_current[indices] = _find_current_steps(steps, is_start, is_resumed=True)
    return Points(points.keys, points.rows[is_current])


def apply_resume_markers(rows: NDArray[Any], resumes: NDArray[Any]) -> NDArray[Any]:
    """Return a mask of the current rows, given each resumed attempt's start and end row index."""
    is_current = np.ones(len(rows), bool)
    for indices in split_indices_by_key(rows):
        starts, ends = indices.searchsorted(resumes).T
        has_rows = starts < ends
        steps = rows["step"][indices]
        is_current[indices] = _apply_restart_rule(steps, starts[has_rows], ends[has_rows])
    return is_current


def find_current_videos(
    steps: Sequence[int], times: Sequence[float], history: History, parts: Sequence[History]
) -> list[int]:
    """Return the indices of one key's current videos, given the history of a run and its parts.

    Copying files can reorder their modification times. So `times` only assign videos to known
    attempts, and a decreasing step doesn't begin a new one.
    """
    boundaries = [time for each in (history, *parts) for time in each.restart_times]
    boundaries += [
        part.spans[0][0] for part in parts if part.spans and not part.overlaps_with(history)
    ]
    attempts = np.sort(boundaries).searchsorted(times, "right")
    order = np.lexsort((steps, attempts))
    is_start = np.diff(attempts[order]) > 0
    return sorted(order[_find_current_steps(np.array(steps)[order], is_start, history.is_resumed)])


def _find_current_steps(
    steps: NDArray[Any], is_start: NDArray[Any], is_resumed: bool
) -> NDArray[Any]:
    """Apply the rule to consecutive attempts. `is_start` corresponds to `steps[1:]`."""
    bounds = np.append(np.flatnonzero(is_start) + 1, len(steps))
    if is_resumed:
        return _apply_restart_rule(steps, bounds[:-1], bounds[1:])
    # With no declared resume, only a jump past the second positive step indicates a checkpoint.
    first_steps = np.unique(steps[: bounds[0]])
    positive_steps = first_steps[first_steps > 0]
    min_jump = positive_steps[1] if len(positive_steps) > 1 else _MAX_STEP - 1
    return _apply_restart_rule(steps, bounds[:-1], bounds[1:], min_jump)


def _apply_restart_rule(
    steps: NDArray[Any], starts: NDArray[Any], ends: NDArray[Any], min_jump: int = -_MAX_STEP
) -> NDArray[Any]:
    """Return a mask of the steps that none of the attempts `steps[start:end]` supersedes.

    Many programs evaluate at step 0 before they load a checkpoint. So a point at step 0 supersedes
    only step 0, provided that the attempt's next step, if any, exceeds `min_jump`.
    """
    nonzero = np.append(np.flatnonzero(steps), len(steps))
    following = nonzero[nonzero.searchsorted(starts)]
    jumps = np.where(following < ends, steps.take(following, mode="clip"), _MAX_STEP)
    cutoffs = np.full(len(steps) + 1, _MAX_STEP)
    first_steps = steps.take(starts)
    is_jump = jumps > min_jump
    start_cutoffs = np.where(is_jump, jumps, first_steps)
    cutoffs[starts] = start_cutoffs
    is_current: NDArray[Any] = steps < np.minimum.accumulate(cutoffs[:0:-1])[::-1]
    has_zero = nonzero.searchsorted(ends) - nonzero.searchsorted(starts) < ends - starts
    last_start = starts[has_zero].max(initial=0)
    is_current[:last_start] &= steps[:last_start] != 0
    return is_current


def _find_step_resets(rows: NDArray[Any]) -> list[float]:
    if (rows["step"][1:] >= rows["step"][:-1]).all():
        return []
    order = rows["key"].argsort(kind="stable")
    rows = rows[order]
    is_reset = (rows["key"][1:] == rows["key"][:-1]) & (rows["step"][1:] < rows["step"][:-1])
    # A restart resets the steps of several keys. The earliest reset gives the restart's time.
    before = np.sort(rows["time"][:-1][is_reset])
    after = np.sort(rows["time"][1:][is_reset])
    times: list[float] = np.unique(after.take(after.searchsorted(before), mode="clip")).tolist()
    return times
