"""Appending to a CSV file that gains columns as new keys appear."""

from __future__ import annotations

import csv
import io
import re
from pathlib import Path
from typing import Any, Iterable, Iterator, Mapping

from safelog.errors import InputError, warn
from safelog.formats.csv import encode_row, format_line, unescape_cell
from safelog.system import segments
from safelog.system.append_file import LogFile, open_log_file
from safelog.system.files import find_unused_path, write_atomically
from safelog.system.signals import reraise_user_exception


class CsvFile:
    """Appends rows to the file at `path`, after any that it already holds."""

    def __init__(self, path: Path, newline: bytes = b"\n") -> None:
        self._path = path
        self._newline = newline
        self.columns: dict[str, None] = {}
        """The header's names, in order."""
        self.initial_row_count = 0
        self._open_file()

    def append(self, row: Mapping[Any, object], is_sorted: bool = False) -> None:
        """Write a row. With `is_sorted`, new columns are added in sorted order, as the hosts do."""
        if self.is_rewriting:  # An earlier rewrite of the header was interrupted.
            self._open_file()
        if not row.keys() <= self.columns.keys():
            row = {str(key): row[key] for key in (sorted(row, key=str) if is_sorted else row)}
            self._extend_header(row)
        line = encode_row(list(map(row.get, self.columns)), len(self.columns) - len(row))
        self._file.append((line or b'""') + self._newline)  # Readers would skip a blank line.

    @property
    def files(self) -> list[LogFile]:
        return [self._file]

    def sync(self) -> None:
        self._file.sync()

    def close(self) -> None:
        self._file.close()

    def _open_file(self) -> None:
        self._file = open_log_file(self._path)
        self._move_incomplete_row()
        self.columns = dict.fromkeys(self._read_header())
        self.is_rewriting = False

    def _read_header(self) -> list[str]:
        if not self._file.size:
            return []
        try:
            with segments.open_joined(self._path) as joined:
                file = io.TextIOWrapper(joined, encoding="utf-8-sig", newline="")
                names = [unescape_cell(cell) for cell in next(csv.reader(file), [])]
                file.seek(0)
                first_line = file.readline()
        except (UnicodeDecodeError, csv.Error) as error:
            reraise_user_exception(error)
            raise InputError(
                f"can't append to {self._path}: it is no UTF-8 CSV ({error})"
            ) from None
        if re.search("[;\t]", re.sub('"[^"]*"', "", first_line)) and len(names) == 1:
            raise InputError(f"can't append to {self._path}: its cells are not split by commas")
        if len(set(names)) < len(names):
            raise InputError(f"can't append to {self._path}: two of its columns have one name")
        return names

    def _move_incomplete_row(self) -> None:
        """Move an unfinished last row to another file, since its last number may be truncated."""
        offset = rows_end = line_count = 0
        for part, is_quoted in _split_at_quotes(self._file):
            if not is_quoted and b"\n" in part:
                rows_end = offset + part.rindex(b"\n") + 1
                line_count += part.count(b"\n")
            offset += len(part)
        self.initial_row_count = max(0, line_count - 1)
        if rows_end < offset:
            self._read_header()  # This raises before we change a file that we can't append to.
            backup_path = find_unused_path(self._path.with_name(self._path.name + ".unfinished"))
            backup_path.write_bytes(b"".join(self._file.read_chunks(rows_end)))
            self._file.truncate(rows_end)
            warn(f"the last row of {self._path} has no line ending, and was moved to {backup_path}")

    def _extend_header(self, row: Iterable[str]) -> None:
        self.is_rewriting = True
        names = [name for name in row if name not in self.columns]
        if not names:
            self.is_rewriting = False
            return
        padding = b"," * len(names) + self._newline
        header = format_line(names).encode(errors="backslashreplace")
        with write_atomically(self._path) as temporary_path, open(temporary_path, "wb") as new:
            if not self.columns:
                new.write(header + self._newline)
            is_in_header = bool(self.columns)
            for part, is_quoted in _split_at_quotes(self._file):
                if not is_quoted:
                    part = part.replace(b"\r", b"")
                    if is_in_header and b"\n" in part:
                        end, _, part = part.partition(b"\n")
                        new.write(end + b"," + header + self._newline)
                        is_in_header = False
                    part = part.replace(b"\n", padding)
                new.write(part)
            self._file.close()  # Windows can't replace an open file.
            segments.merge_segments(self._path)  # No old segment may continue the new file.
        self._file = open_log_file(self._path)
        self.columns = dict.fromkeys([*self.columns, *names])
        self.is_rewriting = False


def _split_at_quotes(file: LogFile) -> Iterator[tuple[bytes, bool]]:
    """Yield all of a file's bytes in parts, each with whether it lies within quotes."""
    file.drain()
    file.write_pending()
    is_quoted = False
    for chunk in file.read_chunks():
        first, *others = chunk.split(b'"')
        yield first, is_quoted
        for part in others:
            is_quoted = not is_quoted
            yield b'"' + part, is_quoted
