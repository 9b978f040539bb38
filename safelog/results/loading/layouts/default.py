"""The files that safelog, sacred, baselines and Stable-Baselines3 write, in any directory."""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Sequence

from safelog.errors import InputError
from safelog.formats import jsonl, manifest
from safelog.results.loading.names import make_natural_key
from safelog.results.loading.readers import csv, evaluations, events, sacred, source
from safelog.results.loading.readers.jsonl import read_jsonl
from safelog.results.loading.run_files import (
    Conventions,
    DirectoryListing,
    Reader,
    RunFiles,
    Source,
)
from safelog.system.segments import SEGMENT_NAME

# From the most to the least precise.
_PATTERNS = {
    "jsonl": r"metrics\.jsonl",
    "metrics": r"metrics\.json",
    "info": r"info\.json",
    "npz": r"evaluations\.npz",
    "csv": r"progress.*\.csv",
    "progress_json": r"progress.*\.json",
    "monitor": r".*monitor.*\.csv",
    "events": r".*tfevents.*",
}
_DEFAULT_NAMES = {jsonl.NAME, "progress.csv", "progress.json", "monitor.csv", "evaluations.npz"}
_FORMATS_BY_SUFFIX = {".csv": "csv", ".tsv": "csv", ".txt": "csv", ".jsonl": "jsonl", ".npz": "npz"}


def find_runs(directory: DirectoryListing) -> list[RunFiles]:
    """Return the directory's runs. Files of one format with different names are separate runs."""
    by_part: dict[str, dict[str, list[Path]]] = {"": {}}
    for file_format, paths in _classify_files(directory.path, directory.files).items():
        # The numbered monitors of parallel environments do belong together.
        stems = [
            re.sub(r"^[\d.]+", "", p.stem) if file_format == "monitor" else p.stem for p in paths
        ]
        are_separate = file_format != "events" and len(set(stems)) > 1
        for path, stem in zip(paths, stems):
            part = stem if are_separate and stem + path.suffix not in _DEFAULT_NAMES else ""
            by_part.setdefault(part, {}).setdefault(file_format, []).append(path)
    is_run = manifest.NAME in directory.files or {"run.json", "config.json"} <= set(directory.files)
    runs = [
        _make_run(directory.path / part, directory.path, files)
        for part, files in by_part.items()
        if files or (is_run and len(by_part) == 1)
    ]
    if "tb" in directory.children and by_part[""].keys() & {"csv", "progress_json"}:
        runs[0] = add_event_directory(runs[0], directory.path / "tb")  # Written by baselines.
    return runs


def find_host_runs(
    directory: DirectoryListing,
    conventions: Conventions,
    sources: Sequence[Source] = (),
    event_directory: Path | None = None,
    config_files: Sequence[Path] = (),
) -> list[RunFiles]:
    """Call `find_runs`, and set `conventions` and any `config_files` on each run.

    The first run also gets `sources`, and the event files in `event_directory`.
    """
    found = find_runs(directory)
    first, *others = found or [_make_run(directory.path, directory.path, {})]
    first = replace(first, sources=(*sources, *first.sources))
    if event_directory:
        first = add_event_directory(first, event_directory)
    if not (found or sources or first.event_directory):
        return []
    return [
        replace(run, conventions=conventions, config_files=tuple(config_files) or run.config_files)
        for run in (first, *others)
    ]


def make_file_run(path: Path) -> RunFiles:
    """Return the run in a file that the user has named."""
    file_format = path.is_file() and (
        _detect_format(path) or _FORMATS_BY_SUFFIX.get(path.suffix.lower())
    )
    if not file_format and path.name != "result.json":
        raise InputError(
            f"can't detect the format of {path}; expected a .jsonl, .csv or .npz file, an event "
            "file, info.json, metrics.json, progress.json or marl-eval's JSON"
        )
    has_default_name = file_format in ("info", "metrics") or path.name in _DEFAULT_NAMES
    name = path.parent if has_default_name else path
    return _make_run(name, path.parent, {file_format or "jsonl": [path]})


def add_event_directory(
    run: RunFiles, directory: Path, file_formats: Sequence[str] = ("events",)
) -> RunFiles:
    """Return `run` with the event files in `directory`, unless that is a separate run."""
    with contextlib.suppress(OSError):  # The walk reports a directory that can't be read.
        files = _classify_files(directory, os.listdir(directory))
        if files.keys() <= set(file_formats):
            sources = [make_source(name, files[name]) for name in file_formats if name in files]
            return replace(run.extend_sources(*sources), event_directory=directory)
    return run


def make_source(file_format: str, paths: list[Path]) -> Source:
    readers: dict[str, Reader] = {
        "jsonl": lambda request: read_jsonl(paths[0], request),
        "metrics": lambda _: sacred.read_metrics(paths[0]),
        "info": lambda _: sacred.read_info(paths[0]),
        "npz": lambda _: evaluations.read_npz(paths[0]),
        "csv": lambda request: csv.read_progress(paths[0], request),
        "progress_json": lambda request: read_jsonl(paths[0], request),
        "monitor": lambda _: csv.read_monitors(paths),
        "events": lambda request: events.read_events(paths, request),
    }
    return Source(paths, readers[file_format], file_format == "events")


def _make_run(name: Path, directory: Path, files: dict[str, list[Path]]) -> RunFiles:
    sources = tuple(make_source(each, files[each]) for each in _PATTERNS if each in files)
    configs = [directory / name for name in ("config.json", "variant.json", "config.yaml")]
    return RunFiles(str(name), directory, sources, tuple(filter(Path.is_file, configs))[:1])


def _classify_files(directory: Path, names: Sequence[str]) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for name in sorted(names, key=make_natural_key):
        path = directory / name
        if name[0] != "." and (file_format := _detect_format(path)) and path.is_file():
            files.setdefault(file_format, []).append(path)
    return files


def _detect_format(path: Path) -> str | None:
    if SEGMENT_NAME.fullmatch(path.name):
        return None  # It is read with the file that it continues.
    for file_format, pattern in _PATTERNS.items():
        if re.fullmatch(pattern, path.name.lower()) and not path.name.endswith(".profile-empty"):
            return file_format
    # A sink's file can have any name.
    is_table = path.suffix.lower() in (".jsonl", ".csv")
    if is_table and re.match(rb"\W{0,5}_(step|resume)\b", source.read_start(path, 16)):
        return path.suffix[1:].lower()
    return None
