"""SafeObserver: built-in numbers for every observer, and a mirror of the run."""

from __future__ import annotations

import datetime
import itertools
from pathlib import Path
from typing import Any, Iterable

from sacred.observers import RunObserver

from safelog.adapters.kit import HostLogger
from safelog.adapters.sacred.guard import NON_SCALAR_TYPES, RunGuard, find_calling_run
from safelog.adapters.sacred.serialization import get_series_by_name
from safelog.formats import manifest
from safelog.records import Sink
from safelog.sinks.defaults import open_run_files
from safelog.sinks.run_directory import RunDirectory
from safelog.sinks.sacred_journal import JOURNAL_DIRECTORY, JOURNALED, get_run_directory
from safelog.system.files import StrPath, create_first_free_directory, to_safe_name
from safelog.validation.nested import to_builtin

_VIDEO_SUFFIXES = (".mp4", ".gif", ".webm", ".mov", ".mkv", ".avi")


class SafeObserver(RunObserver):  # type: ignore[misc]
    """Converts tensors in the metrics and in `info` to numbers, for the other observers.

    Args:
        directory: If given, each run is also copied to `directory/<run id>`, for TensorBoard.
        sinks: Where that copy is written, instead of the default files in `directory`.

    Example:
        >>> ex.observers.append(SafeObserver("runs/tensorboard"))
    """

    priority = 100  # Above all of sacred's own.

    def __init__(self, directory: StrPath | None = None, *, sinks: Iterable[Sink] | None = None):
        self._directory = None if directory is None else Path(directory).expanduser().absolute()
        self._sinks = None if sinks is None else list(sinks)
        self._is_mirroring = directory is not None or sinks is not None
        self._run_directory: Path | None = None
        self._guard: RunGuard | None = None
        self._logger = HostLogger()

    def started_event(
        self,
        ex_info: Any,
        command: str,
        host_info: Any,
        start_time: Any,
        config: Any,
        meta_info: Any,
        _id: Any,
    ) -> None:
        run = find_calling_run()
        if run is None:  # No sacred Run sends these events, so values arrive with heartbeats.
            self._guard = None
            self._logger = HostLogger()
            self._open_mirror(config, _id)
            return
        self._guard = RunGuard.get_or_create(run)
        self._logger = self._guard.logger

        def start_mirror() -> None:
            # The guard needs no priority, and `_run.observers[0].dir` is a common idiom.
            run.observers.sort(key=lambda observer: observer is self)
            self._open_mirror(config, run._id, run)

        self._guard.after_start.insert(0, start_mirror)

    def log_metrics(self, metrics_by_name: Any, info: Any = None, _info: Any = None) -> None:
        if self._guard:
            return
        for name, series in get_series_by_name(metrics_by_name, info).items():
            series.update(to_builtin({"values": series["values"], "steps": series["steps"]}))
            for value, step, time in zip(series["values"], series["steps"], series["timestamps"]):
                if not isinstance(value, NON_SCALAR_TYPES):
                    wall_time = time.replace(tzinfo=datetime.timezone.utc).timestamp()
                    self._logger.log({name: value}, step, wall_time=wall_time)

    def heartbeat_event(self, info: Any, captured_out: str, beat_time: Any, result: Any) -> None:
        if not self._guard:
            info.update(to_builtin(info))

    def artifact_event(
        self, name: str, filename: str, metadata: Any = None, content_type: str | None = None
    ) -> None:
        file = Path(filename)
        metadata = metadata or {}
        if self._is_mirroring and file.suffix.lower() in _VIDEO_SUFFIXES:
            stem = name[: -len(file.suffix)] if name.endswith(file.suffix) else name
            step = metadata.get("step", self._guard.max_step if self._guard else 0)
            self._logger.log_video_file(str(metadata.get("key", stem)), file, step)

    def completed_event(self, stop_time: Any, result: Any) -> None:
        self._end_run("COMPLETED")

    def interrupted_event(self, interrupt_time: Any, status: str) -> None:
        self._end_run(status)

    def failed_event(self, fail_time: Any, fail_trace: Any) -> None:
        self._end_run("FAILED")

    def _end_run(self, status: str) -> None:
        self._logger.remove_sinks()
        if self._run_directory:
            manifest.update_manifest(self._run_directory, status=status)

    def _open_mirror(self, config: Any, run_id: Any, run: Any = None) -> None:
        if not self._is_mirroring:
            return
        self._logger.log_config(config)
        sinks = self._sinks or []
        if self._directory:
            directory = _choose_directory(self._directory, run_id)
            owner = RunDirectory(directory, {}, resume=False)
            self._run_directory = owner.path
            sinks = [owner, *(open_run_files(owner.path) if self._sinks is None else sinks)]
            if self._sinks is None and run and get_run_directory(run) in (None, directory):
                setattr(run, JOURNAL_DIRECTORY, owner.path)
                setattr(run, JOURNALED, True)
        for sink in sinks:
            self._logger.add_sink(sink)


def _choose_directory(parent: Path, run_id: Any) -> Path:
    """Return an unused directory, named after `run_id` or, if that is None, the next number."""
    if run_id is None:
        return create_first_free_directory(parent / str(number) for number in itertools.count(1))
    name = to_safe_name(str(run_id))
    if not (parent / name / manifest.NAME).exists():
        return parent / name  # It may be sacred's own directory for this run.
    return create_first_free_directory(parent / f"{name}.{number}" for number in itertools.count(2))
