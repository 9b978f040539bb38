"""sacred's metrics.json, and the info.json of the pymarl family."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from safelog.errors import InputError, import_extra
from safelog.results.loading.points import Points, interleave_series
from safelog.results.loading.readers.json_document import read_object
from safelog.results.loading.readers.pickled import decode_number
from safelog.validation.scalars import to_step


def read_info(path: Path) -> Points:
    """Read each pair of lists `key` and `key_T`."""
    info = {key: entry for key, entry in read_object(path).items() if isinstance(entry, list)}
    series = {}
    step_lists = set()
    skipped: dict[str, str] = {}
    for key in sorted(info, key=len):
        if key in step_lists:
            continue
        if key + "_T" in info:
            step_lists.add(key + "_T")
            series[key] = _parse_series(key, info[key + "_T"], None, info[key], skipped)
        elif info[key] and type(info[key][0]) in (int, float):
            skipped[key] = f"it has no list of steps, {key + '_T'!r}"
    return interleave_series({key: series[key] for key in info if key in series}, skipped)


def read_metrics(path: Path) -> Points:
    series = {}
    skipped: dict[str, str] = {}
    for key, entry in read_object(path).items():
        columns = entry if isinstance(entry, dict) else {}
        steps = columns.get("steps")
        values = columns.get("values")
        if isinstance(steps, list) and isinstance(values, list):
            series[key] = _parse_series(key, steps, columns.get("timestamps"), values, skipped)
        else:
            skipped[key] = "it has no lists of steps and values"
    return interleave_series(series, skipped)


def _parse_series(
    key: str, steps: list[Any], timestamps: Any, values: list[Any], skipped: dict[str, str]
) -> tuple[Any, Any, Any]:
    count = min(len(steps), len(values))
    if len(steps) != len(values):
        skipped[key] = (
            f"it has {len(values):,} values for {len(steps):,} steps, so {count:,} are read"
        )
    steps = steps[:count]
    values = values[:count]
    times = _parse_timestamps(timestamps, count)
    if {int}.issuperset(map(type, steps)) and {int, float}.issuperset(map(type, values)):
        try:
            return np.array(steps, np.int64), times, np.array(values, np.float64)
        except OverflowError:
            pass
    kept = []
    problem = ""
    for index, (step, value) in enumerate(zip(steps, values)):
        try:
            kept.append((_parse_step(step), times[index], decode_number(value)))
        except InputError as error:
            problem = str(error)
    if problem:
        skipped[key] = f"{count - len(kept):,} of its {count:,} entries {problem}"
    return [p[0] for p in kept], [p[1] for p in kept], [p[2] for p in kept]


def _parse_step(entry: Any) -> int:
    try:
        return to_step(entry if type(entry) is int else decode_number(entry))
    except InputError:
        raise InputError("have no whole number as their step") from None


def _parse_timestamps(timestamps: Any, count: int) -> Any:
    """sacred's times are in UTC, with no zone."""
    is_complete = isinstance(timestamps, list) and len(timestamps) >= count
    if not is_complete or set(map(type, timestamps)) != {str}:
        return np.full(count, math.nan)
    pandas = import_extra("pandas", "results")
    parsed = pandas.to_datetime(timestamps[:count], format="ISO8601", utc=True, errors="coerce")
    elapsed = parsed.tz_localize(None).to_numpy("M8[us]") - np.datetime64(0, "us")
    return elapsed / np.timedelta64(1, "s")
