"""Finding event directories that duplicate a run, as pymarl's `tb_logs` do."""

from __future__ import annotations

import functools
from typing import Any, Collection, Sequence

import numpy as np

from safelog.array_type import NDArray
from safelog.config.serialization import flatten_config
from safelog.results.loading.points import Points
from safelog.results.loading.readers.events import peek_events
from safelog.results.loading.run_files import RunFiles


class DuplicateFinder:
    """Matches a run to its duplicate by their first points, or by name if the run has no points."""

    def __init__(self, runs: Sequence[RunFiles]) -> None:
        candidates = {duplicate for run in runs for duplicate in run.duplicate_candidates}
        self.originals_first = sorted(runs, key=candidates.__contains__)
        self.matched: set[RunFiles] = set()
        self._read_first_points = functools.lru_cache(maxsize=None)(_read_first_points)

    def match_duplicate(
        self, run: RunFiles, config: dict[str, Any], parts: list[Points]
    ) -> RunFiles | None:
        """Return the unmatched candidate that duplicates `run`, and add it to `matched`."""
        if not run.duplicate_candidates:
            return None
        first_points: dict[str, tuple[int, bytes]] = {}
        for part in reversed(parts):
            first_points.update(_get_first_points(part))
        flat = flatten_config(config)
        task = flat.get("env_args.map_name", flat.get("env_args.key"))
        prefix = f"{flat.get('name')}_seed{flat.get('seed')}_{task}_"
        for candidate in run.duplicate_candidates:
            if first_points:
                other = self._read_first_points(candidate)
                shared = first_points.keys() & other.keys()
                is_duplicate = bool(shared) and all(first_points[k] == other[k] for k in shared)
            else:
                is_duplicate = candidate.directory.name.startswith(prefix)
            if is_duplicate and candidate not in self.matched:
                self.matched.add(candidate)
                return candidate
        return None


def _read_first_points(run: RunFiles) -> dict[str, tuple[int, bytes]]:
    return _get_first_points(peek_events(run.event_files))


def _get_first_points(part: Points) -> dict[str, tuple[int, bytes]]:
    """Return each key's first step and value.

    The value is given as float32 bytes, to match event files and so that NaN equals NaN.
    """
    codes, indices = np.unique(part.rows["key"], return_index=True)
    with np.errstate(over="ignore"):
        values = part.rows["value"][indices].astype(np.float32)
    steps = part.rows["step"][indices].tolist()
    return {part.keys[c]: (step, v.tobytes()) for c, step, v in zip(codes, steps, values)}


def is_extension(duplicate: Points, parts: list[Points], keys: Collection[str] | None) -> bool:
    """Whether `duplicate` can supply points that the run's own files lack.

    Two runs that start in the same second share an event directory. Its steps then decrease, and
    it is not used.
    """
    order = duplicate.rows["key"].argsort(kind="stable")
    rows = duplicate.rows[order]
    if ((np.diff(rows["key"]) == 0) & (np.diff(rows["step"]) < 0)).any():
        return False
    shared = [(part, key) for part in parts for key in part.count_by_key() if key in duplicate.keys]
    return all(
        _has_same_steps(part.get_rows(key), duplicate.get_rows(key))
        for part, key in shared
        if keys is None or key in keys
    )


def _has_same_steps(rows: NDArray[Any], duplicate: NDArray[Any]) -> bool:
    count = min(len(rows), len(duplicate))
    return bool((rows["step"][:count] == duplicate["step"][:count]).all())
