"""The base of the sinks that write files."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Generic, Hashable, Protocol, Sequence, TypeVar

from safelog.errors import WriteError
from safelog.pickling import Picklable
from safelog.records import Sink
from safelog.system import inheritance, writer_client
from safelog.system.append_file import LogFile, open_log_file
from safelog.system.directory_lock import DirectoryLock
from safelog.system.files import StrPath, check_local_path
from safelog.system.signals import suppress


class Output(Protocol):
    """What a sink writes to. It may list its LogFiles as `files`, to have them restored."""

    def sync(self) -> None: ...

    def close(self) -> None: ...


_MAX_EARLIER_FILES = 16
_MAX_CLOSED_OUTPUTS = 64
_CLOSED_PATHS: dict[tuple[Path, str], list[Path]] = {}
"""By directory and output name, the files that this process has closed, for the next sink."""
_RUNTIME_ATTRIBUTES = ("_name", "_directory_lock", "_output", "_earlier", "_is_replica", "_call_id")
_Output = TypeVar("_Output", bound=Output)


class DirectorySink(Sink, Picklable, Generic[_Output]):
    """Gives each rank, worker and live job an output of its own, and keeps that at its path.

    A subclass creates that output in `_open_in`, and writes to `self._output or self._open()`.
    """

    _earlier: Sequence[LogFile] = ()
    """The files of earlier outputs, kept open so that they too can be restored."""
    _is_replica = False
    """Whether the sink repeats one of the parent process. If so, its set-up opens nothing."""

    def __init__(self, directory: StrPath, name: str) -> None:
        check_local_path(directory)
        self._name = name
        self._directory_lock = DirectoryLock(directory, name)
        self._output: _Output | None = None
        self._call_id = inheritance.create_call_id(name)
        if inheritance.is_reimporting_main():
            self._is_replica = True
            self._directory_lock.original_id = self._call_id
        else:
            inheritance.export_to_children(self)

    def export_state(self) -> dict[Hashable, Any]:
        return {self._call_id: str(self._directory_lock.directory)}

    @property
    def is_reentrant(self) -> bool:  # type: ignore[override]
        """Plain appends can interleave. Opening, rewriting and using the daemon can't."""
        if not hasattr(self._output, "files") or getattr(self._output, "is_rewriting", False):
            return False
        return all(file.is_reentrant for file in self._list_files())

    def recover(self) -> str | None:
        """Reopen files that were deleted, replaced or went stale, and report any that was restored.

        Raises:
            WriteError: Some of what was written can't be read any more.
        """
        output = self._output
        files = self._list_files()
        if writer_client.is_monitoring(self._directory_lock.directory):  # A stat could block.
            for file in files:
                file.discard_written()
            return None
        self.drain()
        if not (output or files):
            return None
        if self._directory_lock.is_held() and all(file.is_usable() for file in files):
            return None
        old = self._directory_lock.directory
        names = {file: file.path.relative_to(old) for file in files}
        was_moved = not all(file.is_at_path() for file in files)
        try:
            self._output = None  # The next write opens the files, as after a restart.
            new = self._directory_lock.reacquire(
                lambda target: all(f.can_restore_to(target / names[f]) for f in files)
            )
            are_complete = [file.restore_to(new / names[file]) for file in files]
        except BaseException:
            self._output = output  # The old files may hold the only copy.
            raise
        self._reopen_earlier_files([new / name for name in names.values()])
        with suppress(WriteError):
            if output:
                output.close()
        if not all(are_complete) or (output and not hasattr(output, "files")):
            raise WriteError(f"files in {old} have lost points that were written to them")
        message = f"files in {old} were deleted or replaced, and have been put back in {new}"
        return message if was_moved else None

    def drain(self) -> None:
        """Wait until the writer daemon has written all that it was sent."""
        for file in self._list_files():
            file.drain()

    def flush(self) -> None:
        for output in filter(None, [self._output, *self._earlier]):
            output.sync()

    def close(self) -> None:
        if files := self._list_files():
            _CLOSED_PATHS[self._directory_lock.directory, self._name] = [f.path for f in files]
            if len(_CLOSED_PATHS) > _MAX_CLOSED_OUTPUTS:
                _CLOSED_PATHS.pop(next(iter(_CLOSED_PATHS)), None)
        output, self._output, self._earlier = self._output, None, ()
        try:
            if output:
                output.close()
        finally:
            self._directory_lock.release()

    @property
    def place(self) -> tuple[Path, str]:
        """The directory that this sink has locked, and that directory's role in its run."""
        return self._directory_lock.directory, self._directory_lock.role

    def follow(self, leader: DirectorySink[Any]) -> None:
        """If the two share a directory, move with `leader` when another run locks it."""
        if self._directory_lock.directory == leader._directory_lock.directory:
            self._directory_lock.leader = leader._directory_lock

    def for_worker(self) -> Sink | list[Sink]:
        clone = object.__new__(type(self))
        clone._restore_state(DirectorySink.__getstate__(self))
        return clone

    @classmethod
    def create_for_worker(cls, path: Path) -> Sink:
        """Return the sink that `for_worker` would, without opening a sink in this process."""
        sink = object.__new__(cls)
        sink._restore_state({"_parent": (str(path.parent), path.name, None)})
        return sink

    def __getstate__(self) -> dict[str, Any]:
        """A copy is a worker's sink. It keeps the public attributes, and all of a user's class."""
        is_user_class = not type(self).__module__.startswith("safelog.")
        state = {
            name: value
            for name, value in vars(self).items()
            if name not in _RUNTIME_ATTRIBUTES and (is_user_class or not name.startswith("_"))
        }
        lock = self._directory_lock
        original_id = None if lock.is_held() else lock.original_id
        return {**state, "_parent": (str(lock.directory), self._name, original_id)}

    def _restore_state(self, state: dict[str, Any]) -> None:
        parent = state.pop("_parent", None)
        vars(self).update(state)
        if parent:
            directory, self._name, original_id = parent
            self._directory_lock = DirectoryLock(directory, self._name, is_worker=True)
            self._directory_lock.original_id = original_id
            self._output = None

    def _open(self) -> _Output:
        directory = self._directory_lock.acquire()
        self._output = self._open_in(directory)
        current = {file.path for file in getattr(self._output, "files", ())}
        closed = _CLOSED_PATHS.get((directory, self._name), [])
        earlier = [file.path for file in self._earlier] or closed
        self._reopen_earlier_files([path for path in earlier if path not in current])
        return self._output

    def _list_files(self) -> list[LogFile]:
        files = [*self._earlier, *getattr(self._output, "files", ())]
        return list({file.path: file for file in files}.values())

    def _reopen_earlier_files(self, paths: list[Path]) -> None:
        paths = sorted(paths, key=lambda path: -len(path.parts))[-_MAX_EARLIER_FILES:]
        with suppress(OSError):
            self._earlier = [open_log_file(path) for path in paths if path.exists()]

    def _open_in(self, directory: Path) -> _Output:
        raise NotImplementedError


class FileSink(DirectorySink[_Output]):
    """A sink of scalars in one named file, opened at set-up so that a bad path fails there."""

    stores = frozenset({"scalar"})

    def __init__(self, file: StrPath) -> None:
        check_local_path(file)
        super().__init__(Path(file).parent, Path(file).name)
        if self._is_replica:
            return
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def append(self: FileSink[LogFile], data: bytes) -> None:
        """Add all of `data` to the file, or raise and add none of it."""
        (self._output or self._open()).append(data)

    def _open_in(self, directory: Path) -> Any:
        return open_log_file(directory / self._name)
