"""Joining the rows that a run and its parts logged for one key."""

from __future__ import annotations

from typing import Any

import numpy as np

from safelog.array_type import NDArray
from safelog.results.analysis.flags import Flags
from safelog.results.loading.points import Points
from safelog.results.loading.restarts import drop_superseded_rows
from safelog.results.loading.run import Run

_SUPERSEDED = "steps go back or are repeated, so only the latest pass is used"


def join_rows(run: Run, points: dict[Run, Points], key: str, flags: Flags) -> NDArray[Any] | None:
    """Return the current rows of `key`, or None. `points` has the run first, then its parts."""
    sequential: dict[Run, NDArray[Any]] = {}
    parallel: dict[Run, NDArray[Any]] = {}
    for part, part_points in points.items():
        if key in part_points.keys and len(rows := part_points.get_rows(key)):
            is_sequential = part is run or part.files.role in ("job", "continuation")
            (sequential if is_sequential else parallel)[part] = rows
    if not sequential:
        return _merge_parallel_rows(run, parallel, flags) if parallel else None
    chunks = list(sequential.values())
    if jobs := [part for part in sequential if part is not run and part.files.role == "job"]:
        chunks = sorted(_split_at_restarts(sequential), key=lambda chunk: chunk["time"][0])
        if len(sequential) > 1:
            flags.add(jobs[-1], "one of several attempts in a directory; the latest is used")
    for part, rows in sorted(parallel.items(), key=lambda entry: entry[1]["time"][0]):
        # A logger that is unpickled from a checkpoint continues the run in a worker directory.
        is_later = rows["time"][0] >= chunks[-1]["time"][-1]
        if part.files.role == "worker" and is_later and rows["step"][-1] > chunks[-1]["step"][-1]:
            chunks.append(rows)
        else:
            reason = f"its {key!r} is left out, since its run has that key too"
            flags.add(part, reason, is_quiet=part.files.role == "rank")
    rows = drop_superseded_rows(chunks, run.history)
    if len(chunks) == 1 and len(rows) < len(chunks[0]):
        flags.add(run, _SUPERSEDED)
    if len(rows) > 1 and not rows["step"].any():
        flags.add(run, f"every point of {key!r} is at step 0, so their logged order is used")
        rows["step"] = np.arange(len(rows))
    return rows


def _split_at_restarts(rows_by_part: dict[Run, NDArray[Any]]) -> list[NDArray[Any]]:
    chunks = []
    for part, rows in rows_by_part.items():
        chunks += np.split(rows, rows["time"].searchsorted(part.history.restart_times))
    return [chunk for chunk in chunks if len(chunk)]


def _merge_parallel_rows(run: Run, by_part: dict[Run, NDArray[Any]], flags: Flags) -> NDArray[Any]:
    """Merge the rows of ranks and workers. One never supersedes another; only a restart does."""
    chunks = [
        drop_superseded_rows([rows], part.history) if part.files.role == "rank" else rows
        for part, rows in by_part.items()
    ]
    rows = np.concatenate(chunks)
    attempts = run.history.restart_times.searchsorted(rows["time"], "right")
    kept = drop_superseded_rows([rows[np.lexsort((rows["step"], attempts))]], run.history)
    if len(kept) < sum(map(len, by_part.values())) and not run.history.is_resumed:
        flags.add(run, _SUPERSEDED)
    return kept
