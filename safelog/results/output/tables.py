"""The table of final scores."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Iterable, Sequence

from safelog.errors import InputError
from safelog.formats.csv import format_line
from safelog.results.analysis.comparison import Comparison, load_comparison
from safelog.results.analysis.scoring import At, Scores, Scoring
from safelog.results.analysis.statistics import Estimator, check_choice
from safelog.results.grouping.selection import SelectionOptions, parse_selection
from safelog.results.loading.discovery import Paths
from safelog.results.output.summaries import estimate_scores, format_caption, make_score_frame
from safelog.results.output.table_formats import (
    BEST,
    NOT_WORSE,
    TABLE_FORMATS,
    Number,
    Rounding,
    Table,
)

if TYPE_CHECKING:
    from pandas import DataFrame
    from typing_extensions import Unpack


def table(
    path: Paths,
    keys: str | Iterable[str],
    *,
    format: str = "text",
    long: bool = False,
    digits: int = 3,
    caption: bool = True,
    at: At = None,
    window: float = 0.05,
    best: bool = False,
    lower_is_better: bool = False,
    statistic: str = "mean",
    confidence: float = 0.95,
    **options: Unpack[SelectionOptions],
) -> str:
    """Tabulate final scores, with a row for each task and a column for each method.

    The best of a row is marked, and so are those that are not significantly worse.

    Args:
        path: A file, a run, a directory of runs, or a list of those.
        keys: One key or several.
        format: "text", "markdown", "latex" (with booktabs) or "csv".
        long: Whether to give a row for each key and group instead. A CSV always has that form.
        digits: The significant digits of the smallest row's scores.
        caption: Whether a note below the table says what it shows.
        at, window, best, lower_is_better: How a run is scored, as in `scores`.
        statistic, confidence: How the runs' scores are summarised, as in `curves`.
        options: The keywords by, task, where, labels, smooth, keep_flagged and step_key, which
            select and group the runs, as in `curves`.

    Returns:
        The table's text, with a note on what it shows.

    Example:
        >>> print(table("runs", "eval/return", format="latex", labels={"ppo": "PPO (ours)"}))
    """
    check_format(format, digits)
    scoring = Scoring(at, window, best, lower_is_better)
    estimator = Estimator(statistic, confidence)
    comparison = load_comparison(path, keys, parse_selection("table", options))
    if format == "csv":
        frame = make_score_frame(comparison, scoring, estimator)
        return to_csv(frame, notes=("statistic", "confidence", "window"))
    if long:
        frame = make_score_frame(comparison, scoring, estimator)
        return _make_long_table(frame, estimator, digits).render_text(format, caption)
    wide = make_wide_table(comparison, comparison.keys, scoring, estimator, digits)
    comparison.flags.emit_warnings()
    return wide.render_text(format, caption)


def check_format(format: str, digits: int) -> None:
    check_choice("format", format, TABLE_FORMATS)
    if not 1 <= digits <= 17:
        raise InputError(f"expected 1 to 17 digits, got {digits}")


def to_csv(frame: DataFrame, notes: Sequence[str]) -> str:
    """Return a frame's rows, each with these entries of its `attrs`."""
    rows = zip(*(frame[name].tolist() for name in frame.columns))
    lines = [[*frame.columns, *notes], *([*row, *map(frame.attrs.get, notes)] for row in rows)]
    return "".join(format_line(line) + "\n" for line in lines)


