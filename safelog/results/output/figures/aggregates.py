"""Figures across tasks: intervals, performance profiles and sample efficiency."""

from __future__ import annotations

from typing import Any, Callable, Sequence

from safelog.errors import InputError
from safelog.results.analysis.suite import Suite
from safelog.results.output.aggregate_tables import TITLES
from safelog.results.output.figures.canvas import Canvas, draw_curve, format_step_axis


def draw_intervals(canvas: Canvas, suite: Suite) -> None:
    statistics = {method: suite.statistics[method] for method in suite.scores}
    styles = canvas.choose_styles(suite.methods)
    with canvas.create_panels(len(TITLES), len(TITLES), (2.4, 0.7 + 0.3 * len(statistics))) as grid:
        for index, (axes, title) in enumerate(zip(grid, TITLES)):
            names = [canvas.wrap_text(method, 0.25) if index == 0 else "" for method in statistics]
            estimates = [result[:, index] for result in statistics.values()]
            _draw_bars(axes, names, estimates, [styles[method]["color"] for method in statistics])
            axes.set_title(title)
        canvas.add_legend({}, suite.caption)


def draw_improvement(canvas: Canvas, suite: Suite) -> None:
    if not (improvements := suite.improvements):
        raise InputError("the probability of improvement needs two methods that have every task")
    styles = canvas.choose_styles(suite.methods)
    with canvas.create_panels(1, 1, (5.5, 0.7 + 0.3 * len(improvements))) as (axes,):
        names = [canvas.wrap_text(f"{method} > {other}", 0.4) for method, other in improvements]
        colours = [styles[method]["color"] for method, _ in improvements]
        _draw_bars(axes, names, list(improvements.values()), colours)
        axes.axvline(0.5, color="black", linewidth=0.8, linestyle=":")
        axes.set(xlim=(-0.02, 1.02), xlabel="probability of improvement")
        canvas.add_legend({}, suite.caption)


def draw_profile(canvas: Canvas, suite: Suite) -> None:
    thresholds, profiles = suite.compute_profiles()
    styles = canvas.choose_styles(suite.methods)
    with canvas.create_panels(1, 1, (4.8, 3.1)) as (axes,):
        for method, profile in profiles.items():
            draw_curve(axes, thresholds, profile, styles[method])
        axes.set(xlabel="score threshold", ylabel="share of runs above it", ylim=(-0.02, 1.02))
        canvas.add_legend({method: styles[method] for method in profiles}, suite.caption)


def draw_efficiency(canvas: Canvas, suite: Suite) -> None:
    budget, curves = suite.compute_efficiency()
    styles = canvas.choose_styles(suite.methods)
    with canvas.create_panels(1, 1, (4.8, 3.1)) as (axes,):
        for method, (fractions, curve) in curves.items():
            draw_curve(axes, fractions * (budget or 1), curve, styles[method])
        axes.set(xlabel="step" if budget else "share of each task's steps", ylabel="IQM score")
        if budget:
            format_step_axis(axes)
        canvas.add_legend({method: styles[method] for method in curves}, suite.caption)


def _draw_bars(axes: Any, names: Sequence[str], estimates: Sequence[Any], colours: Any) -> None:
    for row, ((value, low, high), colour) in enumerate(zip(estimates, colours)):
        axes.fill_between([low, high], row - 0.3, row + 0.3, color=colour, alpha=0.75, linewidth=0)
        axes.plot([value, value], [row - 0.3, row + 0.3], color="black", linewidth=1.2)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=4)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)


FIGURES: dict[str, Callable[[Canvas, Suite], None]] = {
    "intervals": draw_intervals,
    "profile": draw_profile,
    "efficiency": draw_efficiency,
    "improvement": draw_improvement,
}
