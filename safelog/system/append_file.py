"""An append-only file that is written in atomic chunks, and can be restored if it is deleted."""

from __future__ import annotations

import contextlib
import errno
import os
import time
from pathlib import Path
from time import perf_counter
from typing import Iterator, Union

from safelog.errors import WriteError
from safelog.system import segments, writer_client
from safelog.system.files import is_disk_full
from safelog.system.process import WeakRegistry
from safelog.system.segmented_file import CHUNK_BYTES, SegmentedFile, is_write_once
from safelog.system.signals import reraise_user_exception, suppress

_SYNC_UNSUPPORTED_ERRNOS = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)
_SLOW_SECONDS = 0.00025
_MIN_BYTES_PER_SECOND = 50e6
_MAX_SLOW_WRITES = 8
_STALL_SECONDS = 1.0
_OPEN_FILES: WeakRegistry[AppendFile] = WeakRegistry()


class AppendFile:
    """A file whose data has reached the operating system by the time `append` returns.

    The data is written directly, or piped to the writer daemon if storage is slow.

    Attributes:
        size: How many bytes the file must hold, once all is written.
        is_slow: Whether appends go to the daemon.
    """

    is_slow = False
    _stream: writer_client.Stream | None = None
    _min_seconds = 0.0
    """The shortest time that any of the current streak of slow writes took."""
    _unwritten = b""
    """Data that the daemon could not write. It must be written before any later data."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = open(path, "a+b", buffering=0)  # noqa: SIM115
        self.size = self._file.tell()
        self._has_failed = False
        self._slow_count = 0
        self._status = os.fstat(self._file.fileno())
        _OPEN_FILES.add(id(self), self)

    @property
    def files(self) -> list[AppendFile]:
        return [self]

    @property
    def is_reentrant(self) -> bool:
        """Whether a signal handler may append during an append. The daemon's stream can't."""
        return not self.is_slow

    def append(self, data: bytes) -> None:
        """Write all of `data`, or raise and truncate the part that was written."""
        if self.is_slow and self._send_to_daemon(data):
            return
        start = perf_counter()
        try:
            written = self._file.write(data)
        except OSError as error:
            self._record_failure(error)
            raise
        seconds = perf_counter() - start
        if seconds > _SLOW_SECONDS:
            self._record_slow_write(seconds - written / _MIN_BYTES_PER_SECOND)
        else:
            self._slow_count = 0
        if written != len(data):
            self._write_remainder(data, written)
        self.size += len(data)

    def truncate(self, size: int) -> None:
        os.truncate(self.path, size)
        self.size = size

    def drain(self) -> None:
        """Wait for the daemon, then write what it couldn't. If that fails, keep it for later."""
        if self._stream:
            start = self._stream_start
            self._unwritten = self._stream.close(lambda: self._file.seek(0, os.SEEK_END) - start)
            self._stream = None
        with suppress(OSError):
            self.write_pending()

    def discard_written(self) -> None:
        if self._stream:
            self._stream.discard_written()

    def write_pending(self) -> None:
        """Write the data that the daemon could not write, or raise."""
        try:
            while self._unwritten:
                self._unwritten = self._unwritten[self._file.write(self._unwritten) :]
        except OSError as error:
            self._record_failure(error)
            raise

    def reopen(self) -> None:
        if self._file.closed:
            self._file = open(self.path, "a+b", buffering=0)  # noqa: SIM115

    def sync(self) -> None:
        self.drain()
        self.write_pending()
        with self._raise_deferred_errors():
            if not self._file.closed:
                os.fsync(self._file.fileno())
            elif self.path.exists():
                with open(self.path, "ab") as file:
                    os.fsync(file.fileno())

    def close(self) -> None:
        self.drain()
        writer_client.release_connection(self)
        with self._raise_deferred_errors(), contextlib.closing(self._file):
            try:
                self.write_pending()
            finally:
                self._unwritten = b""

    def read_chunks(self, start: int = 0) -> Iterator[bytes]:
        """Read the open file, which works even if it has been deleted."""
        self.drain()
        self._file.seek(start)
        while chunk := self._file.read(CHUNK_BYTES):
            yield chunk

    def is_at_path(self) -> bool:
        with suppress(OSError):
            status = os.stat(self.path)
            is_same = self._file.closed or os.path.samestat(status, os.fstat(self._file.fileno()))
            return is_same and status.st_size >= self.size - len(self._unwritten)
        return False

    def is_usable(self) -> bool:
        return not self._has_failed and self.is_at_path()

    def can_restore_to(self, path: Path) -> bool:
        """Whether `path` is free, or holds this file or an earlier copy of it."""
        with suppress(OSError, ValueError), open(path, "rb") as other:
            if not os.path.sameopenfile(other.fileno(), self._file.fileno()):
                is_prefix = all(own.startswith(other.read(len(own))) for own in self.read_chunks())
                return is_prefix and not other.read(1)
        return True

    def restore_to(self, path: Path) -> bool:
        """Append to `path` the bytes of this file that it lacks. Return whether it is complete."""
        with contextlib.closing(AppendFile(path)) as copy:
            missing = self.read_chunks(copy.size)
            while True:
                chunk = b""
                with suppress(OSError, ValueError):  # It is stale, or closed.
                    chunk = next(missing, b"")
                if not chunk and self._unwritten and copy.size + len(self._unwritten) == self.size:
                    copy.append(self._unwritten)
                    self._unwritten = b""
                if not chunk:
                    return copy.size >= self.size
                copy.append(chunk)

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
            if self.is_slow:
                writer_client.release_connection(self)

    def _send_to_daemon(self, data: bytes) -> bool:
        """Send `data` to the daemon, or return False if the caller must write it."""
        if not (self._stream and self._stream.is_healthy):
            had_error = bool(self._stream or self._unwritten)
            self.drain()
            self.write_pending()
            if had_error or self._file.closed:
                return False
            connection = writer_client.acquire_connection(self)
            if not connection:
                return False
            self._stream_start = self.size
            self._stream = writer_client.Stream(connection, self.path, self._status.st_ino)
        self._stream.append(data)
        self.size += len(data)
        return True

    def _record_slow_write(self, seconds: float) -> None:
        """Switch to the daemon after several slow writes in a row, or one very slow write.

        One slow write is not enough, since the scheduler may have caused it.
        """
        if seconds > _SLOW_SECONDS:
            self._min_seconds = min(seconds, self._min_seconds) if self._slow_count > 0 else seconds
            self._slow_count += 1
        if self._slow_count >= _MAX_SLOW_WRITES and _is_gil_contention(self._min_seconds):
            self._slow_count = -10 * _MAX_SLOW_WRITES
        if self._slow_count >= _MAX_SLOW_WRITES or seconds > _STALL_SECONDS:
            for file in _OPEN_FILES.list():
                if file._status.st_dev == self._status.st_dev:
                    file.is_slow = True

    def _record_failure(self, error: OSError) -> None:
        reraise_user_exception(error)
        self._has_failed |= not is_disk_full(error)  # A stale descriptor never works again.

    def _write_remainder(self, data: bytes, written: int) -> None:
        try:
            while written < len(data):
                written += self._file.write(data[written:])
        except BaseException:
            self._has_failed = True  # A reader may have seen the partly written data.
            with suppress(OSError):
                self._file.truncate(os.fstat(self._file.fileno()).st_size - written)
            raise

    @contextlib.contextmanager
    def _raise_deferred_errors(self) -> Iterator[None]:
        """Raise WriteError for a failed write that a network mount reports at sync or close."""
        try:
            yield
        except OSError as error:
            reraise_user_exception(error)
            if error.errno not in _SYNC_UNSUPPORTED_ERRNOS:
                raise WriteError(f"{self.path} may lack points: {error}") from error


LogFile = Union[AppendFile, SegmentedFile]


def open_log_file(path: Path) -> LogFile:
    """Open `path` for appending, in the way that its storage allows."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_write_once(path.parent):
        return SegmentedFile(path)
    segments.merge_segments(path)  # The directory may have been copied from such storage.
    return AppendFile(path)


def _is_gil_contention(seconds: float) -> bool:
    """Whether it can take that long just to get the GIL back after releasing it.

    A write releases the GIL, so a busy thread can make it look slow on any disk. That thread
    may not be scheduled each time, so there are several attempts.
    """
    for _ in range(_MAX_SLOW_WRITES):
        start = perf_counter()
        time.sleep(1e-6)
        if seconds < perf_counter() - start + _SLOW_SECONDS:
            return True
    return False