def make_wide_table(
    comparison: Comparison,
    keys: Sequence[str],
    scoring: Scoring,
    estimator: Estimator,
    digits: int = 3,
    has_marks: bool = True,
) -> Table:
    by_row: dict[tuple[str, str], dict[str, Scores]] = {}
    for key in keys:
        scored = scoring.score_groups(comparison, key)
        for task in comparison.tasks:
            if row := {g.method: s for g, s in scored.items() if g.task == task and len(s.values)}:
                by_row[key, task] = row
    if not by_row:
        comparison.flags.emit_warnings()
        raise InputError(f"no run has points around step {scoring.at}")
    estimates = {
        p: {m: estimate_scores(s, estimator) for m, s in r.items()} for p, r in by_row.items()
    }
    counts = {len(scores.values) for row in by_row.values() for scores in row.values()}
    has_marks &= any(len(row) > 1 for row in by_row.values())
    has_tasks = any(task for _, task in by_row)
    has_keys = len(keys) > 1 or not has_tasks
    scales: dict[str, list[float]] = {}
    for (key, _), by_method in estimates.items():
        scales.setdefault(key, []).append(max(abs(centre) for centre, *_ in by_method.values()))
    roundings = {key: Rounding(sizes, digits) for key, sizes in scales.items()}
    header = []
    if has_keys:
        header.append("key")
    if has_tasks:
        header.append("task")
    rows: list[list[str | Number]] = []
    for (key, task), row in by_row.items():
        marks = _choose_marks(row, estimates[key, task], scoring, estimator) if has_marks else {}
        cells = dict.fromkeys(comparison.methods, Number("-"))
        for method, scores in row.items():
            text = _format_score(estimates[key, task][method], roundings[key], estimator)
            if len(counts) > 1:
                text += f" (n={len(scores.values)})"
            cells[method] = Number(text, marks.get(method, ""))
        steps = sorted({scores.step for scores in row.values()})
        span = " to ".join(dict.fromkeys(f"{step:,}" for step in (steps[0], steps[-1])))
        names = {"key": key, "task": task or "-"}
        rows.append([*(names[name] for name in header), *cells.values(), Number(span)])
    header += comparison.methods

    caption = format_caption(comparison, scoring, estimator)
    if not has_keys:
        caption = f"{keys[0]}. {caption}"
    if len(counts) == 1:
        caption += f"; n = {min(counts)}"
    if len(rows) > 1 and len({row[-1] for row in rows}) == 1:
        caption += f"; step {span}"
        rows = [row[:-1] for row in rows]
    else:
        header.append("step")
    caption += ". Lower is better." if scoring.lower_is_better else "."
    test = estimator.test_name
    if min(counts) < 2:
        test += "; a single run is not tested"
    return Table(header, rows, caption, test if has_marks else "")


def _choose_marks(
    row: dict[str, Scores],
    estimates: dict[str, list[float]],
    scoring: Scoring,
    estimator: Estimator,
) -> dict[str, str]:
    centres = {
        method: estimate[0] for method, estimate in estimates.items() if math.isfinite(estimate[0])
    }
    if len(row) < 2 or not centres:
        return {}
    best_method = (min if scoring.lower_is_better else max)(centres, key=centres.__getitem__)
    marks = {}
    for method, centre in centres.items():
        pair = row[best_method].values, row[method].values
        if math.isclose(centre, centres[best_method], rel_tol=1e-12):
            marks[method] = BEST
        elif min(map(len, pair)) > 1 and not estimator.are_different(*pair):
            marks[method] = NOT_WORSE
    return marks


def _format_score(estimate: list[float], rounding: Rounding, estimator: Estimator) -> str:
    centre, low, high = estimate
    if estimator.statistic == "mean" and not math.isnan(low):
        return f"{rounding.format_number(centre)} ± {rounding.format_number(high - centre)}"
    return rounding.format_estimate(centre, low, high)


def _make_long_table(frame: DataFrame, estimator: Estimator, digits: int) -> Table:
    header = ["key", "group", estimator.name, f"{100 * estimator.confidence:g}% CI", "n", "step"]
    roundings = {key: Rounding(group["value"], digits) for key, group in frame.groupby("key")}
    rows = []
    for key, group, step, value, low, high, count, *_ in frame.itertuples(index=False):
        centre = roundings[key].format_number(value) if count else "-"
        interval = roundings[key].format_interval(low, high) or "-"
        rows.append([key, group, *map(Number, (centre, interval, str(count), f"{step:,}"))])
    return Table(header, rows, frame.attrs["caption"] + ".")
