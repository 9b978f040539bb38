"""Appending through the writer daemon, buffering each chunk until it is written.

A message is at most PIPE_BUF bytes, so writing it to the pipe is atomic. Each message carries its
offset in the stream. Threads therefore need no lock, and an interrupted call can be repeated.
"""

from __future__ import annotations

import itertools
import math
import os
import select
import sys
import time
from collections import deque
from pathlib import Path
from typing import Any, Callable

from safelog.system import process
from safelog.system import writer_daemon as daemon
from safelog.system.process import WeakRegistry
from safelog.system.signals import reraise_user_exception, suppress
from safelog.system.synchronization import ReentrantLock, synchronized
from safelog.system.terminal import to_printable

MAX_UNWRITTEN_BYTES = 32 << 20
_POLL_INTERVAL_BYTES = 1 << 18
_WAIT_SECONDS = 0.1
_MIN_GAP_SECONDS = 1.0
_GAP_WAIT_FRACTION = 0.01
_START_TIMEOUT_SECONDS = 10
_WAIT_MESSAGE_DELAY_SECONDS = 10
_WAIT_MESSAGE = "safelog: waiting for the storage of {}. If you stop this job, writing continues."
_REPLY_BYTES = 1000 * daemon.REPLY.size
_STREAM_IDS = itertools.count()
_STREAMS: WeakRegistry[Stream] = WeakRegistry()


