"""Scalars at full precision, one JSON object per call."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from safelog.formats import jsonl
from safelog.records import Record, Resume, Revision, Scalars, Series, VectorMeans
from safelog.sinks.folder import FileSink
from safelog.system import segments
from safelog.system.append_file import LogFile, open_log_file
from safelog.system.files import StrPath


class JsonlSink(FileSink[LogFile]):
    """Appends a line such as `{"_step": 5, "_time": 1767225600.1, "loss": 0.25}` for each call.

    Args:
        file: The file, which is created or appended to.

    Example:
        >>> logger = Logger(sinks=[JsonlSink("runs/metrics.jsonl")])
    """

    takes_series = True
    _prefix = b""
    """The bytes before the next line, which mark the end of an earlier job's resume."""

    def __init__(self, file: StrPath) -> None:
        super().__init__(file)
        if self._output and _is_in_resume(self._output):
            self._prefix = jsonl.RESUME_END_LINE

    def write(self, record: Record) -> None:
        if isinstance(record, Scalars):
            values: dict[str, Any] = record.values
            if type(record) is Revision and record.replaces:
                values = {**values, jsonl.REPLACES: record.replaces}
            elif type(record) is VectorMeans:
                values = {**values, jsonl.VECTORS: record.vectors}
            line = jsonl.encode_line(record.step, record.time, values)
        elif isinstance(record, Series):
            line = jsonl.encode_series(record)
        elif isinstance(record, Resume):
            line = jsonl.RESUME_LINE
        else:
            return
        (self._output or self._open()).append(self._prefix + line)
        self._prefix = b""

    def _open_in(self, directory: Path) -> LogFile:
        return open_lines(directory / self._name)


def open_lines(path: Path) -> LogFile:
    """Open a file for appending. End any incomplete last line, so it can't corrupt the next."""
    file = open_log_file(path)
    if file.size and next(file.read_chunks(file.size - 1)) != b"\n":
        file.append(b"\n")
    return file


def _is_in_resume(file: LogFile) -> bool:
    """Whether the file's last `_resume` line is true."""
    if not file.size:
        return False
    with segments.map_joined(file.path) as data:
        last_resume = data.rfind(jsonl.RESUME_LINE)
        return bool(last_resume >= 0 and data.find(jsonl.RESUME_END_LINE, last_resume) < 0)
