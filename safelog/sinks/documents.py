"""Whole files in a run's directory."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from safelog.records import Record
from safelog.sinks.folder import DirectorySink
from safelog.system.append_file import LogFile, open_log_file
from safelog.system.files import StrPath, find_unused_path, write_atomically


@dataclass
class Document(Record):
    """The content of the file `name`. Unless `replaces` is set, a used name gets a number."""

    name: str
    content: bytes
    replaces: bool = True

    @property
    def destination(self) -> str:
        return self.name


class AtomicFiles:
    """A sink's output that is a directory of files, each of which is written atomically."""

    files = ()  # A finished file is closed, so nothing is left from which to restore it.

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._unsynced: dict[Path, LogFile] = {}

    def add(self, name: str, write_file: Callable[[Path], object], replaces: bool = False) -> None:
        path = self._directory / name if replaces else find_unused_path(self._directory / name)
        with write_atomically(path) as temporary_path:
            write_file(temporary_path)
        self._unsynced[path] = open_log_file(path)
        self._unsynced[path].close()

    def sync(self) -> None:
        while self._unsynced:
            self._unsynced.popitem()[1].sync()

    def close(self) -> None:
        pass


class DocumentSink(DirectorySink[AtomicFiles]):
    stores = frozenset({"document"})
    takes_series = True

    def __init__(self, directory: StrPath) -> None:
        super().__init__(directory, "documents")

    def write(self, record: Record) -> None:
        if type(record) is Document:
            output = self._output or self._open()
            output.add(record.name, lambda path: path.write_bytes(record.content), record.replaces)

    def _open_in(self, directory: Path) -> AtomicFiles:
        return AtomicFiles(directory)
