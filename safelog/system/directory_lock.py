"""Assigning a directory to each writer, so that no two live writers share a file."""

from __future__ import annotations

import itertools
import os
import re
import time
from pathlib import Path
from typing import Callable, Hashable

from safelog.errors import warn
from safelog.system import process
from safelog.system.files import StrPath
from safelog.system.inheritance import get_inherited_value
from safelog.system.locks import NamedLock, is_locked, try_acquire_lock
from safelog.system.signals import suppress

DAEMON_TIMEOUT_SECONDS = 60
EXTRA_WRITER_DIRECTORY = re.compile(r"(?:rank|worker|job)-\d+")
_MAX_WORKER_LOCKS = 64
_WORKER_LOCKS: dict[tuple[Path, int], DirectoryLock] = {}
"""By run directory and process id, the lock on a worker's subdirectory."""


class DirectoryLock:
    """Lets one writer write the output `name`, in `directory` or a subdirectory.

    Rank r > 0 gets the subdirectory `rank-r`, and a worker the first free `worker-n`. If a live
    writer already holds the directory, the new one gets `job-2`, `job-3` and so on. The lock is
    released when its process ends, so a restarted job gets its old directory back.

    Under srun or mpirun, the first task to arrive keeps the directory permanently, and the other
    tasks are treated as ranks.
    """

    leader: DirectoryLock | None = None
    """The lock whose directory this one tries first, so that a run's files move together."""
    original_id: Hashable = None
    """For a replica, the key under which the parent process exports its own directory."""

    def __init__(self, directory: StrPath, name: str, *, is_worker: bool = False) -> None:
        self._lock: NamedLock | None = None
        self._base_directory = Path(directory).expanduser().absolute()
        self.directory = self._base_directory
        """The directory that was locked last."""
        self._name = name
        self.is_worker = is_worker

    @property
    def role(self) -> str:
        """The directory's role in its run: "main", "rank", "worker" or "job"."""
        if self.directory == self._base_directory and self.directory.name != _get_rank_name():
            return "main"
        return self.directory.name.partition("-")[0]

    def get_preferred_directory(self) -> Path:
        """Return the directory that this writer gets unless another has locked it."""
        base = self._base_directory
        if self.leader:
            return self.leader.directory
        if self.is_worker:
            parent_directory = self.original_id and get_inherited_value(self.original_id)
            return _acquire_worker_directory(Path(parent_directory or base))
        rank_name = _get_rank_name()
        if rank_name in base.parts[-2:]:
            return base
        task = process.get_task_index()
        is_first = rank_name == "rank-0" if task is None else _is_owner(base, task)
        return base if is_first else base / rank_name

    def acquire(self) -> Path:
        """Return the locked directory, creating and locking it the first time."""
        if self._lock is None:
            self._lock_first_free(self.get_preferred_directory(), lambda directory: True)
        return self.directory

    def try_acquire(self) -> bool:
        """Try to lock the directory itself, with no fallback. Return whether that worked."""
        process.notify_after_fork(self)
        return self._try_lock(self._base_directory)

    def is_held(self) -> bool:
        return self._lock is not None and self._lock.is_held()

    def reacquire(self, is_free: Callable[[Path], bool]) -> Path:
        """Lock the same directory again, or a `job` subdirectory if another run now uses it."""
        if not (self.is_held() and is_free(self.directory)):
            self.release()
            self._lock_first_free((self.leader or self).directory, is_free)
        return self.directory

    def release(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            lock.release()

    def __del__(self) -> None:
        self.release()

    def _lock_first_free(self, first: Path, is_free: Callable[[Path], bool]) -> None:
        process.notify_after_fork(self)
        jobs = (first / f"job-{number}" for number in itertools.count(2))
        candidates = filter(is_free, itertools.chain([first], jobs))
        self.directory = next(filter(self._try_lock, candidates))

    def _try_lock(self, directory: Path) -> bool:
        directory.mkdir(parents=True, exist_ok=True)
        if not self.is_held():
            self.release()
            self._lock = try_acquire_lock(directory, self._name)
        if self._lock and not _wait_for_previous_daemon(directory / self._name):
            self.release()
        return self._lock is not None

    def _after_fork(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            lock.close()


def _wait_for_previous_daemon(path: Path) -> bool:
    """Return whether the file is free. A killed job's writer daemon may still be writing it."""
    deadline = time.monotonic() + DAEMON_TIMEOUT_SECONDS
    with suppress(OSError), open(path, "rb") as file:
        while is_locked(file):
            if time.monotonic() > deadline:
                warn(f"an earlier job is still writing {path}, so this one uses a subdirectory")
                return False
            time.sleep(0.01)
    return True


def _is_owner(directory: Path, task: int) -> bool:
    """Whether `task` was the first to use `directory`, in this job or an earlier one."""
    directory.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), open(directory / ".task", "x") as marker:
        marker.write(str(task))
    return (directory / ".task").read_text() == str(task)


def _get_rank_name() -> str:
    task = process.get_task_index()
    return f"rank-{process.get_rank() if task is None else task}"


def _acquire_worker_directory(parent: Path) -> Path:
    """Return the directory for all of this worker's files. After exit, another may reuse it."""
    key = parent, os.getpid()
    if key not in _WORKER_LOCKS:
        if len(_WORKER_LOCKS) >= _MAX_WORKER_LOCKS:
            _WORKER_LOCKS.pop(next(iter(_WORKER_LOCKS)), None)
        locks = (DirectoryLock(parent / f"worker-{n}", "worker") for n in itertools.count(1))
        _WORKER_LOCKS.setdefault(key, next(filter(DirectoryLock.try_acquire, locks)))
    return _WORKER_LOCKS[key].directory