class DaemonConnection:
    """The pipes to one writer daemon."""

    def __init__(self) -> None:
        import fcntl
        import subprocess

        # In a new session it gets no Ctrl-C, and shells don't wait for it.
        child: Any = subprocess.Popen(
            [sys.executable, "-I", "-S", os.path.abspath(daemon.__file__)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
            cwd="/",
        )
        self.process = child
        self.is_alive = True
        """False once the daemon was killed or could not start, or the pipes are closed."""
        self._has_replied = False
        self._input = child.stdin.fileno()
        self._output = child.stdout.fileno()
        self._last_append_time = time.monotonic()
        self._wait_deadline = 0.0
        os.set_blocking(self._output, False)
        with suppress(OSError):  # Linux's F_SETPIPE_SZ, so that a burst needn't wait.
            fcntl.fcntl(self._input, 1031, 1 << 20)

    def wait_until_ready(self) -> bool:
        """Wait for the daemon's first reply, and return whether it is ready for data."""
        if not self._has_replied:
            self.send_message(daemon.QUERY, next(_STREAM_IDS), 0)
            self.read_replies(_START_TIMEOUT_SECONDS)
            if self._has_replied:
                self.process.wait()  # It exits after forking the actual daemon.
        return self._has_replied and self.is_alive

    def close_pipes(self) -> None:
        self.is_alive = False
        self.process.stdin.close()
        self.process.stdout.close()

    def send_message(self, type_id: int, stream_id: int, offset: int, data: bytes = b"") -> None:
        header = daemon.MESSAGE.pack(type_id, stream_id, offset, len(data))
        try:
            if self.is_alive:
                os.write(self._input, header + data)
        except BrokenPipeError as error:
            reraise_user_exception(error)
            self.is_alive = False

    def read_replies(self, timeout: float = 0) -> None:
        """Update the streams from the daemon's replies. Wait up to `timeout` for the first."""
        if timeout and self.is_alive:
            poll = select.poll()
            poll.register(self._output, select.POLLIN)
            poll.poll(1000 * timeout)
        while self.is_alive and (replies := self.process.stdout.read(_REPLY_BYTES)) is not None:
            if not replies:
                self.is_alive = False
            for state, stream_id, written in daemon.REPLY.iter_unpack(replies):
                self._has_replied = True
                reference = _STREAMS.references.get(stream_id)
                if reference and (stream := reference()):
                    stream.state = max(stream.state, state)
                    stream.written = max(stream.written, written)

    def record_append(self) -> float:
        """Return the time until which an append should wait for its write, or else 0.

        A container's exit kills the daemon too, and a program often logs last after a long
        evaluation. So the appends after a gap share a waiting time of 1% of that gap.
        """
        now = time.monotonic()
        gap = now - self._last_append_time
        self._last_append_time = now
        if gap >= _MIN_GAP_SECONDS:
            self._wait_deadline = now + _GAP_WAIT_FRACTION * gap
        return self._wait_deadline if now < self._wait_deadline else 0.0


class _SharedConnection:
    """This process's one daemon, which lasts for as long as some file uses it."""

    connection: DaemonConnection | None = None
    is_available = os.name == "posix" and bool(sys.executable) and not hasattr(sys, "frozen")

    def __init__(self) -> None:
        self.lock = ReentrantLock()
        self.users: set[int] = set()
        process.notify_after_fork(self)

    @synchronized
    def add_user(self, file: object) -> DaemonConnection | None:
        """Return the connection, or None. After one daemon has failed, no other is started."""
        if self.is_available:
            with suppress(OSError, RuntimeError):  # Out of processes, or Python is exiting.
                self.connection = self.connection or DaemonConnection()
            self.users.add(id(file))
            self.is_available = bool(self.connection and self.connection.wait_until_ready())
        return self.connection if self.is_available else None

    @synchronized
    def remove_user(self, file: object) -> None:
        self.users.discard(id(file))
        if not self.users and (connection := self.connection):
            self.connection = None
            connection.close_pipes()

    def _after_fork(self) -> None:
        """Close the child's pipes, so that the daemon sees end of input when the parent exits."""
        if self.connection:
            self.connection.close_pipes()
            self.connection.process.returncode = 0  # Only the parent may wait for it.
        self.connection = None
        self.users.clear()
        _STREAMS.references.clear()


_SHARED = _SharedConnection()
acquire_connection = _SHARED.add_user


class Stream:
    """The data that one file has sent to the daemon. Calls must not overlap."""

    def __init__(self, connection: DaemonConnection, path: Path, inode: int) -> None:
        self.path = str(path.absolute())
        self.state = daemon.OK
        self.written = 0
        self._connection = connection
        self._id = next(_STREAM_IDS)
        self._chunks: deque[tuple[int, bytes]] = deque([(0, b"")])
        """(offset, data) pairs. The last is kept even once written, to mark the stream's end."""
        self._sent = self._next_poll_offset = 0
        self._max_payload_size = select.PIPE_BUF - daemon.MESSAGE.size
        _STREAMS.add(self._id, self)
        connection.send_message(daemon.OPEN, self._id, inode, os.fsencode(self.path))

    @property
    def is_healthy(self) -> bool:
        return self.state == daemon.OK and self._connection.is_alive

    def append(self, chunk: bytes) -> None:
        start, last = self._chunks[-1]
        offset = start + len(last)
        if self._sent < offset:
            self._send_chunk(start, last)  # Its call was interrupted.
        self._chunks.append((offset, chunk))
        self._send_chunk(offset, chunk)
        if deadline := self._connection.record_append():
            self._wait_until_written(deadline)
        if offset >= self._next_poll_offset:
            self._next_poll_offset = offset + _POLL_INTERVAL_BYTES
            self.wait_for_writes(max_unwritten=MAX_UNWRITTEN_BYTES)
            self.discard_written()

    def discard_written(self) -> None:
        while len(self._chunks) > 1 and self._chunks[1][0] <= self.written:
            self._chunks.popleft()

    def wait_for_writes(self, max_unwritten: int = 0) -> None:
        """Wait until at most `max_unwritten` bytes are unwritten, or until an error."""
        self._connection.read_replies()
        while self.is_healthy and self._sent - self.written > max_unwritten:
            self._connection.send_message(daemon.QUERY, self._id, 0)
            time.sleep(_WAIT_SECONDS / 10)
            self._connection.read_replies()

    def close(self, count_written: Callable[[], int]) -> bytes:
        """Wait for the daemon to close the file, and return what it could not write.

        `count_written` is called if the daemon died without reporting how much it wrote.
        """
        if self.is_healthy:
            self._send_chunk(*self._chunks[-1])  # In case its call was interrupted.
        message_time = time.monotonic() + _WAIT_MESSAGE_DELAY_SECONDS
        while self.state != daemon.CLOSED and self._connection.is_alive:
            if time.monotonic() > message_time:
                message_time = math.inf
                with suppress(OSError):
                    print(_WAIT_MESSAGE.format(to_printable(self.path)), file=sys.stderr)
            self._connection.send_message(daemon.CLOSE, self._id, 0)
            self._connection.read_replies(_WAIT_SECONDS)
        written = self.written
        if self.state != daemon.CLOSED:
            written = max(written, count_written())
        _STREAMS.references.pop(self._id, None)
        return b"".join(chunk for _, chunk in self._chunks)[written - self._chunks[0][0] :]

    def _wait_until_written(self, deadline: float) -> None:
        self._connection.send_message(daemon.QUERY, self._id, 0)  # It ends the daemon's polling.
        while self.is_healthy and self.written < self._sent:
            timeout = deadline - time.monotonic()
            if timeout <= 0:
                break
            self._connection.read_replies(timeout)

    def _send_chunk(self, offset: int, chunk: bytes) -> None:
        start = 0
        while (end := start + self._max_payload_size) < len(chunk):
            self._connection.send_message(daemon.PART, self._id, offset + start, chunk[start:end])
            start = end
        self._connection.send_message(daemon.FINAL_PART, self._id, offset + start, chunk[start:])
        self._sent = offset + len(chunk)


def release_connection(file: object) -> None:
    """Stop the daemon if no other file uses it."""
    if id(file) in _SHARED.users:
        _SHARED.remove_user(file)


def is_in_use() -> bool:
    return _SHARED.connection is not None


def is_monitoring(directory: Path) -> bool:
    """Whether the daemon writes files under `directory`, and has reported no problem with them."""
    if not (connection := _SHARED.connection):
        return False
    connection.read_replies()
    prefix = f"{directory}{os.sep}"
    streams = [stream for stream in _STREAMS.list() if stream.path.startswith(prefix)]
    return bool(streams) and all(stream.is_healthy for stream in streams)


def wait_for_daemon() -> None:
    """Wait until this process's points are in their files, so that it can read them."""
    for stream in _STREAMS.list():
        stream.wait_for_writes()
