"""metrics.jsonl: one strict JSON object per line."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Iterator, Mapping

import numpy as np
import orjson

from safelog.array_type import NDArray
from safelog.records import Revision, Series
from safelog.system import segments
from safelog.system.signals import suppress

NAME = "metrics.jsonl"
STEP, TIME, RESUME = "_step", "_time", "_resume"
REPLACES = "_replaces"
VECTORS = "_vectors"
RESERVED_NAMES = frozenset({STEP, TIME, RESUME})
NON_FINITE_STRINGS = ("NaN", "Infinity", "-Infinity")

RESUME_LINE = b'{"_resume": true}\n'
RESUME_END_LINE = b'{"_resume": false}\n'
"""Written when a resumed file is reopened without resuming.

It ends the resume, so keys that the resumed run never logged keep their points.
"""


def encode_line(step: int, time: float, values: Mapping[str, Any]) -> bytes:
    row: dict[str, Any] = {STEP: step, TIME: time, **values}
    line = orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)
    if line.find(b"null") < 0:  # orjson writes NaN and infinity as null. `find` is fastest.
        return line
    return orjson.dumps(to_json_float(row)) + b"\n"


def to_json_float(value: Any) -> Any:
    """Strict JSON has no NaN or infinity, so they are strings that `float` reads back."""
    if type(value) is dict:
        return {key: to_json_float(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(to_json_float, value))
    if not isinstance(value, float) or math.isfinite(value):
        return value
    if math.isnan(value):
        return "NaN"
    return "Infinity" if value > 0 else "-Infinity"


def encode_series(series: Series) -> bytes:
    """Return the lines that `encode_line` would, with all the numbers formatted in one call."""
    row_count = len(series.steps)
    width = len(series.keys) + 1
    numbers = np.zeros((row_count, width))
    numbers[:, 1:] = series.table
    cells = _format_numbers(numbers)
    cells[::width] = _format_numbers(series.steps)
    for index in np.flatnonzero(~np.isfinite(numbers)).tolist():
        cells[index] = orjson.dumps(to_json_float(numbers.flat[index]))
    names = (orjson.dumps(key).replace(b"%", b"%%") for key in series.keys)
    start = orjson.dumps({STEP: None, TIME: series.time})[:-1].replace(b"null", b"%b", 1)
    line = start + b"".join(b"," + name + b":%b" for name in names) + b"}\n"
    return line * row_count % tuple(cells)


def _format_numbers(numbers: NDArray[Any]) -> list[bytes]:
    return orjson.dumps(numbers.ravel(), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")


def read_scalars(directory: Path) -> Iterator[Revision]:
    """Yield a record for each valid line of the metrics.jsonl in `directory`."""
    with suppress(FileNotFoundError), segments.open_joined(directory / NAME) as file:
        for line in file:
            with suppress(ValueError, KeyError, TypeError):
                row = orjson.loads(line)
                step = row.pop(STEP)
                time = row.pop(TIME)
                replaces = row.pop(REPLACES, {})
                yield Revision(step, time, {key: float(row[key]) for key in row}, replaces)
