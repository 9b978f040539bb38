"""`aggregate`: summary statistics for each method, across all tasks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Mapping, Sequence

from safelog.errors import InputError
from safelog.results.analysis.bootstrap import Bootstrap
from safelog.results.analysis.comparison import load_comparison
from safelog.results.analysis.references import Normalise
from safelog.results.analysis.scoring import At, Scoring
from safelog.results.analysis.statistics import check_choice
from safelog.results.analysis.suite import build_suite
from safelog.results.grouping.selection import SelectionOptions, parse_selection
from safelog.results.loading.discovery import Paths
from safelog.results.output.aggregate_tables import make_aggregate_frame
from safelog.results.output.figures.aggregates import FIGURES
from safelog.results.output.figures.canvas import Canvas
from safelog.system.files import StrPath

if TYPE_CHECKING:
    from pandas import DataFrame
    from typing_extensions import Unpack


def aggregate(
    path: Paths,
    key: str,
    *,
    normalise: Normalise = "minmax",
    file: StrPath | None = None,
    figure: str = "intervals",
    size: Sequence[float] | None = None,
    title: str | None = None,
    caption: bool = True,
    colours: Mapping[str, str] | None = None,
    confidence: float = 0.95,
    resamples: int = 50_000,
    seed: int = 0,
    at: At = None,
    window: float = 0.05,
    best: bool = False,
    lower_is_better: bool = False,
    **options: Unpack[SelectionOptions],
) -> DataFrame:
    """Compute each method's IQM, mean, median and optimality gap across tasks.

    The intervals come from resampling the runs within each task. A method that lacks a task is
    flagged, and its values are NaN.

    Args:
        path: A file, a run, a directory of runs, or a list of those.
        key: The score's key.
        normalise: "minmax" maps each task's lowest and highest value to 0 and 1. A mapping from
            task to (low, high), or a file of those, gives reference scores. None keeps the scores.
        file: A .png, .pdf or .svg file to draw a figure in.
        figure: "intervals", "profile" for performance profiles, "efficiency" for the IQM over
            steps, or "improvement" for the probabilities of improvement.
        size, title, caption, colours: As for `plot`.
        confidence, resamples, seed: The bootstrap's confidence level, number of resamples and
            random seed.
        at, window, best, lower_is_better: How a run is scored, as in `scores`.
        options: The keywords by, task, where, labels, smooth, keep_flagged and step_key, which
            select and group the runs, as in `curves`.

    Returns:
        The columns method, statistic, value, low and high. `frame.attrs["improvement"][x][y]` has
        the probability that a run of method x beats one of y, with its low and high.

    Example:
        >>> aggregate("runs", "eval/return", file="profile.pdf", figure="profile")
    """
    selection = parse_selection("aggregate", options)
    if not isinstance(key, str):
        raise InputError(f"expected one key, got {key!r}")
    check_choice("figure", figure, list(FIGURES))
    canvas = None if file is None else Canvas(file, size, title, caption, colours)
    scoring = Scoring(at, window, best, lower_is_better)
    bootstrap = Bootstrap(confidence, resamples, seed)
    comparison = load_comparison(path, key, selection)
    suite = build_suite(comparison, comparison.keys[0], scoring, normalise, bootstrap)
    frame = make_aggregate_frame(suite)
    frame.attrs.update(flags=comparison.flags.emit_warnings(), confidence=confidence)
    if canvas:
        if not suite.scores:
            raise InputError("no method has a score on every task, so there is nothing to draw")
        FIGURES[figure](canvas, suite)
    return frame
