"""Learning curves: a panel for each task, and a colour for each method."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Iterable, Mapping, Optional, Sequence

import numpy as np

from safelog.errors import InputError, warn
from safelog.results.analysis.alignment import GroupCurve, align_curves, find_range, list_notes
from safelog.results.analysis.comparison import Comparison, load_comparison
from safelog.results.analysis.statistics import Estimator
from safelog.results.grouping.selection import SelectionOptions, parse_selection
from safelog.results.loading.discovery import Paths
from safelog.results.output.figures.canvas import Canvas, draw_curve, format_step_axis
from safelog.system.files import StrPath
from safelog.system.terminal import to_printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from typing_extensions import Unpack

Limits = Optional[Sequence[Optional[float]]]


def plot(
    path: Paths,
    keys: str | Iterable[str],
    file: StrPath | None = None,
    *,
    title: str | None = None,
    xlabel: str = "step",
    ylabel: str | None = None,
    xlim: Limits = None,
    ylim: Limits = None,
    logx: bool = False,
    logy: bool = False,
    size: Sequence[float] | None = None,
    columns: int | None = None,
    caption: bool = True,
    colours: Mapping[str, str] | None = None,
    statistic: str = "mean",
    confidence: float = 0.95,
    band: str = "ci",
    window: float = 0,
    **options: Unpack[SelectionOptions],
) -> Figure:
    """Draw each method's curve over its seeds, in a panel for each key and task.

    Args:
        path: A file, a run, a directory of runs, or a list of those.
        keys: One key or several.
        file: A .png, .pdf or .svg file to save the figure as.
        title, xlabel, ylabel: The texts. By default the y-axis has the key's name.
        xlim, ylim: The low and high ends of the axes. Either may be None.
        logx, logy: Whether the axes are logarithmic.
        size: The figure's width and height in inches.
        columns: How many panels a row has.
        caption: Whether a line above the legend says what the curves and bands are.
        colours: The colours of some methods, by their labels.
        statistic, confidence, band, window: As in `curves`. The band "runs" draws each run.
        options: The keywords by, task, where, labels, smooth, keep_flagged and step_key, which
            select and group the runs, as in `curves`.

    Returns:
        The matplotlib figure.

    Example:
        >>> plot("runs", "eval/return", "curves.pdf", band="se", size=(6.75, 2.5))
    """
    selection = parse_selection("plot", options, window)
    canvas = Canvas(file, size, title, caption, colours)
    estimator = Estimator(statistic, confidence, band)
    _check_limits("xlim", xlim, logx)
    _check_limits("ylim", ylim, logy)
    if columns is not None and columns < 1:
        raise InputError(f"expected 1 or more columns, got {columns}")
    comparison = load_comparison(path, keys, selection)
    comparison.flags.emit_warnings()
    panels = {
        (key, task): curves
        for key in comparison.keys
        for task, curves in list_panels(comparison, key, estimator).items()
    }
    columns = min(len(panels), columns or _choose_columns(len(panels), len(comparison.tasks)))
    styles = canvas.choose_styles(comparison.methods)
    panel_size = (3.4, 2.5) if columns < 4 else (2.6, 2.0)
    if len(panels) == 1:
        panel_size = (4.8, 3.0)
    with canvas.create_panels(len(panels), columns, panel_size) as grid:
        ylabels = [ylabel or key for key, _ in panels]
        for index, (axes, ((_, task), curves)) in enumerate(zip(grid, panels.items())):
            axes.set(xscale="log" if logx else "linear", yscale="log" if logy else "linear")
            _draw_panel(axes, curves, styles, band == "runs", xlim, ylim)
            if logy and not any((curve.summary[0] > 0).any() for curve in curves.values()):
                warn(to_printable(f"{task or 'the key'} has no positive values for a log axis"))
            axes.set_title(canvas.wrap_text(task, 0.9 / columns))
            if index + columns >= len(grid):
                axes.set_xlabel(canvas.wrap_text(xlabel, 1 / columns))
            if index % columns == 0 or ylabels[index] != ylabels[index - 1]:
                axes.set_ylabel(canvas.wrap_text(ylabels[index], 0.8 / columns))
        all_curves = [entry for curves in panels.values() for entry in curves.items()]
        names, suffix = _name_methods(all_curves)
        notes = list_notes(comparison, any(curve.is_binned for _, curve in all_curves))
        text = estimator.format_caption(notes=notes) + suffix
        canvas.add_legend({names[method]: style for method, style in styles.items()}, text)
    return canvas.figure


def list_panels(
    comparison: Comparison, key: str, estimator: Estimator
) -> dict[str, dict[str, GroupCurve]]:
    """Return the curve of each task and method, as it is drawn."""
    panels: dict[str, dict[str, GroupCurve]] = {task: {} for task in comparison.tasks}
    for group, members in comparison.get_curves(key).items():
        panels[group.task][group.method] = align_curves(members, estimator).trim_sparse_ends()
    return {task: curves for task, curves in panels.items() if curves}


def _check_limits(name: str, limits: Limits, is_log: bool) -> None:
    given = [limit for limit in limits or () if limit is not None]
    if limits is not None and not (len(limits) == 2 and all(map(math.isfinite, given))):
        raise InputError(f"expected a low and a high end as {name}, got {limits}")
    if is_log and min(given, default=1) <= 0:
        raise InputError(f"expected ends above 0 as {name} of a logarithmic axis, got {limits}")


def _choose_columns(panels: int, tasks: int) -> int:
    """Return the number of columns. Each key gets its own row if its tasks fit in one."""
    if 1 < tasks <= 5 and panels % tasks == 0:
        return tasks
    return math.ceil(panels / math.ceil(panels / (3 if panels < 7 else 5 if panels < 30 else 7)))


def _draw_panel(
    axes: Any,
    curves: dict[str, GroupCurve],
    styles: dict[str, dict[str, Any]],
    shows_runs: bool,
    xlim: Limits,
    ylim: Limits,
) -> None:
    for method, curve in curves.items():
        if shows_runs:
            axes.plot(curve.steps, curve.samples.T, linewidth=0.6, alpha=0.45, **styles[method])
        draw_curve(axes, curve.steps, curve.summary, styles[method])
    format_step_axis(axes)
    if xlim:
        axes.set_xlim(*xlim)
    start, end = sorted(axes.get_xlim())
    visible = [
        curve.select_steps((start <= curve.steps) & (curve.steps <= end))
        for curve in curves.values()
    ]
    if shows_runs:
        visible = [curve._replace(summary=curve.samples) for curve in visible]
    # The band of a few seeds can be far wider than their values.
    if extent := find_range(visible, is_log=axes.get_yscale() == "log"):
        axes.set_ylim(*extent)
    if ylim:
        axes.set_ylim(*ylim)


def _name_methods(curves: list[tuple[str, GroupCurve]]) -> tuple[dict[str, str], str]:
    """Return the legend's names and a caption suffix.

    The number of runs goes in the caption if it is the same everywhere, and otherwise in the names.
    """
    counts: dict[str, set[int]] = {}
    for method, curve in curves:
        counts.setdefault(method, set()).update(np.unique(curve.counts).tolist())
    if len(shared := set().union(*counts.values())) == 1:
        return {method: method for method in counts}, f"; n = {min(shared)}"
    signs = {method: "=" if len(sizes) == 1 else "≤" for method, sizes in counts.items()}
    return {m: f"{m} (n {signs[m]} {max(sizes)})" for m, sizes in counts.items()}, ""
