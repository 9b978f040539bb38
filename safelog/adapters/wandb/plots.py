"""`wandb.plot`: a custom chart is logged as its table."""

from __future__ import annotations

from typing import Any, Sequence

from safelog.adapters.wandb.media import Table, Unsupported


def get_table(table: Table, *_args: Any, **_options: Any) -> Table:
    return table


def plot_table(vega_spec_name: str, data_table: Table, *_args: Any, **_options: Any) -> Table:
    return data_table


def visualize(id: str, value: Table) -> Table:
    return value


def line_series(xs: Any, ys: Any, keys: Sequence[str] | None = None, *_: Any, **__: Any) -> Table:
    if not hasattr(xs[0], "__len__") or isinstance(xs[0], str):
        xs = [xs] * len(ys)
    lines = zip(range(len(ys)) if keys is None else keys, xs, ys)
    return Table(["line", "x", "y"], [[key, *point] for key, x, y in lines for point in zip(x, y)])


CHARTS = {
    **dict.fromkeys(("line", "scatter", "bar", "histogram"), get_table),
    **dict.fromkeys(("confusion_matrix", "pr_curve", "roc_curve"), Unsupported),
    "line_series": line_series,
    "plot_table": plot_table,
}
