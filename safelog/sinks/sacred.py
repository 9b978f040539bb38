"""sacred: scalars as metrics, and media as artifacts."""

from __future__ import annotations

import os
import queue
import shutil
import tempfile
import weakref
from collections import Counter
from pathlib import Path
from typing import Any

from safelog.formats import jsonl
from safelog.records import Histogram, Image, Media, Record, Scalars, Sink, Text, Video
from safelog.sinks.jsonl import JsonlSink
from safelog.sinks.null import NullSink, UnavailableSink
from safelog.sinks.sacred_journal import get_run_directory, is_queued, open_journal
from safelog.sinks.video import VideoSink
from safelog.system.files import format_file_stem, generate_numbered_names
from safelog.system.signals import suppress


def make_metrics_queue_reentrant(run: Any) -> None:
    """Replace sacred's `queue.Queue`, whose lock a signal handler can deadlock on or leak."""
    old_queue = run._metrics._logged_metrics
    run._metrics._logged_metrics = queue.SimpleQueue()
    with suppress(queue.Empty):
        while True:
            run._metrics._logged_metrics.put(old_queue.get_nowait())


class ArtifactSink(Sink):
    """Adds videos, images and text to a sacred Run as artifacts named by key and step."""

    stores = frozenset({"mp4", "image", "text"})

    def __init__(self, run: Any) -> None:
        self._run = run
        self._directory = get_run_directory(run)

    def write(self, record: Record) -> None:
        if not isinstance(record, Media) or isinstance(record, Histogram):
            return
        directory = tempfile.mkdtemp(prefix="safelog-")
        remove = weakref.finalize(self._run, _remove_directory, directory, os.getpid())
        try:
            self._add_artifact(record, Path(directory))
        finally:
            # A QueueObserver reads the file later, so then it stays for as long as the run.
            if not any(map(is_queued, getattr(self._run, "observers", ()))):
                remove()

    def for_worker(self) -> list[Sink]:
        if self._directory is None:
            return []
        return [VideoSink.create_for_worker(self._directory / "videos")]

    def _add_artifact(self, record: Media, directory: Path) -> None:
        if isinstance(record, Video) and record.mp4:
            content_type = "video/mp4"
            file = directory / self._reserve_name(record, ".mp4")
            shutil.copyfile(record.mp4, file)
        elif isinstance(record, Image):
            content_type = "image/png"
            file = directory / self._reserve_name(record, ".png")
            file.write_bytes(record.png)
        elif isinstance(record, Text):
            content_type = "text/plain"
            file = directory / self._reserve_name(record, ".txt")
            file.write_bytes(record.text.encode())
        else:
            return
        metadata = {"key": record.key, "step": record.step}
        self._run.add_artifact(str(file), file.name, metadata, content_type)

    def _reserve_name(self, record: Media, suffix: str) -> str:
        # The counts are stored on the run, since several sinks may write to it.
        counts = vars(self._run).setdefault("_safelog_artifacts", Counter())
        stem = format_file_stem(record.key, record.step)
        counts[stem.lower() + suffix] += 1
        return next(generate_numbered_names(stem, suffix, start=counts[stem.lower() + suffix]))


class SacredSink(Sink):
    """Gives a sacred run scalars as metrics, and videos, images and text as artifacts.

    Scalars are also written immediately to a local metrics.jsonl, so a kill loses none.

    Args:
        run: The `_run` of a running experiment.

    Example:
        >>> logger = Logger(sinks=[SacredSink(_run)])
    """

    stores = ArtifactSink.stores | {"scalar"}

    def __init__(self, run: Any) -> None:
        self._journal = open_journal(run) or NullSink()
        self._run = run
        self._directory = get_run_directory(run)
        self._artifacts = ArtifactSink(run)
        if hasattr(run, "_metrics"):
            make_metrics_queue_reentrant(run)

    def write(self, record: Record) -> None:
        self._journal.write(record)  # First, since only the journal can fail on a scalar.
        self._artifacts.write(record)
        if isinstance(record, Scalars):
            for key, value in record.values.items():
                self._run.log_scalar(key, value, record.step)

    @property
    def is_reentrant(self) -> bool:  # type: ignore[override]
        return isinstance(self._journal, NullSink) or self._journal.is_reentrant

    def recover(self) -> str | None:
        return self._journal.recover()

    def drain(self) -> None:
        self._journal.drain()

    def flush(self) -> None:
        self._journal.flush()

    def close(self) -> None:
        self._journal.close()

    def for_worker(self) -> list[Sink]:
        if self._directory is None:
            return [UnavailableSink("a worker can't reach a sacred run that has no journal")]
        journal = JsonlSink.create_for_worker(self._directory / jsonl.NAME)
        return [journal, *self._artifacts.for_worker()]


def _remove_directory(directory: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        shutil.rmtree(directory, ignore_errors=True)
