"""A group's curve: its runs aligned by step, and never extrapolated."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from safelog.array_type import NDArray
from safelog.results.analysis.comparison import MIN_COVERAGE, Comparison, Curve
from safelog.results.analysis.statistics import Estimator

MAX_STEPS = 1000


class GroupCurve(NamedTuple):
    """The runs of a group at common steps.

    Attributes:
        samples: A row for each run, with NaN at the steps that it doesn't reach.
        summary: The rows centre, low and high.
        counts: How many runs reach each step.
        is_binned: Whether each value is the mean of a bin.
    """

    steps: NDArray[Any]
    samples: NDArray[Any]
    summary: NDArray[Any]
    counts: NDArray[Any]
    is_binned: bool

    def trim_sparse_ends(self) -> GroupCurve:
        """Drop the ends that only some seeds reach, since the band gets very wide there."""
        margin = (1 - MIN_COVERAGE) * (self.steps[-1] - self.steps[0])
        ends = self.steps <= self.steps[0] + margin, self.steps >= self.steps[-1] - margin
        is_sparse = [end & (self.counts < self.counts[end].max()) for end in ends]
        return self.select_steps(~np.any(is_sparse, axis=0))

    def select_steps(self, indices: NDArray[Any]) -> GroupCurve:
        steps, samples, summary, counts = (array[..., indices] for array in self[:4])
        return GroupCurve(steps, samples, summary, counts, self.is_binned)


def align_curves(members: list[Curve], estimator: Estimator) -> GroupCurve:
    steps, samples, is_binned = _interpolate_curves(members)
    is_covered = np.array([(c.steps[0] <= steps) & (steps <= c.steps[-1]) for c in members])
    summary = np.full((3, len(steps)), np.nan)
    bounds = [0, *np.flatnonzero(np.diff(is_covered).any(axis=0)) + 1, len(steps)]
    for span in map(slice, bounds, bounds[1:]):
        summary[:, span] = estimator.summarise_samples(samples[is_covered[:, span.start], span])
    samples[~is_covered] = np.nan
    return GroupCurve(steps, samples, summary, is_covered.sum(axis=0), is_binned)


def list_notes(comparison: Comparison, is_binned: bool = False) -> list[str]:
    smooth = comparison.selection.smooth
    window = comparison.selection.window
    notes = {
        f"smoothed over {smooth} points": smooth > 1,
        f"smoothed over {100 * window:g}% of steps": window > 0,
        "averaged in bins": is_binned,
    }
    return [note for note, applies in notes.items() if applies]


def find_range(curves: list[GroupCurve], is_log: bool = False) -> tuple[float, float] | None:
    """Return axis limits that fit the centres and bands, clipped to the range of the runs."""
    with np.errstate(all="ignore"):
        scale = np.log if is_log else np.asarray
        values = scale(np.concatenate([curve.samples.ravel() for curve in curves]))
        shown = scale(np.concatenate([curve.summary.ravel() for curve in curves]))
    values = values[np.isfinite(values)]
    shown = shown[np.isfinite(shown)]
    if not (len(shown) and len(values)):
        return None
    low = max(values.min(), shown.min())
    high = min(values.max(), shown.max())
    ends = np.array([low, high]) + 0.05 * (high - low) * np.array([-1, 1])
    return tuple((np.exp(ends) if is_log else ends).tolist()) if low < high else None


def _interpolate_curves(members: list[Curve]) -> tuple[NDArray[Any], NDArray[Any], bool]:
    """Return the group's steps, each run's values at them, and whether those are means of bins."""
    steps = np.unique(np.concatenate([_downsample_steps(curve.steps) for curve in members]))
    is_dense = max(len(steps), *(len(curve.steps) for curve in members)) > MAX_STEPS
    centres = _downsample_steps(steps)
    steps = np.union1d(centres, [curve.steps[end] for curve in members for end in (0, -1)])
    samples = []
    for curve in members:
        curve_steps = curve.steps
        values = curve.values
        if is_dense:
            bins = (centres[:-1] / 2 + centres[1:] / 2).searchsorted(curve_steps)
            sizes = np.bincount(bins)
            is_filled = sizes > 0
            curve_steps = np.bincount(bins, curve_steps)[is_filled] / sizes[is_filled]
            values = np.bincount(bins, values)[is_filled] / sizes[is_filled]
        samples.append(np.interp(steps, curve_steps, values))
    return steps, np.array(samples), is_dense


def _downsample_steps(steps: NDArray[Any]) -> NDArray[Any]:
    if len(steps) <= MAX_STEPS:
        return steps
    sample: NDArray[Any] = steps[np.linspace(0, len(steps) - 1, MAX_STEPS).round().astype(int)]
    return sample
