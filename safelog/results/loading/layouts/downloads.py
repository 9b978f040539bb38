"""The CSV files that are downloaded from a chart in TensorBoard or W&B."""

from __future__ import annotations

import functools
import re
from dataclasses import replace
from pathlib import Path
from typing import Collection, Sequence

from safelog.errors import InputError
from safelog.formats.jsonl import TIME
from safelog.results.loading.layouts import cleanrl
from safelog.results.loading.points import Points
from safelog.results.loading.readers import source
from safelog.results.loading.readers.csv import read_columns
from safelog.results.loading.readers.sheet import Sheet, read_sheet
from safelog.results.loading.run_files import Conventions, ReadRequest, RunFiles, Source
from safelog.system.files import to_safe_name

_TENSORBOARD_HEADER = re.compile(rb"(?im)^(?:[^\w\n]*(?:wall time|step|value)\b){3}")
_TENSORBOARD_NAME = re.compile(r"(?:run[-_])?(?P<run>.*?)-tag-(?P<key>.+?)(?: ?\(\d+\))?")
_WANDB_HEADER = re.compile(rb" - .*__MIN\b")


def find_in_files(files: Sequence[Path]) -> list[RunFiles]:
    """Return the runs in these downloads. One run's charts may be in several files.

    A bare number in a run's name is not taken as a seed.
    """
    runs: dict[str, RunFiles] = {}
    for file in files:
        if file.suffix.lower() in (".csv", ".tsv") and file.name[0] != ".":
            for name, chart in _list_charts(file):
                path = file.parent / name
                conventions = cleanrl.parse_name(path) or Conventions()
                conventions = replace(conventions, has_numbered_seeds=False)
                run = runs.get(name) or RunFiles(str(path), file.parent, conventions=conventions)
                runs[name] = run.extend_sources(chart)
    return list(runs.values())


def _list_charts(file: Path) -> list[tuple[str, Source]]:
    start = source.read_start(file).replace(b"\0", b"")
    if _TENSORBOARD_HEADER.search(start):
        parts = _TENSORBOARD_NAME.fullmatch(file.stem)
        name, key = (parts["run"], parts["key"]) if parts else (file.stem, "Value")
        read = functools.partial(_read_tensorboard, file, key)
        return [(name if name.strip(".") else "run", Source([file], read))]
    if not (_WANDB_HEADER.search(start) or file.name.startswith("wandb_export")):
        return []
    try:
        sheet = read_sheet(file, _is_wandb_header, is_download=True)
    except source.NoStepColumnError:
        source.report_damage(file, "it has no columns like 'run - key'; download a chart's CSV")
        return []
    except (InputError, OSError) as error:
        source.report_damage(file, str(error))
        return []
    if sheet is None:
        return []
    columns: dict[str, dict[str, str]] = {}
    for column in sheet.cells:
        run, _, key = column.rpartition(" - ")
        if run and key != "_step" and not key.endswith(("__MIN", "__MAX")):
            columns.setdefault(run, {})[key] = column
    readers = {run: functools.partial(_read_wandb, file, sheet, columns[run]) for run in columns}
    return [(to_safe_name(run), Source([file], read)) for run, read in readers.items()]


def _is_wandb_header(names: Collection[str]) -> bool:
    return {" - " in name for name in names if name} == {True, False}


def _read_tensorboard(file: Path, key: str, _request: ReadRequest) -> Points:
    sheet = read_sheet(
        file, lambda names: "step" in map(source.normalize_column_name, names), is_download=True
    )
    if sheet is None:
        return Points()
    renamed = {"wall time": TIME, "value": key}
    sheet.cells = {
        renamed.get(source.normalize_column_name(n), n): cells for n, cells in sheet.cells.items()
    }
    return read_columns(file, sheet, str(source.find_step_column(sheet.cells, "step")))


def _read_wandb(file: Path, sheet: Sheet, columns: dict[str, str], _request: ReadRequest) -> Points:
    """Read one run's columns. The column that names no run is the chart's x-axis."""
    axis = next(name for name in sheet.cells if " - " not in name)
    cells = {axis: sheet.cells[axis], **{key: sheet.cells[name] for key, name in columns.items()}}
    return read_columns(file, replace(sheet, cells=cells), axis)
