"""`safelog watch`: a table of runs that refreshes itself."""

from __future__ import annotations

import itertools
import math
import re
import shutil
import sys
import time
from collections import Counter
from typing import Any

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError, import_extra
from safelog.results.loading.names import format_suggestion
from safelog.results.loading.status import format_age
from safelog.results.loading.watcher import RunProgress, Watcher
from safelog.results.output.table_formats import align_columns
from safelog.system.terminal import to_printable

_BLOCKS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 12
_STATE_PRIORITY = {"dead": 0, "failed": 1, "running": 2}
_COLOURS = {"dead": "red", "failed": "red", "running": "green"}
_MIN_NAME_WIDTH = 16


def run_watch(
    path: list[str],
    keys: list[str] | None = None,
    every: float = 2,
    once: bool = False,
    step_key: str | None = None,
) -> None:
    if not 0 < every < math.inf:
        raise InputError(f"expected a number of seconds above 0 for --every, got {every}")
    import_extra("pandas", "results")
    watcher = Watcher(path, keys, step_key)
    if once or not sys.stdout.isatty():
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
        print(make_table(watcher, width, math.inf))
        return
    from rich.live import Live
    from rich.text import Text

    def make_screen() -> Any:
        try:
            text = Text(make_table(watcher, *shutil.get_terminal_size()), no_wrap=True)
        except (InputError, OSError) as error:  # Jobs in a queue have no directories yet.
            text = Text(to_printable(f"Waiting: {error}"))
        for state, colour in _COLOURS.items():
            text.highlight_regex(f"(?<=  ){state}(?=  )", colour)
        return text

    with Live(make_screen(), auto_refresh=False) as live:
        while True:
            time.sleep(every)
            live.update(make_screen(), refresh=True)


def make_table(watcher: Watcher, width: float, height: float) -> str:
    """Return the table's text. If not all runs fit, those that need attention come first."""
    runs = watcher.refresh()
    keys = watcher.select_keys()
    counts = Counter(run.state or "unknown" for run in runs)
    notes = [f"{time.strftime('%H:%M:%S')}  " + ", ".join(f"{n} {s}" for s, n in counts.items())]
    for key in keys:
        if key not in watcher.known_keys:
            notes.append(f"no run has {key!r} yet{format_suggestion(key, watcher.known_keys)}")
    max_rows = height - len(notes) - 3
    if len(runs) > max_rows:
        by_priority = sorted(runs, key=lambda run: _STATE_PRIORITY.get(run.state, 3))
        shown = by_priority[: max(1, int(max_rows))]
        notes[0] += f"; {len(runs) - len(shown)} not shown"
        runs = shown
    header = ["run", "state", "step", "steps/s", "age", *map(to_printable, keys)]
    rows = [header, *(_make_row(run, keys) for run in runs)]
    alignments = "<<>>>" + ">" * len(keys)

    def measure_other_columns() -> int:
        text = align_columns([row[1:] for row in rows], alignments[1:])
        return max(map(len, text.splitlines())) + 2

    while len(rows[0]) > 6 and measure_other_columns() + _MIN_NAME_WIDTH > width:
        rows = [row[:-1] for row in rows]
    name_width = max(_MIN_NAME_WIDTH, width - measure_other_columns())
    if max(len(row[0]) for row in rows) > name_width:
        for row, name in zip(rows[1:], _strip_common_parts([row[0] for row in rows[1:]])):
            row[0] = _truncate_name(name, int(name_width))
    return align_columns(rows, alignments) + "\n" + "\n".join(map(to_printable, notes))


def _make_row(run: RunProgress, keys: list[str]) -> list[str]:
    step = "-" if run.step is None else f"{run.step:,}"
    cells = [to_printable(run.name), run.state or "-", step, _format_rate(run.rate)]
    cells.append(format_age(run.age))
    for rows in map(run.series.get, keys):
        cells.append("-" if rows is None else f"{rows['value'][-1]:.4g} {_draw_sparkline(rows)}")
    return cells


def _format_rate(rate: float) -> str:
    if math.isnan(rate):
        return "-"
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def _draw_sparkline(rows: NDArray[Any]) -> str:
    """Return a sparkline of the means in equal spans of steps. A NaN is a gap."""
    steps = rows["step"].astype(float)
    count = min(len(rows), _SPARKLINE_WIDTH)
    spans = np.linspace(steps[0], steps[-1], count + 1)[1:-1].searchsorted(steps, "right")
    with np.errstate(all="ignore"):
        sizes = np.bincount(spans)
        means = np.bincount(spans, rows["value"])[sizes > 0] / sizes[sizes > 0]
        finite = means[np.isfinite(means)] if np.isfinite(means).any() else np.zeros(1)
        levels = (means - finite.min()) / (np.ptp(finite) or 1) * (len(_BLOCKS) - 1)
    blocks = (_BLOCKS[round(level)] if math.isfinite(level) else " " for level in levels.tolist())
    return "".join(blocks).ljust(_SPARKLINE_WIDTH, "·")


def _truncate_name(name: str, length: int) -> str:
    start = (length - 1) // 3
    return name if len(name) <= length else f"{name[:start]}…{name[start + 1 - length :]}"


def _strip_common_parts(names: list[str]) -> list[str]:
    """Shorten run names by dropping the directories, prefixes and suffixes that they all share."""
    paths = [name.split("/") for name in names]
    if len(names) < 2 or len(set(map(len, paths))) > 1:
        return names
    columns = []
    for column in (parts for parts in zip(*paths) if len(set(parts)) > 1):
        words = [re.findall(r"[^-_:]*[-_:]|[^-_:]+", name) for name in column]
        start = _count_shared(words)
        end = _count_shared([parts[start:][::-1] for parts in words])
        columns.append(["".join(parts[start : len(parts) - end]).strip("-_:") for parts in words])
    return ["/".join(parts) for parts in zip(*columns)] or names


def _count_shared(lists: list[list[str]]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda items: len(set(items)) == 1, zip(*lists)))
