"""Each group's curve and final score, as DataFrames."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Iterable

import numpy as np

from safelog.results.analysis.alignment import align_curves, list_notes
from safelog.results.analysis.comparison import Comparison, load_comparison
from safelog.results.analysis.scoring import At, Scores, Scoring
from safelog.results.analysis.statistics import Estimator
from safelog.results.grouping.selection import SelectionOptions, parse_selection
from safelog.results.loading.discovery import Paths
from safelog.results.output.frames import make_data_frame

if TYPE_CHECKING:
    from pandas import DataFrame
    from typing_extensions import Unpack

_COLUMNS = ["key", "group", "step", "value", "low", "high", "n", "method", "task"]


def curves(
    path: Paths,
    keys: str | Iterable[str],
    *,
    statistic: str = "mean",
    confidence: float = 0.95,
    band: str = "ci",
    window: float = 0,
    **options: Unpack[SelectionOptions],
) -> DataFrame:
    """Summarise the seeds of each group at each step.

    Each run is interpolated between its own points. A group with over 1,000 steps is first
    averaged into that many bins. Suspect runs are warned of.

    Args:
        path: A file, a run, a directory of runs, or a list of those.
        keys: One key or several.
        statistic: "mean", "median" or "iqm".
        confidence: The confidence level of the interval.
        band: What `low` and `high` are: "ci" for the confidence interval, "se" for a standard
            error, "std" for a standard deviation, "range" for the extreme runs, or "none".
        window: Each point of a run becomes its mean over this fraction of its steps, up to itself.
        options: The following keywords, which select and group the runs.
        by: Config entries to group by, or "folder" or "run". By default, all but the seed.
        task: The config entries that name the task, if they are not the default ones.
        where: Keeps only the runs with these values, as in `{"lr": [0.1, 0.01], "task": "Ant*"}`.
            A name is a config entry, "method", "task", "seed", "run" or "folder". With `!` at its
            end, the runs that match are left out.
        labels: New names for methods, tasks and keys, in the order in which to show them.
        smooth: Each point of a run becomes the mean of this many points (default 1), up to itself.
        keep_flagged: Whether failed runs and repeated seeds count. By default they don't.
        step_key: The column that holds the step, for a table in a format that is not recognised.

    Returns:
        The columns key, group, step, value, low, high, n, method and task, where `n` counts the
        runs that reach the step. `frame.attrs["flags"]` lists the suspect runs.

    Example:
        >>> curves("runs", "eval/return", where={"method": "ppo"}, band="std")
    """
    estimator = Estimator(statistic, confidence, band)
    comparison = load_comparison(path, keys, parse_selection("curves", options, window))
    rows = []
    is_binned = False
    for (key, group), members in comparison.groups.items():
        curve = align_curves(members, estimator)
        entries = zip(curve.steps.tolist(), *curve.summary.tolist(), curve.counts.tolist())
        rows += [(key, group.label, *entry, group.method, group.task) for entry in entries]
        is_binned |= curve.is_binned
    caption = estimator.format_caption(notes=list_notes(comparison, is_binned))
    return _make_frame(rows, comparison, estimator, caption)


def scores(
    path: Paths,
    keys: str | Iterable[str],
    *,
    at: At = None,
    window: float = 0.05,
    best: bool = False,
    lower_is_better: bool = False,
    statistic: str = "mean",
    confidence: float = 0.95,
    **options: Unpack[SelectionOptions],
) -> DataFrame:
    """Summarise the final scores of each group's seeds.

    Args:
        path: A file, a run, a directory of runs, or a list of those.
        keys: One key or several.
        at: The step to score at. By default it is the last that all runs of a group reach,
            ignoring the short ones. Groups on one task share it if their budgets are about equal.
            With "last", each run is scored at its own end, the short ones too.
        window: A run's score is its mean over this fraction of its steps, up to that step. With 0,
            it is the run's value at the last step of its own group.
        best: Whether a run's score is instead its best value up to that step.
        lower_is_better: Whether the best value is the lowest.
        statistic, confidence: How the runs' scores are summarised, as in `curves`.
        options: The keywords by, task, where, labels, smooth, keep_flagged and step_key, which
            select and group the runs, as in `curves`.

    Returns:
        A row for each key and group, with the columns of `curves`.

    Example:
        >>> scores("runs", "eval/return", at=1_000_000)
    """
    scoring = Scoring(at, window, best, lower_is_better)
    estimator = Estimator(statistic, confidence)
    comparison = load_comparison(path, keys, parse_selection("scores", options))
    return make_score_frame(comparison, scoring, estimator)


def make_score_frame(comparison: Comparison, scoring: Scoring, estimator: Estimator) -> DataFrame:
    rows = []
    for key in comparison.keys:
        for (label, method, task), scored in scoring.score_groups(comparison, key).items():
            estimate = estimate_scores(scored, estimator)
            rows.append((key, label, scored.step, *estimate, len(scored.values), method, task))
    frame = _make_frame(rows, comparison, estimator, format_caption(comparison, scoring, estimator))
    frame.attrs["window"] = "best" if scoring.best else scoring.window
    return frame


def estimate_scores(scores: Scores, estimator: Estimator) -> list[float]:
    """Return the centre, low and high of a group's scores."""
    samples = scores.values[:, None] if len(scores.values) else np.full((1, 1), np.nan)
    return list(map(float, estimator.summarise_samples(samples)[:, 0]))


def format_caption(comparison: Comparison, scoring: Scoring, estimator: Estimator) -> str:
    subject = f" of each run's {scoring.describe_score()}"
    return estimator.format_caption(subject, list_notes(comparison))


def _make_frame(
    rows: list[Any], comparison: Comparison, estimator: Estimator, caption: str
) -> DataFrame:
    frame = make_data_frame(rows, columns=_COLUMNS)
    frame.attrs.update(flags=comparison.flags.emit_warnings(), caption=caption)
    frame.attrs.update(statistic=estimator.statistic, confidence=estimator.confidence)
    return frame
