"""Exporting runs as one CSV file or as TensorBoard event files."""

from __future__ import annotations

import contextlib
import math
from pathlib import Path
from typing import Iterable

import numpy as np

from safelog.config.serialization import flatten_config
from safelog.errors import InputError
from safelog.formats import events, manifest, summaries
from safelog.formats.csv import escape_cell
from safelog.records import Scalars
from safelog.results.loading.discovery import Paths, discover_runs, normalize_paths
from safelog.results.loading.points import Points
from safelog.results.loading.run import Run, load_runs, normalize_keys
from safelog.sinks.event_files import EventFiles
from safelog.system.files import StrPath, to_safe_path, write_atomically

EXPORT_FORMATS = ("csv", "tensorboard")
_ROWS_PER_WRITE = 50_000


def export(
    path: Paths,
    output: StrPath,
    keys: str | Iterable[str] | None = None,
    *,
    format: str | None = None,
    step_key: str | None = None,
) -> None:
    """Write the points to one CSV file, or to a directory of runs for TensorBoard.

    The CSV file has a row for each point, with the columns run, key, step, time and value.

    Args:
        path: A file, a run, a directory of runs, or a list of those.
        output: The CSV file or the directory to write. A directory must not already contain
            event files, and must not be inside `path`.
        keys: One key or several. By default, all keys are exported.
        format: "csv" or "tensorboard". By default it is "csv" if `output` ends in .csv, and
            "tensorboard" for a directory. Any other file extension needs an explicit format.
        step_key: The column that holds the step, for a table in a format that is not recognised.

    Example:
        >>> export("runs", "points.csv", "eval/return")
        >>> export("results/sacred", "tensorboard_runs")
    """
    target = Path(output)
    if format is None and target.suffix[1:].isalpha() and target.suffix.lower() != ".csv":
        raise InputError(f"expected a .csv file or a directory to export to, got {target.name!r}")
    format = format or ("csv" if target.suffix.lower() == ".csv" else "tensorboard")
    if format not in EXPORT_FORMATS:
        raise InputError(f"expected csv or tensorboard as the format, got {format!r}")
    runs = load_runs(path, normalize_keys(keys), step_key)
    if format == "csv":
        if target.exists() and _is_source(target, path):
            raise InputError(f"{target} is one of the files being read; choose another")
        _write_csv(runs, target)
    elif any(target.rglob("*tfevents*")):
        raise InputError(f"{target} already contains event files; choose a new directory")
    elif any(
        root.resolve() in (target / "run").resolve().parents for root in normalize_paths(path)
    ):
        raise InputError(f"{target} is inside the tree being read, which would double its runs")
    else:
        for run, points in runs:
            _write_events(run, points, to_safe_path(target, run.name))


def _is_source(target: Path, path: Paths) -> bool:
    return any(target.samefile(file) for run in discover_runs(path) for file in run.paths)


def _write_csv(runs: Iterable[tuple[Run, Points]], file: Path) -> None:
    with write_atomically(file) as temporary_path, open(temporary_path, "wb") as output:
        output.write(b"run,key,step,time,value\n")
        for run, points in runs:
            prefixes = [f"{escape_cell(run.name)},{escape_cell(key)}" for key in points.keys]
            rows = points.rows
            for offset in range(0, len(rows), _ROWS_PER_WRITE):
                lines = [
                    f"{prefixes[key]},{step},{'' if math.isnan(time) else time},{value}\n"
                    for key, step, time, value in rows[offset : offset + _ROWS_PER_WRITE].tolist()
                ]
                output.write("".join(lines).encode(errors="backslashreplace"))


def _write_events(run: Run, points: Points, directory: Path) -> None:
    rows = points.rows.copy()
    if not len(rows):
        return
    times = rows["time"]
    modification_time = run.files.directory.stat().st_mtime
    np.nan_to_num(times, copy=False, nan=modification_time)
    keys = [key.encode(errors="backslashreplace").decode() for key in points.keys]
    with contextlib.closing(EventFiles(directory)) as output:
        if run.config:
            output.write_config(flatten_config(run.config))
            manifest.update_manifest(directory, config=run.config)  # So that the runs still group.
        for offset in range(0, len(rows), _ROWS_PER_WRITE):
            records = [
                events.encode_record(summaries.encode(Scalars(step, time, {keys[key]: value})))
                for key, step, time, value in rows[offset : offset + _ROWS_PER_WRITE].tolist()
            ]
            output.get_file("").append(b"".join(records))
        if run.status:
            manifest.update_manifest(directory, status=run.status)
