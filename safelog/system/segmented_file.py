"""Appending on write-once storage, such as a bucket that rclone has mounted.

There, a file can be written only from its start and through one descriptor, and it can't be read
meanwhile. Closing any copy of that descriptor ends the upload, and every child process does that.
"""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import BinaryIO, Iterator

from safelog.errors import WriteError
from safelog.system import owner_files, segments
from safelog.system.files import get_temporary_path, is_disk_full
from safelog.system.signals import reraise_user_exception, suppress

MAX_UPLOAD_SECONDS = 120
"""The age at which a segment is closed, since a bucket has its data only from then on."""
CHUNK_BYTES = 1 << 20
_IS_WRITE_ONCE_BY_DEVICE: dict[int, bool] = {}


def is_write_once(directory: Path) -> bool:
    """Whether a closed file in `directory` can't be continued. Each device is tested once."""
    device = directory.stat().st_dev
    if device not in _IS_WRITE_ONCE_BY_DEVICE:
        probe = get_temporary_path(directory)
        # If not even a new file can be written, the caller's own write reports the error.
        with suppress(OSError):
            try:
                probe.write_bytes(b"0")
                _IS_WRITE_ONCE_BY_DEVICE[device] = not _try_append(probe)
            finally:
                probe.unlink()
    return _IS_WRITE_ONCE_BY_DEVICE.get(device, False)


def _try_append(path: Path) -> bool:
    try:
        with open(path, "a+b", buffering=0) as file:
            file.write(b"1")
    except OSError as error:
        reraise_user_exception(error)
        if is_disk_full(error):
            raise
        return False
    return True


class SegmentedFile:
    """Has the interface of `AppendFile`, and starts a segment whenever an upload has ended.

    Args:
        path: The file, which may already exist and have segments.
        merges_on_close: Whether `close` replaces the segments by one file.
    """

    is_reentrant = False
    _segment: BinaryIO | None = None
    _has_owner_file = False

    def __init__(self, path: Path, merges_on_close: bool = True) -> None:
        self.path = path
        self.size = self._read_stored_size()
        self._merges_on_close = merges_on_close
        self._upload_deadline = 0.0
        self._loss_reason = ""
        self._pid = os.getpid()
        self._lock_name = segments.get_upload_lock_name(path)
        # Every segment uses this one path, so a failed deletion is repeated after the next one.
        self._owner_file = owner_files.generate_owner_path(path.parent, self._lock_name)

    @property
    def files(self) -> list[SegmentedFile]:
        return [self]

    def append(self, data: bytes) -> None:
        """Write all of `data`, or raise. The next segment supersedes a partial write."""
        if self._segment and time.monotonic() < self._upload_deadline:
            with suppress(OSError):
                self._write_all(self._segment, data)
                return
        self._write_all(self._start_segment(), data)

    def truncate(self, size: int) -> None:
        self._end_segment()
        for offset in reversed(segments.list_offsets(self.path)):
            if offset > size:
                segments.get_segment_path(self.path, offset).unlink()
        self.size = size
        self._start_segment()
        self._end_segment()

    def sync(self) -> None:
        self._end_segment()
        if self._loss_reason:
            raise WriteError(f"{self.path} may lack points: {self._loss_reason}")

    def close(self) -> None:
        self.sync()
        if self._merges_on_close:
            with suppress(OSError):  # Readers join the segments that remain.
                segments.merge_segments(self.path)

    def read_chunks(self, start: int = 0) -> Iterator[bytes]:
        self._end_segment()
        if self.size:
            with segments.open_joined(self.path) as file:
                file.seek(start)
                while chunk := file.read(min(CHUNK_BYTES, self.size - file.tell())):
                    yield chunk

    def is_at_path(self) -> bool:
        with suppress(OSError):
            return self._read_stored_size() >= self.size
        return False

    is_usable = is_at_path

    def can_restore_to(self, path: Path) -> bool:
        return True

    def restore_to(self, path: Path) -> bool:
        """Return whether nothing is missing. Deleted data can't be read back from this storage."""
        self._end_segment()
        return path == self.path and self.is_at_path()

    def drain(self) -> None:
        """No writer daemon is used, since it couldn't open the file."""

    discard_written = write_pending = reopen = drain

    def __del__(self) -> None:
        self._end_segment()

    def _write_all(self, segment: BinaryIO, data: bytes) -> None:
        deadline = self._upload_deadline
        self._upload_deadline = 0.0  # If this call fails or is interrupted, the segment ends.
        written = 0
        while written < len(data):
            written += segment.write(data[written:])
        self.size += written
        self._upload_deadline = deadline

    def _start_segment(self) -> BinaryIO:
        self._end_segment()
        stored_size = self._read_stored_size()
        if stored_size < self.size:
            self._loss_reason = f"{self.size - stored_size:,} bytes that were written are missing"
            self.size = stored_size
        path = segments.get_segment_path(self.path, self.size)
        self._has_owner_file = True
        owner_files.try_acquire(self._owner_file, self._lock_name)
        self._segment = open(path, "wb", buffering=0)  # noqa: SIM115
        self._upload_deadline = time.monotonic() + MAX_UPLOAD_SECONDS
        return self._segment

    def _end_segment(self) -> None:
        segment, self._segment = self._segment, None
        try:
            if segment:
                segment.close()
        except OSError as error:
            reraise_user_exception(error)
            self._loss_reason = str(error)
        if self._has_owner_file and os.getpid() == self._pid:
            with suppress(OSError):
                self._owner_file.unlink()
            self._has_owner_file = False

    def _read_stored_size(self) -> int:
        with suppress(FileNotFoundError):
            return segments.stat_joined(self.path)[0]
        return 0
