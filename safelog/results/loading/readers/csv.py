"""Tables with a column of steps, such as progress.csv, and monitor files."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Collection, Sequence

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError
from safelog.formats.jsonl import RESUME, STEP, TIME
from safelog.results.loading.points import Points
from safelog.results.loading.readers import source
from safelog.results.loading.readers.builder import PointsBuilder
from safelog.results.loading.readers.sheet import Column, Sheet, read_sheet
from safelog.results.loading.run_files import ReadRequest
from safelog.validation.scalars import STEP_LIMIT


def read_progress(path: Path, request: ReadRequest) -> Points:
    step_key = request.step_key
    sheet = read_sheet(path, lambda names: source.find_step_column(names, step_key))
    if sheet is None:
        return Points()
    if list(sheet.cells) == ["run", "key", "step", "time", "value"]:
        raise InputError("it is an export, already in long form; open it with pandas.read_csv")
    step_column = str(source.find_step_column(sheet.cells, step_key))
    return read_columns(path, sheet, step_column, request.keys)


def read_pairs(path: Path, key: str, _request: ReadRequest) -> Points:
    """Read a file with no header, and a step and a value on each line."""
    sheet = read_sheet(path, lambda names: len(names) == 2, missing_header="_step,value")
    if sheet is None:
        return Points()
    sheet.cells[key] = sheet.cells.pop("value")
    return read_columns(path, sheet, STEP)


def read_columns(
    path: Path, sheet: Sheet, step_column: str, keys: Collection[str] | None = None
) -> Points:
    builder = PointsBuilder(keys)
    columns = {name: sheet.parse_column(name, builder.skipped) for name in sheet.cells}
    blank = _make_blank_column(len(sheet.lines))
    steps, times, markers = (columns.pop(name, blank) for name in (step_column, TIME, RESUME))
    has_step = _is_integer(steps.values, STEP_LIMIT)
    latest = np.maximum.accumulate(np.where(has_step, np.arange(len(has_step)), -1))
    is_inherited = steps.is_blank & (latest >= 0)
    rows = np.flatnonzero(has_step | is_inherited)
    marker_rows = np.flatnonzero(markers.is_number)
    parts = np.split(rows, rows.searchsorted(marker_rows))
    for part, marker_row in itertools.zip_longest(parts, marker_rows):
        step_rows = latest[part]
        _add_rows(builder, columns, part, steps.values[step_rows], times.values[part])
        if marker_row is not None:
            builder.mark_restart(is_resume=bool(markers.values[marker_row]))
    reason = builder.skipped.pop(step_column, "")
    problem = f"no whole number under {step_column!r}, and left out"
    if reason:
        problem += f" ({reason})"
    source.report_lines(path, sheet.lines[~has_step & ~is_inherited], problem)
    problem = f"nothing under {step_column!r}, so at the step above"
    source.report_lines(path, sheet.lines[is_inherited], problem)
    names = (name for name, column in columns.items() if column.is_number[is_inherited].any())
    return replace(builder.build_points(), keys_with_inherited_steps=frozenset(names))


def read_monitors(paths: Sequence[Path]) -> Points:
    """Join the episodes of parallel environments by time. The step is the sum of their lengths."""
    builder = PointsBuilder()
    files = []
    for path in paths:
        try:
            files += _read_episodes(path, builder.skipped)
        except (InputError, OSError) as error:
            source.report_damage(path, str(error))
    if not files:
        return Points(skipped=builder.skipped)
    times = np.concatenate([file_times for file_times, _ in files])
    columns = {}
    for name in dict.fromkeys(name for _, file_columns in files for name in file_columns):
        chunks = [cells.get(name) or _make_blank_column(len(t)) for t, cells in files]
        columns[name] = Column(*map(np.concatenate, zip(*chunks)))
    order = np.argsort(times, kind="stable") if len(paths) > 1 else np.arange(len(times))
    steps = np.cumsum(columns["l"].values[order].astype(np.int64))
    _add_rows(builder, columns, order, steps, times[order])
    return builder.build_points()


def _read_episodes(path: Path, skipped: dict[str, str]) -> list[tuple[Any, dict[str, Column]]]:
    """Return the times and the columns of a file's episodes, or nothing if it is empty."""
    try:
        sheet = read_sheet(
            path, lambda names: {"r", "l", "t"} <= set(map(source.normalize_column_name, names))
        )
    except source.NoStepColumnError:
        raise InputError("it lacks a monitor file's columns r, l and t") from None
    if sheet is None:
        return []
    # Use a regex, since a spreadsheet changes the quotes in this line of JSON.
    start = re.search(r't_start"+:\s*(\d+(?:\.\d+)?)', sheet.preamble)
    names = {
        n: bare if len(bare := source.normalize_column_name(n)) == 1 else n for n in sheet.cells
    }
    columns = {name: sheet.parse_column(written, skipped) for written, name in names.items()}
    lengths = columns["l"].values
    is_valid = _is_integer(lengths, 2**32) & (lengths >= 0) & np.isfinite(columns["t"].values)
    problem = "no length or time, and left out, so later steps are too low"
    source.report_lines(path, sheet.lines[~is_valid], problem)
    columns = {
        name: Column(*(part[is_valid] for part in column)) for name, column in columns.items()
    }
    return [((float(start[1]) if start else 0.0) + columns["t"].values, columns)]


def _make_blank_column(length: int) -> Column:
    return Column(np.full(length, np.nan), np.zeros(length, bool), np.ones(length, bool))


def _is_integer(values: NDArray[Any], limit: int) -> Any:
    numbers = values.astype(np.float64)
    return (numbers == np.trunc(numbers)) & (abs(numbers) < limit)


def _add_rows(
    builder: PointsBuilder, columns: dict[str, Column], rows: NDArray[Any], steps: Any, times: Any
) -> None:
    names = [name for name, column in columns.items() if column.is_number.any()]
    codes = np.array(list(map(builder.intern_key, names)), np.int32)
    shape = len(names), len(rows)
    is_number = np.array([columns[name].is_number[rows] for name in names], bool).reshape(shape).T
    values = np.array([columns[name].values[rows] for name in names], np.float64).reshape(shape).T
    counts = is_number.sum(axis=1)
    point_codes = np.broadcast_to(codes, is_number.shape)[is_number]
    builder.add_columns(point_codes, steps.repeat(counts), times.repeat(counts), values[is_number])
