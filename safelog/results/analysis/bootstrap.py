"""The statistics of normalised scores, with intervals from a stratified bootstrap.

A method's scores are a list with an array for each task, which has a number for each run.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Iterator, List

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError
from safelog.results.analysis.statistics import (
    Estimator,
    compute_percentile_interval,
    compute_trimmed_mean,
    count_indices,
)

AGGREGATES = ("iqm", "mean", "median", "optimality_gap")
MAX_RESAMPLES = 1_000_000
_SCORES_PER_BATCH = 200_000
"""The batch size, chosen so that a batch fits in the CPU cache."""

TaskScores = List[NDArray[np.float64]]


@dataclass(frozen=True)
class Bootstrap:
    """Resamples the runs within each task. Each result has the rows value, low and high."""

    confidence: float = 0.95
    resamples: int = 50_000
    seed: int = 0

    def __post_init__(self) -> None:
        Estimator(confidence=self.confidence)
        if not (1 <= self.resamples <= MAX_RESAMPLES and self.seed >= 0):
            raise InputError(
                f"expected 1 to {MAX_RESAMPLES:,} resamples and a seed of 0 or more, "
                f"got {self.resamples} and {self.seed}"
            )

    def compute_statistics(self, scores: TaskScores) -> NDArray[np.float64]:
        """Return a column for each of AGGREGATES."""
        pooled = np.concatenate(scores)
        sizes = np.array(list(map(len, scores)))
        starts = np.cumsum(sizes) - sizes

        def compute_resampled(indices: NDArray[Any]) -> Any:
            drawn = pooled[indices]
            means = np.add.reduceat(drawn, starts, axis=1) / sizes
            gaps = 1 - np.minimum(drawn, 1).mean(axis=1)
            medians = compute_trimmed_mean(np.sort(means), "median")
            return np.stack([_compute_iqm(drawn), means.mean(axis=1), medians, gaps], axis=1)

        return self._estimate_interval(compute_resampled, scores)

    def compute_iqm_curve(self, scores: TaskScores) -> NDArray[np.float64]:
        """Return a column for each step, given scores of the shape (runs, steps)."""
        pooled = np.concatenate(scores).T
        return self._estimate_interval(lambda indices: _compute_iqm(pooled[:, indices]).T, scores)

    def compute_profile(self, scores: TaskScores, thresholds: NDArray[Any]) -> NDArray[np.float64]:
        """Return for each threshold the fraction of the scores that are above it."""
        is_above = (np.concatenate(scores)[:, None] > thresholds).astype(np.float64)
        return self._estimate_interval(
            lambda indices: _count_draws(indices) @ is_above / len(is_above), scores
        )

    def compute_improvement(self, scores: TaskScores, others: TaskScores) -> NDArray[np.float64]:
        """Return the probability that a run beats one of the other method's, on a random task."""
        spans, other_spans = (_list_spans(each) for each in (scores, others))
        wins = [(np.sign(first[:, None] - second) + 1) / 2 for first, second in zip(scores, others)]
        offset = spans[-1].stop

        def compute_resampled(indices: NDArray[Any]) -> Any:
            counts = _count_draws(indices)
            fractions = [
                ((counts[:, span] @ won) * counts[:, offset:][:, other_span]).sum(axis=1) / won.size
                for span, other_span, won in zip(spans, other_spans, wins)
            ]
            return np.mean(fractions, axis=0)[:, None]

        return self._estimate_interval(compute_resampled, [*scores, *others])

    def _estimate_interval(
        self, compute_resampled: Callable[[NDArray[Any]], Any], scores: TaskScores
    ) -> NDArray[Any]:
        """Return a statistic with its bootstrap interval.

        `compute_resampled` takes one row of indices into the pooled scores for each resample, and
        returns one row of statistics for each.
        """
        with np.errstate(invalid="ignore"):
            (value,) = compute_resampled(np.arange(sum(map(len, scores)))[None])
            result = np.full((3, len(value)), np.nan)
            if not np.isnan(np.concatenate(scores)).any():  # Trimming must not hide a divergence.
                result[0] = value
                if max(map(len, scores)) > 1:
                    batches = map(compute_resampled, self._draw_resamples(scores))
                    resampled = np.concatenate(list(batches))
                    result[1:] = compute_percentile_interval(resampled, self.confidence)
        return result

    def _draw_resamples(self, scores: TaskScores) -> Iterator[NDArray[Any]]:
        sizes = np.array(list(map(len, scores)))
        starts = (np.cumsum(sizes) - sizes).repeat(sizes)
        choices = sizes.repeat(sizes)
        generator = np.random.default_rng(self.seed)
        batch = max(1, _SCORES_PER_BATCH // len(starts))
        for offset in range(0, self.resamples, batch):
            fractions = generator.random((min(batch, self.resamples - offset), len(starts)))
            yield (fractions * choices).astype(np.intp) + starts


def _compute_iqm(scores: NDArray[Any]) -> Any:
    return compute_trimmed_mean(np.sort(scores), "iqm")


def _count_draws(indices: NDArray[Any]) -> NDArray[np.float64]:
    return count_indices(indices, indices.shape[1]).astype(np.float64)


def _list_spans(scores: TaskScores) -> list[slice]:
    ends = np.cumsum(list(map(len, scores))).tolist()
    return list(map(slice, [0, *ends], ends))
