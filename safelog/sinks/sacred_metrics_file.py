"""Appending to sacred's metrics.json without parsing its old points or keeping them in memory."""

from __future__ import annotations

import io
import json
from pathlib import Path
from typing import IO, Any, Mapping, Sequence

from safelog.formats.sacred_metrics import COLUMNS, NAME, encode
from safelog.system.files import write_atomically
from safelog.system.segmented_file import CHUNK_BYTES
from safelog.system.signals import suppress


class MetricsFile:
    """Each save copies the old lists as bytes, adds the new points, and replaces the file."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / NAME
        self._unsaved: dict[tuple[str, str], list[bytes]] = {}
        self._spans: dict[tuple[str, str], tuple[int, int]] = {}
        """The byte range in the file of the items of each (metric, column) list."""
        self._signature: tuple[int, int] | None = None

    def add(self, name: str, columns: Mapping[str, Sequence[Any]]) -> None:
        for column in COLUMNS:
            items = encode(columns[column])[1:-1]
            self._unsaved.setdefault((name, column), []).extend([items] if items else [])

    def save(self) -> None:
        """Write any new points. If that fails, they are kept for the next time."""
        if self._signature and not self._unsaved:
            return
        if self._signature != self._read_signature():
            self._load_external_file()
        with write_atomically(self.path) as temporary_path, open(temporary_path, "wb") as new:
            spans = self._write_metrics(new)
        signature = self._read_signature()
        self._spans = spans
        self._unsaved = {}
        self._signature = signature

    def _write_metrics(self, new: IO[bytes]) -> dict[tuple[str, str], tuple[int, int]]:
        spans = {}
        names = sorted({name for name, _ in (*self._spans, *self._unsaved)})
        new.write(b"{")
        with open(self.path, "rb") if self._spans else io.BytesIO() as old:
            for index, name in enumerate(names):
                new.write(b"%b\n  %b: {" % (b"," if index else b"", encode(name)))
                for column in COLUMNS:
                    separator = b"" if column == COLUMNS[0] else b","
                    new.write(b'%b\n    "%b": [' % (separator, column.encode()))
                    start = new.tell()
                    self._write_items(old, new, (name, column))
                    spans[name, column] = start, new.tell()
                    new.write(b"]")
                new.write(b"\n  }")
        new.write(b"\n}" if spans else b"}")
        return spans

    def _write_items(self, old: IO[bytes], new: IO[bytes], list_key: tuple[str, str]) -> None:
        offset, end = self._spans.get(list_key, (0, 0))
        old.seek(offset)
        for position in range(offset, end, CHUNK_BYTES):
            new.write(old.read(min(CHUNK_BYTES, end - position)))
        if added := self._unsaved.get(list_key):
            if end > offset:
                new.write(b",")
            new.write(b",".join(added))

    def _read_signature(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            status = self.path.stat()
            return status.st_size, status.st_mtime_ns
        return None

    def _load_external_file(self) -> None:
        """Load a file from another writer, such as sacred. Its points precede the unsaved ones."""
        signature = self._read_signature()
        stored = json.loads(self.path.read_bytes()) if signature and signature[0] else {}
        unsaved, self._unsaved, self._spans = self._unsaved, {}, {}
        for name, columns in stored.items():
            self.add(name, columns)
        for list_key, added in unsaved.items():
            self._unsaved.setdefault(list_key, []).extend(added)
        self._signature = signature
