"""A centre and a confidence interval over seeds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Sequence

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError, import_extra

STATISTICS = ("mean", "median", "iqm")
RESAMPLES = 10_000
BANDS = ("ci", "se", "std", "range", "runs", "none")


@dataclass(frozen=True)
class Estimator:
    """How the runs of a group become a centre and a band. `curves` explains the options."""

    statistic: str = "mean"
    confidence: float = 0.95
    band: str = "ci"

    def __post_init__(self) -> None:
        check_choice("statistic", self.statistic, STATISTICS)
        check_choice("band", self.band, BANDS)
        if not 0 < self.confidence < 1:
            raise InputError(
                f"expected a confidence between 0 and 1, such as 0.95, got {self.confidence}"
            )

    @property
    def name(self) -> str:
        return "IQM" if self.statistic == "iqm" else self.statistic

    def format_caption(self, subject: str = "", notes: Sequence[str] = ()) -> str:
        interval = "Student's t" if self.statistic == "mean" else "bootstrap"
        bands = {
            "ci": f"with a {100 * self.confidence:g}% confidence interval ({interval})",
            "se": "with one standard error of the mean",
            "std": "with one standard deviation",
            "range": "with the range of the runs",
            "runs": "with each run as a thin line",
        }
        start = f"{self.name[0].upper()}{self.name[1:]} over runs{subject}"
        return ", ".join(filter(None, [start, *notes, bands.get(self.band)]))

    def summarise_samples(self, samples: NDArray[Any]) -> NDArray[np.float64]:
        """Return the rows centre, low and high, for (seeds, steps) samples. One seed has no band.

        A mean gets Student's interval. A median or an IQM gets a percentile bootstrap.
        """
        count = len(samples)
        ordered = np.sort(samples, axis=0)
        band = self.band if count > 1 else "none"
        result = np.full((3, samples.shape[1]), math.nan)
        with np.errstate(all="ignore"):
            result[0] = compute_trimmed_mean(ordered, self.statistic, axis=0)
            if band == "range":
                result[1:] = ordered[0], ordered[-1]
            elif band == "ci" and self.statistic != "mean":
                resampled = _make_resample_weights(count, self.statistic) @ ordered
                result[1:] = compute_percentile_interval(resampled, self.confidence)
            elif band in ("ci", "se", "std"):
                margin = samples.std(axis=0, ddof=1)
                if band == "ci":
                    margin = margin * _compute_t_quantile(count - 1, self.confidence)
                if band != "std":
                    margin = margin / math.sqrt(count)
                result[1:] = result[0] - margin, result[0] + margin
        result[:, np.isnan(samples).any(axis=0)] = math.nan  # Trimming must not hide a divergence.
        return result

    @property
    def test_name(self) -> str:
        return f"two-sided Welch's t-test at p < {1 - self.confidence:.3g}"

    def are_different(self, first: NDArray[Any], second: NDArray[Any]) -> bool:
        """Whether two groups' scores, two or more each, differ significantly."""
        # This is computed here because importing scipy.stats takes longer than making the table.
        variances = np.array([scores.var(ddof=1) / len(scores) for scores in (first, second)])
        difference = abs(first.mean() - second.mean())
        variance = variances.sum()
        if not variance:
            return bool(difference)
        weights = (variances / variance) ** 2 / [len(first) - 1, len(second) - 1]
        quantile = _compute_t_quantile(1 / weights.sum(), self.confidence)
        return bool(difference > quantile * math.sqrt(variance))


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"expected one of {', '.join(choices)} as the {name}, got {value!r}")


def _compute_t_quantile(dof: float, confidence: float) -> float:
    return float(import_extra("scipy.special", "results").stdtrit(dof, (1 + confidence) / 2))


def compute_trimmed_mean(ordered: NDArray[Any], statistic: str, axis: int = -1) -> Any:
    """Return the mean, IQM or median of values that are sorted along `axis`."""
    return _trim_ends(ordered, statistic, axis).mean(axis=axis)


def compute_percentile_interval(resampled: NDArray[Any], confidence: float) -> Any:
    return np.quantile(resampled, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)


def count_indices(indices: NDArray[Any], size: int) -> NDArray[Any]:
    """Return how often each index below `size` occurs in each row."""
    offsets = size * np.arange(len(indices))[:, None]
    return np.bincount((indices + offsets).ravel(), minlength=len(indices) * size).reshape(-1, size)


def _trim_ends(ordered: NDArray[Any], statistic: str, axis: int = -1) -> NDArray[Any]:
    count = ordered.shape[axis]
    trim_count = {"mean": 0, "iqm": count // 4, "median": (count - 1) // 2}[statistic]
    return ordered.swapaxes(0, axis)[trim_count : count - trim_count].swapaxes(0, axis)


def _make_resample_weights(count: int, statistic: str) -> NDArray[np.float64]:
    """Return, for each resample, the weight of each rank in its trimmed mean.

    The seeds are sorted at each step, so sorting the drawn indices also sorts a resample's values.
    One matrix of weights therefore works for every step.
    """
    draws = np.sort(np.random.default_rng(0).integers(count, size=(RESAMPLES, count)), axis=1)
    kept = _trim_ends(draws, statistic)
    weights: NDArray[np.float64] = count_indices(kept, count) / kept.shape[1]
    return weights
