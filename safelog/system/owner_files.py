"""Locks for storage on which `flock` fails, or excludes only the processes of one machine.

Each candidate creates an empty file whose name identifies its process, and has the lock if no other
such file belongs to a live process. A process on another machine, or in another container, can't be
checked, so it counts as live.
"""

from __future__ import annotations

import os
import re
import socket
import time
import zlib
from pathlib import Path
from typing import Iterator

from safelog.system.signals import suppress

_OWNER_FILE_NAME = re.compile(
    r"\.(?P<name>.+)\.(?P<machine>[0-9a-f]{8})-(?P<pid>\d+)-(?P<start_time>\d+)-[0-9a-f]{8}\.owner"
)
_LOCAL_LOCK_MOUNT = re.compile(r"fuse\..*|.*\b(?:nolock|localflock|local_lock=(?:all|flock))\b.*")
_ATTEMPT_COUNT = 3
_MAX_BACKOFF_SECONDS = 0.02


def has_local_locks(directory: Path) -> bool:
    """Whether the mount table says that another machine doesn't see a `flock` in `directory`."""
    with suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        device = directory.stat().st_dev
        for line in mounts:
            if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                file_system, *_, options = line.partition(" - ")[2].split()
                return bool(_LOCAL_LOCK_MOUNT.fullmatch(f"{file_system} {options}"))
    return False


def generate_owner_path(directory: Path, name: str) -> Path:
    """Return the path of a new candidate for the lock `name`, and create no file."""
    process = f"{_get_machine_id()}-{os.getpid()}-{_read_start_time(os.getpid()) or 0}"
    return directory / f".{name}.{process}-{os.urandom(4).hex()}.owner"


def try_acquire(path: Path, name: str) -> bool:
    """Create the owner file `path`, unless another process has the lock `name`.

    The caller has the path beforehand, so it can delete the file even if this call is interrupted.
    """
    for attempt in range(_ATTEMPT_COUNT):
        if attempt:  # Candidates that start simultaneously have both backed off.
            time.sleep(_MAX_BACKOFF_SECONDS * os.urandom(1)[0] / 255)
        path.write_bytes(b"")
        others = dict(_list_owners(path.parent, name))
        others.pop(path, None)
        if set(others.values()) <= {"dead"}:
            for file in others:
                file.unlink(missing_ok=True)
            return True
        path.unlink()
    return False


def has_live_owner(directory: Path, name: str | None) -> bool:
    """Whether a process on this machine has the lock `name`, or with None any lock."""
    return any(state == "live" for _, state in _list_owners(directory, name))


def _list_owners(directory: Path, name: str | None) -> Iterator[tuple[Path, str]]:
    """Yield each owner file with its process's state: "live", "dead" or "unknown"."""
    file_names: list[str] = []
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        file_names = os.listdir(directory)
    for file_name in file_names:
        owner = _OWNER_FILE_NAME.fullmatch(file_name)
        if not owner or name not in (None, owner["name"]):
            continue
        path = directory / file_name
        if owner["machine"] != _get_machine_id() or owner["start_time"] == "0":
            yield path, "unknown"
        elif _read_start_time(int(owner["pid"])) == owner["start_time"]:
            yield path, "live"
        else:
            yield path, "dead"


def _get_machine_id() -> str:
    """Return an identifier of the set of processes whose ids this process can look up."""
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return f"{zlib.crc32(f'{socket.gethostname()} {namespace}'.encode()):08x}"


def _read_start_time(pid: int) -> str | None:
    """Return the start time of a live process, since a later process may reuse its id."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
        is_zombie = fields[0] == "Z"
        return None if is_zombie else fields[19]
    return None
