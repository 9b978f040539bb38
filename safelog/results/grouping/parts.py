"""Finding a run's parts: ranks, workers, retries and continuations. Parts are not seeds."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Sequence

from safelog.results.loading.run import Run

_RESTART_ENTRIES = ("seed", "checkpoint_path", "load_step")


def find_parts(runs: Sequence[Run]) -> dict[Run, list[Run]]:
    """Map each run to its parts.

    A continued run takes the status and config of its last continuation, but keeps its own seed and
    checkpoint entries.
    """
    parts: dict[Run, list[Run]] = {}
    owners: dict[Path | None, Run] = {}
    for run in runs:
        owner = owners.get(run.files.owner) if run.files.role else None
        if owner is None or (run.files.role == "job" and _is_separate_run(run, owner)):
            owner = run
            parts[run] = []
            owners.setdefault(run.files.owner, run)  # Rank 0 may have logged nothing.
        else:
            parts[owner].append(run)
        owners.setdefault(run.files.directory, owner)
    return {_apply_continuations(run, parts[run]): parts[run] for run in parts}


def _apply_continuations(run: Run, parts: Sequence[Run]) -> Run:
    for part in parts:
        if part.files.role == "continuation":
            initial = {name: run.config[name] for name in _RESTART_ENTRIES if name in run.config}
            run = replace(run, config={**part.config, **initial}, status=part.status)
    return run


def _is_separate_run(job: Run, owner: Run) -> bool:
    """Whether `job` is a separate run, and not a retry of `owner`.

    It is separate if its config differs, or if both logged the same keys at the same time.
    """
    is_concurrent = not job.keys.isdisjoint(owner.keys) and job.history.overlaps_with(owner.history)
    return job.config != owner.config or is_concurrent
