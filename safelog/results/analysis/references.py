"""The reference scores by which each task is normalised."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any, Mapping, Union

from safelog.errors import InputError
from safelog.results.loading.readers import source
from safelog.results.loading.readers.sheet import read_sheet
from safelog.system.files import StrPath
from safelog.validation.scalars import describe_value

Normalise = Union[StrPath, Mapping[str, Any], None]
_PAIRS = (("low", "high"), ("min", "max"), ("random", "human"), ("random", "expert"))


def read_references(normalise: Normalise) -> dict[str, tuple[float, float]]:
    """Return the scores that become 0 and 1 on each task, from a mapping or a file."""
    entries: Any = normalise
    if isinstance(normalise, (str, os.PathLike)):
        if not (path := Path(normalise)).is_file():
            raise InputError(f"expected minmax, none or a file of reference scores, got '{path}'")
        try:
            entries = _read_file(path)
        except InputError as error:
            raise InputError(f"can't read {path}: {error}") from None
    if not isinstance(entries, Mapping):
        raise InputError(
            f"expected a mapping from task to (low, high), got {describe_value(entries)}"
        )
    return {str(task): _to_pair(task, entry) for task, entry in entries.items()}


def _read_file(path: Path) -> Any:
    import yaml

    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        try:
            return yaml.safe_load(source.read_text(path).replace("\t", " "))  # JSON is YAML too.
        except yaml.YAMLError as error:
            raise InputError(" ".join(str(error).split())) from None
    try:
        sheet = read_sheet(path, _find_pair, is_download=True)
    except source.NoStepColumnError:
        sheet = None
    if sheet is None:
        raise InputError("expected the columns task, low and high")
    problems: dict[str, str] = {}
    pair = _find_pair(sheet.cells)
    columns = [sheet.parse_column(name, problems).values.tolist() for name in pair]
    for name, problem in problems.items():
        raise InputError(f"under {name!r}, {problem}")
    task_cells = next((cells for name, cells in sheet.cells.items() if name not in pair), ())
    tasks = [str(cell).strip() for cell in task_cells]
    if len(set(tasks)) < len(sheet.lines):
        raise InputError("expected a first column that names each task once")
    return dict(zip(tasks, zip(*columns)))


def _find_pair(names: Any) -> list[Any]:
    by_lowercase = {str(name).lower(): name for name in names}
    return next(
        ([by_lowercase[n] for n in pair] for pair in _PAIRS if set(pair) <= by_lowercase.keys()), []
    )


def _to_pair(task: object, entry: Any) -> tuple[float, float]:
    try:
        ends = [entry[name] for name in _find_pair(entry)] if isinstance(entry, Mapping) else entry
        low, high = map(float, ends)
    except (TypeError, ValueError):
        low = high = math.nan
    if not (math.isfinite(high - low) and low != high) or isinstance(entry, str):
        raise InputError(f"expected two different reference scores for {task!r}, got {entry!r}")
    return low, high
