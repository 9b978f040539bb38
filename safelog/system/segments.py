"""Files that continue in segments, because their storage can't append to them.

`NAME.part-OFFSET` holds the bytes of the file `NAME` from that offset on, up to the next segment's
offset. A segment therefore supersedes any partly written data at the end of the previous one.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import shutil
import tempfile
import zlib
from pathlib import Path
from typing import IO, Any, ContextManager, Iterator

from safelog.system import owner_files
from safelog.system.files import write_atomically
from safelog.system.signals import suppress

SEGMENT_NAME = re.compile(r"(?P<file_name>.+)\.part-(?P<offset>\d{15})")


def get_segment_path(path: Path, offset: int) -> Path:
    """Return the path of the data from `offset` on, which for 0 is the file itself."""
    return path.with_name(f"{path.name}.part-{offset:015}") if offset else path


def list_offsets(path: Path) -> list[int]:
    """Return the offsets of the file's segments in order, starting with 0."""
    offsets = [0]
    with suppress(OSError):
        for match in map(SEGMENT_NAME.fullmatch, os.listdir(path.parent)):
            if match and match["file_name"] == path.name:
                offsets.append(int(match["offset"]))
    return sorted(offsets)


def stat_joined(path: Path) -> tuple[int, float]:
    """Return the size and the modification time of the file with its segments."""
    offset = list_offsets(path)[-1]
    status = get_segment_path(path, offset).stat()
    return offset + status.st_size, status.st_mtime


def open_joined(path: Path) -> ContextManager[IO[bytes]]:
    """Open the file for reading. If it has segments, open a joined temporary copy."""
    offsets = _list_readable_offsets(path)
    if len(offsets) > 1:
        return _join_segments(path, offsets)
    return open(path, "rb", buffering=1 << 20)


@contextlib.contextmanager
def map_joined(path: Path) -> Iterator[Any]:
    """Map the file with its segments into memory. It must not be empty."""
    with open_joined(path) as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def read_first_bytes(path: Path, size: int) -> bytes:
    _list_readable_offsets(path)
    with open(path, "rb") as file:
        return file.read(size)


def get_upload_lock_name(path: Path) -> str:
    """Return the name of the owner file that exists while the file's last segment is open."""
    # TensorBoard would read a file with "tfevents" in its name.
    return f"upload-{zlib.crc32(os.fsencode(path.name)):08x}"


def merge_segments(path: Path) -> None:
    """Replace the file and its segments by one file. The content is the same at every step."""
    offsets = list_offsets(path)
    if len(offsets) > 1:
        with _join_segments(path, offsets) as joined, write_atomically(path) as temporary_path:  # noqa: SIM117
            with open(temporary_path, "wb") as merged:
                shutil.copyfileobj(joined, merged)
        for offset in offsets[1:]:
            get_segment_path(path, offset).unlink()


def _list_readable_offsets(path: Path) -> list[int]:
    """Omit a segment that is being written. Opening it would block for seconds, and then fail."""
    offsets = list_offsets(path)
    if owner_files.has_live_owner(path.parent, get_upload_lock_name(path)):
        offsets.pop()
    if not offsets:
        raise BlockingIOError(
            "a running job is still uploading it; it can be read after flush() or within minutes"
        )
    return offsets


@contextlib.contextmanager
def _join_segments(path: Path, offsets: list[int]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as joined:
        for offset in offsets:
            joined.seek(min(offset, joined.tell()))
            joined.truncate()
            with open(get_segment_path(path, offset), "rb") as segment:
                shutil.copyfileobj(segment, joined)
        joined.seek(0)
        yield joined
