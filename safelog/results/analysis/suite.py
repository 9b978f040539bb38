"""Suite: the normalised scores of one key, by method and task."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, replace
from typing import Any, Tuple

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError
from safelog.results.analysis.alignment import list_notes
from safelog.results.analysis.bootstrap import AGGREGATES, Bootstrap, TaskScores
from safelog.results.analysis.comparison import MIN_COVERAGE, Comparison
from safelog.results.analysis.references import Normalise, read_references
from safelog.results.analysis.scoring import Scores, Scoring
from safelog.results.loading.names import check_names_exist, join_names

_CURVE_RESAMPLES = 2000
_CURVE_POINTS = 20
_PROFILE_POINTS = 101

Range = Tuple[float, float]


@dataclass(frozen=True)
class Suite:
    """Statistics across tasks for one key. Every result has the rows value, low and high.

    Attributes:
        methods: All methods. Those that lack a task are flagged, and are not in `scores`.
        scores: The normalised scores of each method that has every task.
        raw_scores: The scores of each (method, task) before normalisation.
        ranges: The scores that become 0 and 1 on each task.
    """

    methods: list[str]
    scores: dict[str, TaskScores]
    raw_scores: dict[tuple[str, str], Scores]
    ranges: dict[str, Range]
    is_normalised: bool
    scoring: Scoring
    bootstrap: Bootstrap
    caption: str

    @functools.cached_property
    def statistics(self) -> dict[str, NDArray[np.float64]]:
        """Each method's results, with a column for each of AGGREGATES."""
        results = dict.fromkeys(self.methods, np.full((3, len(AGGREGATES)), np.nan))
        for method, scores in self.scores.items():
            results[method] = self.bootstrap.compute_statistics(scores)
        return results

    @functools.cached_property
    def improvements(self) -> dict[tuple[str, str], NDArray[np.float64]]:
        """For each pair of methods, the probability that the first is better."""
        return {
            (x, y): self.bootstrap.compute_improvement(self.scores[x], self.scores[y])[:, 0]
            for x, y in itertools.combinations(self.scores, 2)
        }

    @property
    def _curve_bootstrap(self) -> Bootstrap:
        return replace(self.bootstrap, resamples=min(self.bootstrap.resamples, _CURVE_RESAMPLES))

    def compute_profiles(self) -> tuple[NDArray[Any], dict[str, NDArray[np.float64]]]:
        """Return the thresholds, and each method's fraction of runs above them."""
        pooled = np.concatenate([[], *itertools.chain(*self.scores.values())])
        values = list(pooled[np.isfinite(pooled)])
        if self.is_normalised:
            values += [0, 1]
        thresholds = np.linspace(min(values, default=0), max(values, default=0), _PROFILE_POINTS)
        compute_profile = self._curve_bootstrap.compute_profile
        return thresholds, {m: compute_profile(s, thresholds) for m, s in self.scores.items()}

    def compute_efficiency(self) -> tuple[int | None, dict[str, tuple[NDArray[Any], NDArray[Any]]]]:
        """Return the step budget, and each method's IQM at fractions of that budget.

        The budget is None if the tasks' budgets differ too much to share an axis.
        """
        budgets = {
            task: min((self.raw_scores[method, task].step for method in self.scores), default=0)
            for task in self.ranges
        }
        fractions = np.linspace(0, 1, _CURVE_POINTS + 1)
        curves = {}
        for method in self.scores:
            by_task = [self._score_steps(method, t, fractions * end) for t, end in budgets.items()]
            is_reached = ~np.isnan(np.concatenate(by_task)).any(axis=0)
            if is_reached.any():
                iqm = self._curve_bootstrap.compute_iqm_curve([s[:, is_reached] for s in by_task])
                curves[method] = fractions[is_reached], iqm
        min_budget = min(budgets.values(), default=0)
        is_shared = min_budget >= MIN_COVERAGE * max(budgets.values(), default=0)
        return min_budget if is_shared else None, curves

    def _score_steps(self, method: str, task: str, steps: NDArray[Any]) -> Any:
        is_final = self.scoring.at is None
        values = [
            [self.scoring.score_curve(curve, round(s), is_final and s == steps[-1]) for s in steps]
            for curve in self.raw_scores[method, task].curves
        ]
        return _normalise_values(np.array(values, np.float64), *self.ranges[task])


def build_suite(
    comparison: Comparison, key: str, scoring: Scoring, normalise: Normalise, bootstrap: Bootstrap
) -> Suite:
    raw = {(g.method, g.task): s for g, s in scoring.score_groups(comparison, key).items()}
    tasks = [task for task in comparison.tasks if any(task == t for _, t in raw)]
    is_normalised = normalise is not None and normalise != "none"
    if not is_normalised:
        if scoring.lower_is_better:
            raise InputError("lower_is_better requires normalised scores, so that 1 is best")
        ranges = dict.fromkeys(tasks, (0.0, 1.0))
        scale = "not normalised"
    elif normalise == "minmax":
        ranges = _find_value_ranges(comparison, key, tasks)
        scale = "normalised by each task's range"
    else:
        ranges = _find_reference_ranges(comparison, tasks, normalise)
        scale = "normalised by reference scores"
    if scoring.lower_is_better:  # The lower end is then the one that becomes 1.
        ranges = {task: (max(ends), min(ends)) for task, ends in ranges.items()}

    scores = {}
    for method in comparison.methods:
        missing = [repr(t) for t in ranges if (method, t) not in raw or not raw[method, t].curves]
        if missing:
            names = join_names(missing, 3, " and others")
            comparison.flags.add(method, f"no score on {names}, so not aggregated (see --where)")
        elif ranges:
            scores[method] = [_normalise_values(raw[method, t].values, *ranges[t]) for t in ranges]

    subject = f"{key} on 1 task" if len(ranges) == 1 else f"{key} on {len(ranges)} tasks"
    if counts := {len(values) for by_task in scores.values() for values in by_task}:
        subject += f" with n = {' to '.join(map(str, sorted({min(counts), max(counts)})))}"
    notes = ", ".join([f"each run's {scoring.describe_score()}", *list_notes(comparison), scale])
    intervals = f"{100 * bootstrap.confidence:g}% stratified bootstrap intervals"
    caption = f"{subject}: {notes}, with {intervals}"
    methods = comparison.methods
    return Suite(methods, scores, raw, ranges, is_normalised, scoring, bootstrap, caption)


def _normalise_values(values: NDArray[Any], low: float, high: float) -> Any:
    return (values - low) / (high - low)


def _find_value_ranges(comparison: Comparison, key: str, tasks: list[str]) -> dict[str, Range]:
    """Return each task's range of values over all methods, runs and steps, as in marl-eval."""
    ranges = {}
    groups = comparison.get_curves(key)
    for task in tasks:
        values = np.concatenate([c.values for g in groups if g.task == task for c in groups[g]])
        values = values[np.isfinite(values)]
        if len(values) and values.min() < values.max():
            ranges[task] = values.min(), values.max()
        else:
            reason = f"{key!r} never changes, so the task is left out of the aggregates"
            comparison.flags.add(task or "the task", reason)
    return ranges


def _find_reference_ranges(
    comparison: Comparison, tasks: list[str], normalise: Normalise
) -> dict[str, Range]:
    known = read_references(normalise)
    known.update({comparison.selection.get_label(task): pair for task, pair in known.items()})
    check_names_exist(tasks, known, "there are no reference scores for {!r}")
    return {task: known[task] for task in tasks}
