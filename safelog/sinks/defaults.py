"""The default sinks of a logger."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable

from safelog.formats import jsonl
from safelog.records import Sink
from safelog.sinks.console import ConsoleSink
from safelog.sinks.folder import DirectorySink
from safelog.sinks.jsonl import JsonlSink
from safelog.sinks.run_directory import RunDirectory
from safelog.sinks.tensorboard import TensorBoardSink
from safelog.sinks.video import VideoSink


def open_sinks(run_directory: RunDirectory | None, sinks: Iterable[Sink] | None) -> list[Sink]:
    if run_directory is None:
        return [ConsoleSink()] if sinks is None else list(sinks)
    if sinks is None:
        sinks = [*open_run_files(run_directory.path), ConsoleSink()]
    sinks = list(sinks)
    for sink in sinks:
        if isinstance(sink, DirectorySink):
            sink.follow(run_directory)
    return [run_directory, *sinks]


def open_run_files(directory: Path) -> list[Sink]:
    return [
        JsonlSink(directory / jsonl.NAME),
        TensorBoardSink(directory),
        VideoSink(directory, subfolder="videos"),
    ]
