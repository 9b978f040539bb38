"""Scalars as a wide table."""

from __future__ import annotations

from pathlib import Path

from safelog.formats.jsonl import RESUME, STEP, TIME
from safelog.records import Record, Resume, Scalars
from safelog.sinks.csv_file import CsvFile
from safelog.sinks.folder import FileSink
from safelog.system.files import StrPath


class CsvSink(FileSink[CsvFile]):
    """Appends a row for each call: `_step`, `_time`, then a column for each key.

    Args:
        file: The file, which is created or appended to.

    Example:
        >>> logger = Logger(sinks=[CsvSink("runs/progress.csv")])
    """

    _resume_flag: int | None = None
    """The next row's `_resume` cell: 1 after a resume, 0 after reopening without one."""

    def __init__(self, file: StrPath) -> None:
        super().__init__(file)
        if self._output and RESUME in self._output.columns:
            self._resume_flag = 0

    def write(self, record: Record) -> None:
        if isinstance(record, Scalars):
            file = self._output or self._open()
            row = {STEP: record.step, TIME: record.time, **record.values}
            if self._resume_flag is not None:
                row[RESUME] = self._resume_flag
            file.append(row)
            self._resume_flag = None
        elif isinstance(record, Resume) and (self._output or self._open()).columns:
            self._resume_flag = 1

    def _open_in(self, directory: Path) -> CsvFile:
        return CsvFile(directory / self._name)
