"""Videos as MP4 files."""

from __future__ import annotations

import functools
import importlib
import shutil
from pathlib import Path

from safelog.records import Record, Video
from safelog.sinks.documents import AtomicFiles
from safelog.sinks.folder import DirectorySink
from safelog.system.files import StrPath, format_file_stem


class VideoSink(DirectorySink[AtomicFiles]):
    """Writes each video as `<key>-<step>.mp4`. A repeated name gets a number.

    Args:
        directory: The run's directory.
        subfolder: The directory within it that gets the files.

    Example:
        >>> logger = Logger(sinks=[VideoSink("runs/ppo", subfolder="videos")])
    """

    stores = frozenset({"mp4"})
    takes_series = True
    subdirectory = "videos"

    def __init__(self, directory: StrPath, *, subfolder: str = "") -> None:
        super().__init__(directory, "videos")
        self.subdirectory = subfolder
        if not self._is_replica:
            self._directory_lock.get_preferred_directory().mkdir(parents=True, exist_ok=True)
        importlib.import_module("safelog.video.encode")  # A broken encoder fails now, not mid-run.

    def write(self, record: Record) -> None:
        if isinstance(record, Video) and record.mp4:
            name = format_file_stem(record.key, record.step) + ".mp4"
            (self._output or self._open()).add(name, functools.partial(shutil.copyfile, record.mp4))

    def _open_in(self, directory: Path) -> AtomicFiles:
        return AtomicFiles(directory / self.subdirectory)


class FallbackVideoSink(VideoSink):
    """Gets a video only if its preview in TensorBoard had to be downsampled."""

    stores = frozenset({"mp4 if downsampled"})
