"""Installing the guard and the safe observers, from Python or from the command line."""

from __future__ import annotations

from typing import Any, Iterable

from sacred import cli_option

from safelog.adapters.sacred.file_observer import upgrade_file_observers
from safelog.adapters.sacred.guard import RunGuard
from safelog.adapters.sacred.observer import SafeObserver
from safelog.records import Sink
from safelog.system.files import StrPath
from safelog.validation.nested import to_builtin


def attach(
    experiment: Any, directory: StrPath | None = None, *, sinks: Iterable[Sink] | None = None
) -> None:
    """Make every run of an experiment store plain numbers, in files that survive a kill.

    It applies when a run starts, so `experiment.observers` can change before or after this call.

    Args:
        experiment: A sacred Experiment.
        directory: If given, each run is also copied to `directory/<run id>`, for TensorBoard.
        sinks: Where that copy is written, instead of the default files in `directory`.

    Example:
        >>> ex = sacred.Experiment("ppo")
        >>> attach(ex)
    """
    if not isinstance(experiment._create_run, _RunFactory):
        experiment._create_run = _RunFactory(experiment._create_run)
    if directory is not None or sinks is not None:
        experiment._create_run.mirror = SafeObserver(directory, sinks=sinks)


@cli_option("-Z", "--safelog", is_flag=True)  # type: ignore[untyped-decorator]
def safelog_option(_: object, run: Any) -> None:
    """Store plain numbers, and write files that survive a kill."""
    _prepare_run(run)


class _RunFactory:
    def __init__(self, create_run: Any) -> None:
        self._create_run = create_run
        self.mirror: SafeObserver | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        run = self._create_run(*args, **kwargs)
        if self.mirror:
            run.observers.append(self.mirror)
        _prepare_run(run)
        return run


def _prepare_run(run: Any) -> None:
    upgrade_file_observers(run)
    RunGuard.get_or_create(run).after_start.append(lambda: upgrade_file_observers(run))
    run.post_run_hooks.append(lambda: setattr(run, "result", to_builtin(run.result)))
