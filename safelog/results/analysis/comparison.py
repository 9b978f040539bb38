"""The curves that enter a comparison, by key and group."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any, Mapping, Sequence

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError
from safelog.results.analysis.flags import Flags
from safelog.results.analysis.series import join_rows
from safelog.results.grouping.groups import Assignment, Group, warn_about_unpooled_runs
from safelog.results.grouping.parts import find_parts
from safelog.results.grouping.selection import Names, Selection, rename_groups
from safelog.results.loading.discovery import Paths
from safelog.results.loading.names import make_natural_key
from safelog.results.loading.points import Points
from safelog.results.loading.run import Run, load_runs, normalize_keys

MIN_COVERAGE = 0.9
"""A run is short if it covers less than this fraction of its group's longest run."""


@dataclass(frozen=True)
class Curve:
    """One run's values of one key, in increasing order of step."""

    run: Run
    steps: NDArray[Any]
    values: NDArray[Any]
    is_short: bool = False


@dataclass(frozen=True)
class Comparison:
    """The loaded and grouped runs, from which every curve, table and aggregate is computed.

    Attributes:
        keys: The requested keys (all by default), renamed by `labels`.
        groups: The curves of each key and group.
        assignments: The group of each selected run, renamed by `labels`.
        parts: The ranks, workers and retries of each run.
        flags: Collects the suspect runs. Scoring adds to it.
    """

    selection: Selection
    keys: Sequence[str]
    groups: Mapping[tuple[str, Group], list[Curve]]
    assignments: Mapping[Run, Assignment]
    parts: Mapping[Run, list[Run]]
    flags: Flags

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(group.method for _, group in self.groups))

    @property
    def tasks(self) -> list[str]:
        order = list(map(str, (self.selection.labels or {}).values()))
        tasks = sorted({group.task for _, group in self.groups}, key=make_natural_key)
        return sorted(tasks, key=lambda task: [*order, task].index(task))

    def get_curves(self, key: str) -> dict[Group, list[Curve]]:
        return {group: curves for (name, group), curves in self.groups.items() if name == key}


def load_comparison(paths: Paths, keys: Names, selection: Selection) -> Comparison:
    """Load the runs, group them, and build each run's curves."""
    requested = normalize_keys(keys)
    loaded = {r.files: (r, points) for r, points in load_runs(paths, requested, selection.step_key)}
    parts = find_parts([run for run, _ in loaded.values()])
    assignments = selection.group_runs(list(parts))
    if requested is None:
        files = [part.files for run in assignments for part in (run, *parts[run])]
        requested = sorted({key for each in files for key in loaded[each][1].count_by_key()})
    renamed = rename_groups(assignments, requested, selection.labels)
    flags = Flags()
    curves = {}
    for run in assignments:
        # Pop the points, so that they are freed as soon as the run's curves exist.
        points = {part: loaded.pop(part.files)[1] for part in (run, *parts[run])}
        curves[run] = _build_curves(run, points, requested, keys is not None, selection, flags)
    warn_about_unpooled_runs({run: assignments[run] for run in assignments if curves[run]})

    assignments = {run: a._replace(group=renamed[a.group]) for run, a in assignments.items()}
    runs_by_group: dict[Group, list[Run]] = {group: [] for group in renamed.values()}
    for run, assignment in assignments.items():
        runs_by_group[assignment.group].append(run)
    labels = list(map(selection.get_label, requested))
    groups = {}
    for key, (group, runs) in itertools.product(labels, runs_by_group.items()):
        if members := [curves[run][key] for run in runs if key in curves[run]]:
            members = _drop_repeated_seeds(members, assignments, flags, selection.keep_flagged)
            groups[key, group] = _mark_short_curves(members, key, flags)
    if not groups:
        flags.emit_warnings()
        raise InputError("no run is left to compare")
    return Comparison(selection, labels, groups, assignments, parts, flags)


def _build_curves(
    run: Run,
    points: dict[Run, Points],
    keys: list[str],
    are_keys_required: bool,
    selection: Selection,
    flags: Flags,
) -> dict[str, Curve]:
    curves = {}
    for key in keys:
        if (rows := join_rows(run, points, key, flags)) is not None:
            curves[selection.get_label(key)] = _build_curve(run, key, rows, selection, flags)
        elif are_keys_required:
            flags.add(run, f"no points of {key!r}")
    if run.status == "FAILED" and not selection.keep_flagged:
        flags.add(run, "failed, and left out")
        return {}
    if run.status in ("FAILED", "ERROR"):
        flags.add(run, "failed" if run.status == "FAILED" else "ended with an error")
    return curves


def _build_curve(
    run: Run, key: str, rows: NDArray[Any], selection: Selection, flags: Flags
) -> Curve:
    steps, indices = np.unique(rows["step"], return_inverse=True)
    values = np.bincount(indices, rows["value"]) / np.bincount(indices)
    if not np.isfinite(values).all():
        flags.add(run, f"NaN or infinite values of {key!r}")
    smooth = selection.smooth
    if smooth > 1:
        sums = np.convolve(values, np.ones(min(smooth, len(values))))[: len(values)]
        values = sums / np.minimum(np.arange(1, len(values) + 1), smooth)
    if selection.window:
        values = _average_window(steps, values, selection.window * (steps[-1] - steps[0]))
    return Curve(run, steps, values)


def _average_window(steps: NDArray[Any], values: NDArray[Any], width: float) -> NDArray[Any]:
    """Return the trailing mean at each point, over a window of `width` steps."""
    ends = np.arange(1, len(steps) + 1)
    starts = np.minimum(steps.searchsorted(steps - round(width, 6), "right"), ends - 1)
    is_finite = np.isfinite(values)
    sums = np.append(0, np.cumsum(np.where(is_finite, values, 0)))
    non_finite_counts = np.append(0, np.cumsum(~is_finite))
    means: NDArray[Any] = (sums[ends] - sums[starts]) / (ends - starts)
    means[non_finite_counts[ends] > non_finite_counts[starts]] = np.nan
    return means


def _drop_repeated_seeds(
    curves: list[Curve], assignments: dict[Run, Assignment], flags: Flags, keep: bool
) -> list[Curve]:
    """Keep only the longest of the runs that share a seed or an id. The later run wins a tie."""
    best: dict[str, Curve] = {}
    for curve in curves:
        identity = assignments[curve.run].seed or curve.run.id or f"/{curve.run.name}"
        if duplicate := best.get(identity):
            shorter, curve = sorted([duplicate, curve], key=lambda each: each.steps[-1])
            flags.add(shorter.run, "repeated seed" if keep else "repeated seed, and left out")
        best[identity] = curve
    return curves if keep else list(best.values())


def _mark_short_curves(curves: list[Curve], key: str, flags: Flags) -> list[Curve]:
    start = min(0, *(int(curve.steps[0]) for curve in curves))
    longest = max(int(curve.steps[-1]) for curve in curves) - start
    marked = []
    for curve in curves:
        # A run that crashed must not move the others' score back to its own last step.
        min_coverage = 1 if curve.run.status == "ERROR" else MIN_COVERAGE
        if int(curve.steps[-1]) - start < min_coverage * longest:
            curve = replace(curve, is_short=True)
            reason = "short, so left out of any step or score beyond its end (see --at)"
            flags.add(curve.run, reason, key=key)
        marked.append(curve)
    return marked
