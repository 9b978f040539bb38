"""The subdirectories that `add_scalars` and `add_hparams` make, merged into their run."""

from __future__ import annotations

import functools
import re
from dataclasses import replace
from pathlib import Path

from safelog.results.loading.layouts import default
from safelog.results.loading.names import split_name
from safelog.results.loading.points import Points
from safelog.results.loading.readers.events import peek_events, read_events
from safelog.results.loading.run_files import ReadRequest, RunFiles, Source


def merge_subdirectories(runs: list[RunFiles]) -> list[RunFiles]:
    """Return the runs without those subdirectories, whose files are added to their parent run."""
    with_events = (run for run in runs if run.event_directory or run.event_files)
    writers = {run.event_directory or run.directory: run for run in with_events}
    hparams_runs: dict[RunFiles, list[tuple[RunFiles, Points]]] = {}
    added: dict[RunFiles, list[Source]] = {run: [] for run in runs}
    merged: set[RunFiles] = set()
    for run in runs:
        parents = [p for p in run.directory.parents if p in writers and writers[p] not in merged]
        if not (parents and run.has_only_events) or added[run] or run.role or run.config_files:
            continue
        head = peek_events(run.event_files)
        for parent in parents if len(head.keys) == 1 else ():
            if key := _derive_key(head.keys[0], run.directory.relative_to(parent).as_posix()):
                read = functools.partial(_read_curve, run.event_files, head.keys[0], key)
                added[writers[parent]].append(Source(run.event_files, read))
                merged.add(run)
                break
        if run not in merged and head.config and len(head.rows) == len(head.keys):
            hparams_runs.setdefault(writers[parents[0]], []).append((run, head))
    for owner, children in hparams_runs.items():
        first_run, first_head = children[0]
        has_one_config = all(head.config == first_head.config for _, head in children)
        is_numbered = split_name(first_run.directory.name).number_type
        if len(children) == 1 or (has_one_config and not is_numbered):
            files = [file for run, _ in children for file in run.event_files]
            added[owner].append(default.make_source("events", files)._replace(is_events=False))
            merged.update(run for run, _ in children)
        elif owner.has_only_events and not added[owner] and not peek_events(owner.event_files).keys:
            merged.add(owner)  # The parent only ran a sweep, and has no points.
    return [run.extend_sources(*added[run]) for run in runs if run not in merged]


def _derive_key(tag: str, subdirectory: str) -> str | None:
    """Return the key `tag/curve` if the subdirectory holds a curve of `tag`, and otherwise None.

    on-policy gives the tag and the curve the same name, and the key is then just `tag`.
    """
    # torch replaces `/` with `_` in the directory's name, and tensorboardX replaces some characters
    # with `_` in the tag. So both match any character.
    pattern = re.sub(r"\\?[_/]", ".", re.escape(tag))
    if not (match := re.fullmatch(f"({pattern})[_/](.+)", subdirectory)):
        return None
    return tag if match[1] == match[2] else f"{tag}/{match[2]}"


def _read_curve(files: list[Path], tag: str, key: str, request: ReadRequest) -> Points:
    points = read_events(files, request._replace(keys=None))
    return replace(points, keys=[key if name == tag else name for name in points.keys])
