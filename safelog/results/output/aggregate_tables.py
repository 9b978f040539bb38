"""Turning the aggregates into a DataFrame, and the DataFrame into tables."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any

from safelog.results.analysis.bootstrap import AGGREGATES
from safelog.results.analysis.suite import Suite
from safelog.results.output.frames import make_data_frame
from safelog.results.output.table_formats import Number, Rounding, Table

if TYPE_CHECKING:
    from pandas import DataFrame

TITLES = ("IQM", "Mean", "Median", "Optimality gap")
_IMPROVEMENT = "The probability that a run of X beats one of Y on a random task. A tie counts half."


def make_aggregate_frame(suite: Suite) -> DataFrame:
    rows = [
        (method, name, *estimate)
        for method, columns in suite.statistics.items()
        for name, estimate in zip(AGGREGATES, columns.T.tolist())
    ]
    probabilities: dict[str, dict[str, tuple[float, ...]]] = {method: {} for method in suite.scores}
    for (method, other), probability in suite.improvements.items():
        probabilities[method][other] = tuple(probability.tolist())
        probabilities[other][method] = tuple((1 - probability[[0, 2, 1]]).tolist())
    frame = make_data_frame(rows, columns=["method", "statistic", "value", "low", "high"])
    frame.attrs.update(caption=suite.caption, improvement=probabilities)
    return frame


def make_aggregate_tables(frame: DataFrame, digits: int = 3) -> list[Table]:
    """Return the statistics, and if there are two methods the probabilities of improvement."""
    sizes = frame["value"].abs().groupby(frame["statistic"]).max()
    roundings = [Rounding([sizes[name]], digits) for name in AGGREGATES]
    rows: list[Any] = [
        [method, *map(_format_cell, group[["value", "low", "high"]].to_numpy(), roundings)]
        for method, group in frame.groupby("method", sort=False)
    ]
    tables = [Table(["method", *TITLES], rows, f"{frame.attrs['caption']}. A lower gap is better.")]
    probabilities = frame.attrs["improvement"]
    rounding = Rounding([1], digits)
    pairs = itertools.combinations(probabilities, 2)
    if rows := [[x, y, _format_cell(probabilities[x][y], rounding)] for x, y in pairs]:
        tables.append(Table(["X", "Y", "P(X > Y)"], rows, _IMPROVEMENT))
    return tables


def _format_cell(estimate: Any, rounding: Rounding) -> Number:
    return Number("-" if math.isnan(estimate[0]) else rounding.format_estimate(*estimate))
