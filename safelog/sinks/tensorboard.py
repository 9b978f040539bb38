"""Event files for TensorBoard, written without torch or TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from safelog.config.serialization import flatten_config
from safelog.formats.events import encode_record, encode_record_rows
from safelog.formats.summaries import encode, encode_series
from safelog.records import Config, Record, Series
from safelog.sinks.event_files import EventFiles
from safelog.sinks.folder import DirectorySink
from safelog.sinks.wandb_sync import register_with_wandb
from safelog.system.files import StrPath
from safelog.system.signals import suppress


@dataclass
class Subrun(Record):
    """A record for the subdirectory `name`, which TensorBoard shows as a run of its own."""

    name: str
    record: Record

    @property
    def destination(self) -> str:
        return self.name

    @property
    def scalars(self) -> int:
        return self.record.scalars


class TensorBoardSink(DirectorySink[EventFiles]):
    """Writes scalars, the config, histograms, images, text and video previews for TensorBoard.

    Args:
        directory: The directory for the event files.
        filename_suffix: Added to the end of each file's name.

    Example:
        >>> logger = Logger(sinks=[TensorBoardSink("runs/ppo")])
    """

    stores = frozenset({"scalar", "gif", "image", "histogram", "text"})
    takes_series = True
    _has_config = False

    def __init__(self, directory: StrPath, *, filename_suffix: str = "") -> None:
        super().__init__(directory, "events")
        self.filename_suffix = filename_suffix
        if self._is_replica:
            return
        output = self._open()
        with suppress(OSError):  # The first real write reports a full disk.
            output.get_file("")  # So that TensorBoard lists the run before its first point.

    @property
    def folder(self) -> Path:
        """Where this writer's files are: `directory`, or its own subdirectory of that."""
        lock = self._directory_lock
        return lock.directory if self._is_replica else lock.acquire()

    def write(self, record: Record) -> None:
        output = self._output or self._open()
        file = output.main
        if type(record) is Subrun:
            file = output.get_file(record.name)
            record = record.record
        if event := encode(record):
            (file or output.get_file("")).append(encode_record(event))
        elif type(record) is Series:
            (file or output.get_file("")).append(
                b"".join(map(encode_record_rows, encode_series(record)))
            )
        elif type(record) is Config:
            output.write_config(flatten_config(record.values), is_update=self._has_config)
            self._has_config = True

    def _open_in(self, directory: Path) -> EventFiles:
        if self._directory_lock.is_worker:  # Workers restart often, and can't connect to W&B.
            return EventFiles(directory, self.filename_suffix, reuses_files=True)
        return EventFiles(directory, self.filename_suffix, register_with_wandb)
