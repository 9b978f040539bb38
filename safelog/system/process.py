"""Which process this is: its rank, and whether it has just been forked."""

from __future__ import annotations

import functools
import os
import sys
import weakref
from typing import Any, Generic, Protocol, Sequence, TypeVar

_Item = TypeVar("_Item")
_TASK_VARIABLES = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),  # MPICH and Intel MPI.
    ("SLURM_PROCID", "SLURM_NTASKS"),
]


class ForkAware(Protocol):
    def _after_fork(self) -> None: ...


class WeakRegistry(Generic[_Item]):
    """Holds objects weakly, by integer key.

    No Python code runs when an object is collected. If it did, a signal handler could run there,
    and its exception would be lost.
    """

    def __init__(self) -> None:
        self.references: dict[int, weakref.ref[_Item]] = {}

    def add(self, key: int, item: _Item) -> None:
        remove_entry: Any = functools.partial(self.references.pop, key)
        self.references[key] = weakref.ref(item, remove_entry)

    def list(self) -> Sequence[_Item]:
        items = [reference() for reference in self.references.copy().values()]
        return [item for item in items if item is not None]


_FORK_AWARE: WeakRegistry[ForkAware] = WeakRegistry()


def notify_after_fork(instance: ForkAware) -> None:
    """Call `instance._after_fork()` in each forked child, so that no hot path checks its pid."""
    _FORK_AWARE.add(id(instance), instance)


def raise_open_file_limit(count: int) -> bool:
    """Raise the soft limit on open files to `count`. Return whether that is allowed."""
    if sys.platform != "win32":
        import resource

        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= hard_limit < count:
            return False
        if 0 <= soft_limit < count:
            resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard_limit))
    return True


def get_torch_distributed() -> Any:
    """Return `torch.distributed` if it has a process group, else None."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def get_rank() -> int:
    """Return the rank in a torch.distributed job, even before it has a group; else 0."""
    distributed = get_torch_distributed()
    if distributed:
        return int(distributed.get_rank())
    return _read_integer_variable("RANK") if _read_integer_variable("WORLD_SIZE") > 1 else 0


def get_task_index() -> int | None:
    """Return the index of this task of srun or mpirun, if there are several.

    Unlike ranks, such tasks are often separate runs. It is None where torch gives the rank.
    """
    if get_torch_distributed() or _read_integer_variable("WORLD_SIZE") > 1:
        return None
    # A batch script has Slurm's variables too, though it runs only once.
    is_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    for index_variable, count_variable in _TASK_VARIABLES[: -1 if is_script else None]:
        if index_variable in os.environ and _read_integer_variable(count_variable) > 1:
            return _read_integer_variable(index_variable)
    return None


def has_multiple_ranks() -> bool:
    return _read_integer_variable("WORLD_SIZE") > 1 or get_task_index() is not None


def _read_integer_variable(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0


def _run_fork_callbacks() -> None:
    # The list keeps them all alive. A DirectoryLock that is collected before it is notified
    # would delete the parent's lock file.
    for instance in _FORK_AWARE.list():
        instance._after_fork()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_run_fork_callbacks)
