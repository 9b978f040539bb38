"""The files of hosts that record a table row by row: their CSV, and their files of lines."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safelog.records import Record
from safelog.sinks.csv_file import CsvFile
from safelog.sinks.folder import FileSink
from safelog.sinks.jsonl import open_lines
from safelog.system.append_file import LogFile
from safelog.system.files import StrPath


@dataclass
class Row(Record):
    """Cells of any type, with no step: the host keeps that in a column of its own."""

    cells: dict[str, Any]

    @property
    def scalars(self) -> int:
        return len(self.cells)


@dataclass
class Lines(Record):
    """Formatted text that holds `count` of the host's values."""

    text: str
    count: int = 0

    @property
    def scalars(self) -> int:
        return self.count


class RowSink(FileSink[CsvFile]):
    def __init__(self, file: StrPath, newline: bytes = b"\n") -> None:
        self.newline = newline
        super().__init__(file)

    @property
    def initial_row_count(self) -> int:
        return 0 if self._is_replica else (self._output or self._open()).initial_row_count

    def write(self, record: Record) -> None:
        if isinstance(record, Row):
            (self._output or self._open()).append(record.cells, is_sorted=True)

    def _open_in(self, directory: Path) -> CsvFile:
        return CsvFile(directory / self._name, self.newline)


class LinesSink(FileSink[LogFile]):
    def write(self, record: Record) -> None:
        if isinstance(record, Lines):
            self.append(record.text.encode(errors="backslashreplace"))

    def _open_in(self, directory: Path) -> LogFile:
        return open_lines(directory / self._name)
