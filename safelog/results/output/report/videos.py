"""Finding the videos of a comparison's runs, and choosing among them."""

from __future__ import annotations

import contextlib
import re
import urllib.parse
from pathlib import Path
from typing import Iterator, NamedTuple

from safelog.results.analysis.comparison import Comparison
from safelog.results.grouping.experiments import group_by
from safelog.results.grouping.groups import Group
from safelog.results.loading.readers.source import read_start
from safelog.results.loading.restarts import find_current_videos
from safelog.results.loading.run import Run

_NAME = re.compile(r"(?P<key>.+?)-(?P<step>-?\d{1,18})(?:\.(?P<repeat>\d+))?\.mp4")


class Clips(NamedTuple):
    """One run's videos of one key, by step."""

    key: str
    group: Group
    run: str
    files: dict[int, Path]


class _VideoFile(NamedTuple):
    key: str
    step: int
    repeat: int
    modification_time: float
    path: Path


def find_videos(comparison: Comparison) -> list[Clips]:
    """Return for each key and group the videos of the run that has the most."""
    best: dict[tuple[str, Group], Clips] = {}
    compared = {curve.run for curves in comparison.groups.values() for curve in curves}
    for run, assignment in comparison.assignments.items():
        if run not in compared:
            continue
        for key, files in _find_current_files(run, comparison.parts[run]).items():
            previous = best.get((key, assignment.group))
            if previous is None or len(files) > len(previous.files):
                best[key, assignment.group] = Clips(key, assignment.group, run.name, files)
    return list(best.values())


def sort_by_priority(all_clips: list[Clips]) -> list[Path]:
    """Order the videos so that a short prefix of the list covers every method.

    Each run's last video comes first, then its first, then its middle one, and so on.
    """
    ranked: list[tuple[int, Path]] = []
    for clips in all_clips:
        files = list(clips.files.values())
        depths = range(1, len(files).bit_length() + 2)
        fractions = [1, 0, *(n / 2**depth for depth in depths for n in range(1, 2**depth, 2))]
        ranked += enumerate(dict.fromkeys(files[round(s * (len(files) - 1))] for s in fractions))
    return [file for _, file in sorted(ranked, key=lambda entry: entry[0])]


def is_video_under(file: Path, directory: Path) -> bool:
    """Whether `file` is an MP4 inside `directory`, so that a symlink can't leak other files."""
    is_inside = directory.resolve() in file.resolve().parents
    return is_inside and file.is_file() and read_start(file, 8)[4:] == b"ftyp"


def _find_current_files(run: Run, parts: list[Run]) -> dict[str, dict[int, Path]]:
    """Return each key's videos by step, without those that a restart superseded."""
    found = [video for part in (run, *parts) for video in sorted(_list_files(part))]
    by_key = {}
    for videos in group_by(found, lambda video: video.key):
        steps = [video.step for video in videos]
        times = [video.modification_time for video in videos]
        indices = find_current_videos(steps, times, run.history, [part.history for part in parts])
        files = {steps[index]: videos[index].path for index in indices}
        by_key[videos[0].key] = dict(sorted(files.items()))
    return by_key


def _list_files(run: Run) -> Iterator[_VideoFile]:
    for directory in filter(None, [run.files.directory, run.files.event_directory]):
        with contextlib.suppress(OSError, RuntimeError):  # It is unreadable, or symlinks loop.
            for file in (*directory.glob("*.mp4"), *directory.glob("videos/*.mp4")):
                if (name := _NAME.fullmatch(file.name)) and is_video_under(file, directory):
                    key = urllib.parse.unquote(name["key"].replace("+", "/"))
                    repeat = int(name["repeat"] or 1)
                    yield _VideoFile(key, int(name["step"]), repeat, file.stat().st_mtime, file)
