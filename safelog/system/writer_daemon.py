"""The process that appends to files on slow storage, so that training needn't wait.

It is run as a script, and imports only the standard library so that it starts quickly. It reads
messages until its input ends, which also happens when the training process is killed. It then
writes what is left, and exits.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import struct
import threading
import time

MESSAGE = struct.Struct("<BQQH")
"""The message type, the stream id, an offset in the stream, and the length of the payload."""
OPEN, PART, FINAL_PART, QUERY, CLOSE = range(5)
"""The message types.

OPEN carries an inode and a path. A long chunk is sent as several PARTs and a FINAL_PART.
QUERY and CLOSE get a reply, and are idempotent.
"""
REPLY = struct.Struct("<BQQ")
"""The state, the stream id, and how many of its bytes are written."""
OK, FAILING, CLOSED = range(3)

_POLL_SECONDS = 0.01
_MAX_POLLS = 50
_RETRY_SECONDS = 0.1
_MAX_FINAL_ATTEMPTS = 100
_CLOSED_STREAM_SIZES: dict[int, int] = {}


class _File:
    def __init__(self, path: bytes, inode: int) -> None:
        self.path = path
        self.inode = inode
        self.descriptor = -1
        self.chunks: list[bytes] = []
        self.parts = bytearray()
        self.received = self.written = 0
        self.is_closing = False

    def add_part(self, offset: int, data: bytes, is_last: bool) -> None:
        """Store incoming data, skipping any chunk that was resent after an interrupt."""
        if offset >= self.received:
            self.parts[offset - self.received :] = data
            if is_last and self.parts:
                self.chunks.append(bytes(self.parts))
                self.received += len(self.parts)
                self.parts = bytearray()

    def write(self) -> bool:
        """Write the received chunks. Return whether that worked and the file is at its path."""
        try:
            if self.descriptor < 0:
                self._open()
            count = len(self.chunks)
            while count:
                batch = b"".join(self.chunks[:count])
                written = os.write(self.descriptor, batch)
                rest = [batch[written:]] if written < len(batch) else []
                self.chunks[:count] = rest
                count = len(rest)
                self.written += written
            status = os.stat(self.path)
            return status.st_ino == self.inode and status.st_size >= self.written
        except OSError:
            self.close()  # A stale descriptor never works again.
            return False

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        with contextlib.suppress(OSError):
            os.close(descriptor)

    def _open(self) -> None:
        import fcntl

        self.descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        if os.fstat(self.descriptor).st_ino != self.inode:
            raise FileNotFoundError
        with contextlib.suppress(OSError):  # A job that restarts waits for this lock.
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _receive_messages(files: dict[int, _File], has_messages: threading.Event) -> None:
    """Read messages. This runs in its own thread, so the pipe drains while a write is stalled."""
    data = b""
    while chunk := os.read(0, 1 << 20):
        data += chunk
        start = 0
        while (body := start + MESSAGE.size) <= len(data):
            message_type, stream_id, offset, length = MESSAGE.unpack_from(data, start)
            if body + length > len(data):
                break
            start = body + length
            content = data[body:start]
            if message_type == OPEN:
                files[stream_id] = _File(content, offset)
            elif file := files.get(stream_id):
                if message_type == CLOSE:
                    file.is_closing = True
                elif message_type == QUERY:
                    _send_reply(OK, stream_id, file.written)
                else:
                    file.add_part(offset, content, message_type == FINAL_PART)
            else:
                # The stream is already closed, so repeat the reply in case it was missed.
                _send_reply(CLOSED, stream_id, _CLOSED_STREAM_SIZES.get(stream_id, 0))
        data = data[start:]
        has_messages.set()
        # Poll for a while, since waking a blocked reader costs the sender more than the write.
        for _ in range(_MAX_POLLS if len(chunk) < 1 << 16 and message_type < QUERY else 0):
            time.sleep(_POLL_SECONDS)
            if select.select([0], [], [], 0)[0]:
                break


def _send_reply(state: int, stream_id: int, written: int) -> None:
    # Losing a reply is harmless: the next one has the same information.
    with contextlib.suppress(OSError):
        os.write(1, REPLY.pack(state, stream_id, written))


def main() -> None:
    if os.fork():  # The job then neither waits for it as a child, nor kills it with its tree.
        os._exit(0)
    # A scheduler signals every process of a job, and the training process may still want to log.
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):
        signal.signal(getattr(signal, name), signal.SIG_IGN)
    os.set_blocking(1, False)
    files: dict[int, _File] = {}
    has_messages = threading.Event()
    has_ended = threading.Event()

    def run_receiver() -> None:
        try:
            _receive_messages(files, has_messages)
        finally:
            has_ended.set()
            has_messages.set()

    threading.Thread(target=run_receiver, daemon=True).start()
    remaining_attempts = _MAX_FINAL_ATTEMPTS
    while remaining_attempts:
        has_messages.clear()
        is_last = has_ended.is_set()
        has_error = False
        for stream_id, file in files.copy().items():
            is_closing = file.is_closing
            if file.chunks or is_closing:
                state = OK if file.write() else FAILING
                has_error |= state == FAILING and bool(file.chunks)
                if is_closing:
                    file.close()
                    state = CLOSED
                    _CLOSED_STREAM_SIZES[stream_id] = file.written
                    del files[stream_id]
                _send_reply(state, stream_id, file.written)
        if is_last and not has_error:
            return
        if is_last:
            remaining_attempts -= 1
        has_messages.wait(_RETRY_SECONDS if has_error else None)


if __name__ == "__main__":
    main()
