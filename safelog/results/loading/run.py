"""Loading one run from its files, with each series counted once."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Collection, Iterable, Iterator

from safelog.config.serialization import serialize_config
from safelog.errors import InputError, import_extra
from safelog.formats import manifest
from safelog.results.loading.discovery import Paths, discover_runs
from safelog.results.loading.names import check_names_exist, join_names
from safelog.results.loading.points import Points, join_points
from safelog.results.loading.readers import source
from safelog.results.loading.restarts import History, apply_recorded_resumes, read_history
from safelog.results.loading.run_files import ReadRequest, RunFiles
from safelog.results.loading.status import read_status
from safelog.system import writer_client
from safelog.system.terminal import track_progress


@dataclass(frozen=True, eq=False)
class Run:
    """The metadata of a run, or of a part of one. Its points are separate, so they can be freed.

    Attributes:
        status: The result of `read_status`.
        id: The id in safelog.json. A copy of the directory has the same id.
        keys: All keys in the files, including those that were not requested.
    """

    files: RunFiles
    config: dict[str, Any]
    status: str
    id: str
    keys: frozenset[str]
    history: History

    @property
    def name(self) -> str:
        return self.files.name


def load_runs(
    paths: Paths, keys: Collection[str] | None, step_key: str | None
) -> Iterator[tuple[Run, Points]]:
    """Yield each run with its points, limited to `keys` if given. An unknown key raises."""
    from safelog.results.loading.duplicates import DuplicateFinder, is_extension

    import_extra("pandas", "results")
    writer_client.wait_for_daemon()
    discovered = discover_runs(paths)
    finder = DuplicateFinder(discovered)
    known_keys: set[str] = set()
    request = ReadRequest(step_key, keys)
    for files in track_progress(finder.originals_first, "Reading runs", len(discovered)):
        if files in finder.matched:
            continue
        stored = read_run_manifest(files)
        config = stored.get("config") or _read_config(files)
        sources = _read_sources(files, request, is_only_run=len(discovered) == 1)
        parts = [part for _, part in sources]
        if duplicate := finder.match_duplicate(files, config, parts):
            copied = _read_sources(duplicate, request, is_only_run=False)
            sources += [(path, part) for path, part in copied if is_extension(part, parts, keys)]
            parts = [part for _, part in sources]
        config = config or next((part.config for part in parts if part.config), {})
        run_keys = frozenset(key for part in parts for key in part.keys)
        known_keys.update(run_keys, *(part.skipped for part in parts))
        starts = manifest.list_starts(stored)
        history = read_history(parts, starts)
        points = _merge_sources(sources, keys)
        if history.is_resumed and not any(part.resume_times for part in parts):
            points = apply_recorded_resumes(points, starts)
        status = read_status(files, stored)
        run_id = str(stored.get("id", ""))
        yield Run(files, serialize_config(config), status, run_id, run_keys, history), points
    check_names_exist(keys or (), known_keys, "no run has the key {!r}")


def normalize_keys(keys: str | Iterable[str] | None) -> list[str] | None:
    if keys is None:
        return None
    return [keys] if isinstance(keys, str) else list(dict.fromkeys(keys))


def _read_sources(
    run: RunFiles, request: ReadRequest, is_only_run: bool
) -> list[tuple[Path, Points]]:
    from safelog.results.loading.readers.events import is_repeated_by, read_events

    sources: list[tuple[Path, Points]] = []
    failures = []
    for paths, read, is_events in run.sources:
        complete_paths = [path for path, part in sources if is_events and part.is_complete]
        if complete_paths:
            paths = [path for path in paths if not is_repeated_by(path, complete_paths[0])]
            if not paths:
                continue
            read = functools.partial(read_events, paths)
        try:
            sources.append((paths[0], _drop_keys(read(request), run.conventions.ignored_keys)))
        except (InputError, OSError) as error:
            failures.append((paths[0], error))
    known = {key for _, part in sources for key in part.keys}
    for path, failure in failures:
        needs_step = isinstance(failure, source.NoStepColumnError)
        if isinstance(failure, source.NoStepColumnError) and known.intersection(failure.names):
            continue  # The event files hold the same series, with their steps.
        if is_only_run and (run.is_single_file or (needs_step and not known)):
            raise InputError(f"can't read {path}: {failure}") from None
        source.report_damage(path, str(failure))
    return sources


def _drop_keys(points: Points, pattern: str) -> Points:
    if not pattern:
        return points
    kept = {key for key in (*points.keys, *points.skipped) if not re.fullmatch(pattern, key)}
    skipped = {key: reason for key, reason in points.skipped.items() if key in kept}
    return replace(points, rows=points.select_keys(kept).rows, skipped=skipped)


def _merge_sources(sources: list[tuple[Path, Points]], keys: Collection[str] | None) -> Points:
    """Merge the sources, taking each key from a single file.

    A file that has dropped superseded points is preferred, and then the one with the most points.
    """
    best: dict[str, tuple[tuple[bool, int, bool], int]] = {}
    for index, (_, part) in enumerate(sources):
        for key, count in part.count_by_key().items():
            priority = part.has_dropped_points, count, key not in part.keys_with_inherited_steps
            if key not in best or priority > best[key][0]:
                best[key] = priority, index
    chosen = []
    for index, (path, part) in enumerate(sources):
        selected_keys = {k for k, (_, winner) in best.items() if winner == index}
        if selected_keys:
            kept_keys = selected_keys if keys is None else selected_keys.intersection(keys)
            chosen.append(part.select_keys(kept_keys))
        problems = [
            f"{key!r}: {problem}"
            for key, problem in part.skipped.items()
            if (key in selected_keys or key not in best) and (keys is None or key in keys)
        ]
        if problems:
            listed = join_names(problems, 3, "; and {} more keys", separator="; of ")
            source.report_damage(path, f"left out of {listed}")
    return join_points(chosen)


def read_run_manifest(run: RunFiles) -> dict[str, Any]:
    return _read_manifest(run.directory) or _read_manifest(run.event_directory or run.directory)


def _read_manifest(directory: Path) -> dict[str, Any]:
    try:
        return manifest.read_manifest(directory) or {}
    except (InputError, OSError) as error:
        source.report_damage(directory, f"can't read its config: {error}")
        return {}


def _read_config(run: RunFiles) -> dict[str, Any]:
    """Read the config files. A part with no config of its own uses that of its run."""
    from safelog.results.loading.readers.config_files import read_config_file

    config = {k: v for file in run.config_files for k, v in read_config_file(file).items()}
    if config or not run.owner:
        return config
    return _read_manifest(run.owner).get("config") or read_config_file(run.owner / "config.json")
