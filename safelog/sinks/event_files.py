"""The event files that one writer has open: one in its directory, and one in each subdirectory."""

from __future__ import annotations

import os
import socket
import time
from pathlib import Path
from typing import Any, Callable

from safelog.errors import InputError
from safelog.formats import summaries
from safelog.formats.events import decode_records, encode_record
from safelog.formats.hparams import encode_session_start_event
from safelog.system.append_file import AppendFile, LogFile, open_log_file
from safelog.system.files import to_safe_path, write_atomically
from safelog.system.segmented_file import SegmentedFile, is_write_once
from safelog.system.signals import suppress

_PREFIX = "events.out.tfevents."
_CONFIG_FILE = _PREFIX + "0000000000.config"
_MAX_OPEN_FILES = 32
_MAX_REUSED_BYTES = 1 << 19


class _EventFile(AppendFile):
    def can_restore_to(self, path: Path) -> bool:
        """If this file was deleted and a newer one exists, another run uses the directory."""
        if path.exists():
            return super().can_restore_to(path)
        return not any(other.name > path.name for other in path.parent.glob(f"{_PREFIX}*"))


def _encode_file_header() -> bytes:
    return encode_record(summaries.encode_version_event(time.time()))


def _open_event_file(directory: Path, suffix: str, reused_path: Path | None) -> LogFile:
    """Open a new event file in `directory`, or else the one at `reused_path`."""
    # Readers sort the files by name, and W&B reads only those whose name includes the hostname.
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    name = f"{_PREFIX}{seconds}.{socket.gethostname()}.{nanoseconds:09}.{os.getpid()}{suffix}"
    path = reused_path or directory / name
    directory.mkdir(parents=True, exist_ok=True)
    # TensorBoard reads a segment as the next event file, and would read a merged one again.
    is_segmented = is_write_once(directory)
    file = SegmentedFile(path, merges_on_close=False) if is_segmented else _EventFile(path)
    try:
        if not reused_path:
            file.append(_encode_file_header())
    except OSError:
        path.unlink(missing_ok=True)  # Otherwise retries on a full disk leave many empty files.
        raise
    return file


class EventFiles:
    """Manages the event files of a directory and its subdirectories.

    Only the most recently used subdirectories keep their files open. `on_open` is called with each
    directory before its file is first opened.
    """

    def __init__(
        self,
        directory: Path,
        suffix: str = "",
        on_open: Callable[[Path], object] = id,
        reuses_files: bool = False,
    ) -> None:
        self._directory = directory
        self._config_files: list[LogFile] = []
        self._on_open = on_open
        self._reuses_files = reuses_files
        self._suffix = suffix
        self.main: LogFile | None = None
        self._by_name: dict[str, LogFile] = {}
        self._by_directory: dict[Path, LogFile] = {}
        self._open_subruns: dict[LogFile, LogFile] = {}

    @property
    def files(self) -> list[LogFile]:
        return [*self._config_files, *self._by_directory.values()]

    def write_config(self, settings: dict[str, Any], is_update: bool = False) -> None:
        """Write the config for the hparams tab.

        TensorBoard shows the first config that it reads, so one that may follow another, as after
        a resume, goes in a file whose name sorts before the others.
        """
        event = encode_record(encode_session_start_event(settings, 0, time.time()))
        own_paths = {file.path for file in self._by_directory.values()}
        if is_update or not own_paths.issuperset(self._directory.glob(f"{_PREFIX}*")):
            self._config_files = []  # Windows can't replace an open file.
            with write_atomically(self._directory / _CONFIG_FILE) as temporary_path:
                temporary_path.write_bytes(_encode_file_header() + event)
            self._config_files = [open_log_file(self._directory / _CONFIG_FILE)]
        else:
            self.get_file("").append(event)

    def get_file(self, subdirectory: str) -> LogFile:
        """Return the open file of a subdirectory, or with "" that of the directory itself."""
        if subdirectory not in self._by_name:
            directory = to_safe_path(self._directory, subdirectory)
            if directory not in self._by_directory:
                self._on_open(directory)
                reused_path = _find_reusable_file(directory) if self._reuses_files else None
                file = _open_event_file(directory, self._suffix, reused_path)
                self._by_directory.setdefault(directory, file)
            self._by_name[subdirectory] = self._by_directory[directory]
            self.main = self._by_directory.get(self._directory)
        file = self._by_name[subdirectory]
        if file is not self.main:
            file.reopen()
            self._open_subruns[file] = self._open_subruns.pop(file, file)
            if len(self._open_subruns) > _MAX_OPEN_FILES:
                self._open_subruns.pop(next(iter(self._open_subruns))).close()
        return file

    def sync(self) -> None:
        for file in self.files:
            file.sync()

    def close(self) -> None:
        for file in self.files:
            file.close()


def _find_reusable_file(directory: Path) -> Path | None:
    """Return the newest file if it is small and undamaged, since TensorBoard stops at damage."""
    newest = max(directory.glob(f"{_PREFIX}[1-9]*"), default=None)
    damage: list[str] = []
    with suppress(InputError, OSError):
        if newest and not is_write_once(directory) and newest.stat().st_size <= _MAX_REUSED_BYTES:
            events = list(decode_records(newest.read_bytes(), damage.append))
            if events and not damage:
                return newest
    return None
