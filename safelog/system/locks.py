"""Locks between processes, which are released when their process exits."""

from __future__ import annotations

import os
from pathlib import Path
from typing import BinaryIO

from safelog.system import owner_files
from safelog.system.files import to_safe_name
from safelog.system.signals import reraise_user_exception, suppress


class NamedLock:
    """A lock that this process holds: a `flock` on an open file, or else an owner file."""

    def __init__(self, path: Path, file: BinaryIO | None = None) -> None:
        self._path = path
        self._file = file

    def is_held(self) -> bool:
        """Whether the lock's file is still at its path. It is not if the directory was deleted."""
        with suppress(OSError):
            status = self._path.stat()
            return self._file is None or os.path.samestat(status, os.fstat(self._file.fileno()))
        return False

    def release(self) -> None:
        if self.is_held():
            with suppress(OSError):
                self._path.unlink()
        self.close()

    def close(self) -> None:
        """Close this process's descriptor. In a forked child, the parent keeps the lock."""
        if self._file:
            self._file.close()


def try_acquire_lock(directory: Path, name: str) -> NamedLock | None:
    """Acquire the lock `name` in `directory`, or return None if another writer holds it."""
    path = _get_lock_path(directory, name)
    while not owner_files.has_local_locks(directory):
        file = open(path, "a+b", buffering=0)  # noqa: SIM115
        lock = NamedLock(path, file)
        is_acquired = _try_flock(file)
        if is_acquired is None:
            lock.release()
            break
        if is_acquired and lock.is_held():  # Its last holder may remove the file while we lock it.
            return lock
        with file:
            # If no writer holds it, a reader was briefly checking the lock, so try again.
            if not is_acquired and is_locked(file):
                return None
    return _try_acquire_owner_file(directory, to_safe_name(name))


def is_lock_held(directory: Path, name: str | None = None) -> bool:
    """Whether a live writer holds the lock `name`, or with None any lock. This creates no files."""
    paths = directory.glob(".*.lock") if name is None else [_get_lock_path(directory, name)]
    for path in paths:
        with suppress(OSError), open(path, "rb") as file:
            if is_locked(file):
                return True
    return owner_files.has_live_owner(directory, name and to_safe_name(name))


def is_locked(file: BinaryIO) -> bool:
    """Whether a writer holds a `flock` on the file. The check briefly takes a shared lock."""
    import portalocker

    if _try_flock(file, is_shared=True) is False:
        return True
    with suppress(OSError, portalocker.LockException):
        portalocker.unlock(file)
    return False


def _try_flock(file: BinaryIO, is_shared: bool = False) -> bool | None:
    """Return whether the lock was acquired, or None if the file system has no locks."""
    import portalocker

    try:
        mode = portalocker.LOCK_SH if is_shared else portalocker.LOCK_EX
        portalocker.lock(file, mode | portalocker.LOCK_NB)
    except portalocker.LockException as error:
        reraise_user_exception(error)
        return False if isinstance(error, portalocker.AlreadyLocked) else None
    return True


def _try_acquire_owner_file(directory: Path, name: str) -> NamedLock | None:
    path = owner_files.generate_owner_path(directory, name)
    lock = NamedLock(path)
    try:
        return lock if owner_files.try_acquire(path, name) else None
    except BaseException:
        lock.release()  # Unlike a `flock`, the file would outlive the lock object.
        raise


def _get_lock_path(directory: Path, name: str) -> Path:
    # TensorBoard would read any file with "tfevents" in its name, so `name` never has that.
    return directory / f".{to_safe_name(name)}.lock"
