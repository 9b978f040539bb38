"""A run's score, and the step at which each group is scored."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, Union

import numpy as np

from safelog.array_type import NDArray
from safelog.results.analysis.comparison import MIN_COVERAGE, Comparison, Curve
from safelog.results.analysis.flags import Flags
from safelog.results.grouping.experiments import group_by
from safelog.results.grouping.groups import Group
from safelog.results.grouping.selection import check_window
from safelog.validation.scalars import to_step

At = Union[int, Literal["last"], None]
_EARLIER_STEP = "scored at an earlier step than others on its task"


class Scores(NamedTuple):
    """A group's scores at about `step`, with one value for each run that could be scored."""

    step: int
    values: NDArray[np.float64]
    curves: list[Curve]


@dataclass(frozen=True)
class Scoring:
    """How a run's curve becomes one number. `scores` explains the options."""

    at: At = None
    window: float = 0.05
    best: bool = False
    lower_is_better: bool = False

    def __post_init__(self) -> None:
        check_window(self.window)

    def describe_score(self) -> str:
        if self.best:
            return "lowest value" if self.lower_is_better else "highest value"
        if self.window:
            return f"mean over the last {100 * self.window:g}% of steps"
        return "last value" if self.at == "last" else "value at the step"

    def score_groups(self, comparison: Comparison, key: str) -> dict[Group, Scores]:
        groups = comparison.get_curves(key)
        flags = comparison.flags
        if self.at == "last":
            return {group: self._score_ends(curves) for group, curves in groups.items()}
        if self.at is None:
            steps = _choose_steps(groups, self.window > 0, key, flags)
        else:
            steps = dict.fromkeys(groups, to_step(self.at))
        return {group: self._score_group(groups[group], steps[group], flags) for group in groups}

    def score_curve(self, curve: Curve, step: int, is_final: bool) -> float | None:
        """Return the run's score up to `step`, or None if it has no points around that step.

        Seeds rarely end at the same step, so a final score uses a run's last step if it is close.
        """
        steps = curve.steps
        first, last = int(steps[0]), int(steps[-1])
        is_nearest = np.abs(steps[-2:] - float(step)).argmin() == len(steps[-2:]) - 1
        if is_final and is_nearest and last - step <= self.window * (step - min(0, first)):
            step = last
        if not first <= step <= last:
            return None
        width = max(1, math.ceil(round(self.window * (step - first), 6)))
        start, end = steps.searchsorted([max(step - width, first - 1), step], "right")
        if self.best:
            return float((np.min if self.lower_is_better else np.max)(curve.values[:end]))
        with np.errstate(all="ignore"):
            values = curve.values[start:end]
            return float(values.mean() if len(values) else np.interp(step, steps, curve.values))

    def _score_ends(self, curves: list[Curve]) -> Scores:
        ends = [int(curve.steps[-1]) for curve in curves]
        values = [self.score_curve(curve, end, is_final=True) for curve, end in zip(curves, ends)]
        return Scores(min(ends), np.array(values, np.float64), curves)

    def _score_group(self, curves: list[Curve], step: int, flags: Flags) -> Scores:
        values = []
        scored = []
        for curve in curves:
            curve_step = step
            if self.at is None and curve.is_short:
                continue
            if self.at is None and curve.steps[0] > step:
                flags.add(curve.run, "no step in common, so scored at its own last step")
                curve_step = int(curve.steps[-1])
            if (value := self.score_curve(curve, curve_step, self.at is None)) is not None:
                values.append(value)
                scored.append(curve)
            elif not curve.is_short:
                flags.add(curve.run, f"no points around step {step}, so left out")
        return Scores(step, np.array(values, np.float64), scored)


def _choose_steps(
    groups: dict[Group, list[Curve]], is_shared: bool, key: str, flags: Flags
) -> dict[Group, int]:
    """Return the last step that all of a group's runs reach, ignoring the short ones.

    With `is_shared`, groups on one task that end at about the same step all use the earliest one.
    """
    steps = {
        group: min(int(curve.steps[-1]) for curve in curves if not curve.is_short)
        for group, curves in groups.items()
    }
    for task_groups in group_by(groups, lambda group: group.task):
        longest = max(map(steps.__getitem__, task_groups))
        for group in task_groups:
            if steps[group] < MIN_COVERAGE * longest:
                for curve in groups[group]:
                    flags.add(curve.run, _EARLIER_STEP, key=key)
        while task_groups and is_shared:
            longest = max(map(steps.__getitem__, task_groups))
            similar = [
                g for g in task_groups if longest - steps[g] <= (1 - MIN_COVERAGE) * abs(longest)
            ]
            steps.update(dict.fromkeys(similar, min(map(steps.__getitem__, similar))))
            task_groups = [group for group in task_groups if group not in similar]
    return steps
