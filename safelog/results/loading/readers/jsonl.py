"""One JSON object a line: metrics.jsonl, progress.json and Ray's result.json."""

from __future__ import annotations

import codecs
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterator

import orjson

from safelog.errors import InputError
from safelog.formats.jsonl import NON_FINITE_STRINGS, REPLACES, RESUME, STEP, TIME, VECTORS
from safelog.results.loading.points import Points
from safelog.results.loading.readers import source
from safelog.results.loading.readers.builder import PointsBuilder
from safelog.results.loading.run_files import ReadRequest
from safelog.system import segments
from safelog.validation.keys import flatten
from safelog.validation.scalars import STEP_LIMIT, describe_value, to_float, to_step


def read_jsonl(path: Path, request: ReadRequest) -> Points:
    source.check_size(path)
    builder = PointsBuilder(request.keys)
    damaged: list[int] = []
    without_step: list[int] = []
    column = None
    names = {}
    for line_number, row in _iterate_rows(path, request, damaged):
        if RESUME in row:
            builder.mark_restart(is_resume=row[RESUME] is True)
            continue
        column = column or (STEP if STEP in row else source.find_step_column(row, request.step_key))
        step = row.pop(column, None)
        try:
            step = step if type(step) is int and 0 <= step < STEP_LIMIT else to_step(step)
        except InputError:
            without_step.append(line_number)
            names.update(row)
            continue
        time = row.pop(TIME, None)
        if type(time) is not float:
            time = math.nan
        try:
            builder.add(step, time, row, row.values())
        except (TypeError, OverflowError):
            if type(row.get(VECTORS)) is dict:
                del row[VECTORS]  # The row has each vector's mean.
            replaced = row.pop(REPLACES) if type(row.get(REPLACES)) is dict else {}
            for key, earlier_step in replaced.items():
                builder.remove_point(key, earlier_step)
            row = _extract_numbers(row, builder.skipped, allows_text=column != STEP)
            builder.add(step, time, row, row.values())
    if without_step and column is None:
        raise source.NoStepColumnError(names)
    source.report_lines(path, damaged, "not a whole JSON object, and left out")
    source.report_lines(path, without_step, f"no whole number under {column!r}, and left out")
    is_complete = column == STEP and not (damaged or without_step)
    return replace(builder.build_points(), is_complete=is_complete)


def _iterate_rows(
    path: Path, request: ReadRequest, damaged: list[int]
) -> Iterator[tuple[int, Any]]:
    cursor = request.get_cursor(path)
    line = b""
    with segments.open_joined(path) as file:
        file.seek(cursor.offset)
        for line_number, line in enumerate(file, 1):
            try:
                row = orjson.loads(line)
            except ValueError:
                # The hosts write a bare NaN, and a power cut can leave zeros before a line.
                text = line.replace(codecs.BOM_UTF8, b"", 1).strip(b"\0 \t\r\n")
                try:
                    row = json.loads(text.decode()) if line.strip() else {}
                except (ValueError, RecursionError):
                    row = None
            if type(row) is not dict:
                damaged.append(line_number)
            elif row:
                yield line_number, row
        cursor.offset = file.tell()
        if line and not line.endswith(b"\n") and damaged[-1:] == [line_number]:
            cursor.offset -= len(line)  # The writer may not have finished this line yet.


def _extract_numbers(
    row: dict[str, Any], skipped: dict[str, str], allows_text: bool
) -> dict[str, float]:
    numbers = {}
    for key, value in flatten(row, skipped):
        try:
            numbers[key] = float(value) if value in NON_FINITE_STRINGS else to_float(value)
        except InputError:
            if not (allows_text and (value is None or isinstance(value, str))):
                example = describe_value(value)
                skipped[key] = f"some of its entries are not single numbers, such as {example}"
    return numbers
