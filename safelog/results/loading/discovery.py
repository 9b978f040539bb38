"""Finding the runs under a path, and which of them are parts of another."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Iterable, Iterator, Sequence, Union

from safelog.errors import InputError
from safelog.formats import manifest
from safelog.results.loading.names import make_natural_key
from safelog.results.loading.readers.source import report_damage
from safelog.results.loading.run_files import DirectoryListing, RunFiles
from safelog.system.directory_lock import EXTRA_WRITER_DIRECTORY
from safelog.system.files import StrPath

Paths = Union[StrPath, Sequence[StrPath]]

_SACRED_STORES = ("_sources", "_resources")


def normalize_paths(paths: Paths) -> list[Path]:
    listed = [paths] if isinstance(paths, (str, os.PathLike)) else paths
    if not isinstance(listed, Iterable) or hasattr(listed, "columns"):
        raise InputError(f"expected a path or a list of paths, got a {type(paths).__name__}")
    return [Path(os.path.abspath(os.path.expanduser(path))) for path in listed]


def discover_runs(paths: Paths) -> list[RunFiles]:
    """Return the runs, each named by its path relative to the directory that contains them all."""
    from safelog.results.loading.layouts import event_directories, pymarl

    roots = normalize_paths(paths)
    for root in roots:
        if not root.exists():
            raise InputError(f"{root} does not exist")
    runs = _find_in_files([root for root in roots if not root.is_dir()])
    runs += _walk_directories([root for root in roots if root.is_dir()])
    if not runs:
        raise InputError(
            f"found no runs in {', '.join(map(str, roots))}; a table with a custom name is "
            "read only if you give the file's path"
        )
    runs = _assign_writer_roles(runs)
    runs = event_directories.merge_subdirectories(runs)
    runs = pymarl.link_continuations(runs)
    base = Path(os.path.commonpath([root if root.is_dir() else root.parent for root in roots]))
    if any(run.name == str(base) for run in runs):
        base = base.parent
    # This must come last, since duplicates are referenced by object identity.
    return pymarl.link_duplicates([_make_names_relative(run, base) for run in runs])


def _make_names_relative(run: RunFiles, base: Path) -> RunFiles:
    conventions = run.conventions
    family = Path(conventions.family)
    if base in family.parents:
        conventions = replace(conventions, family=family.relative_to(base).as_posix())
    return replace(run, name=Path(run.name).relative_to(base).as_posix(), conventions=conventions)


def _find_in_files(files: list[Path]) -> list[RunFiles]:
    from safelog.results.loading.layouts import benchmarl, default, downloads

    files = list(dict.fromkeys(files))
    runs = downloads.find_in_files(files)
    downloaded = {path for run in runs for path in run.paths}
    for file in files:
        if file not in downloaded:
            runs += benchmarl.find_in_file(file) or [default.make_file_run(file)]
    return [replace(run, is_single_file=True) for run in runs]


def _walk_directories(roots: list[Path]) -> Iterator[RunFiles]:
    """Yield the runs under `roots`.

    Symlinks are followed last, so that a run linked as `best` keeps its real directory's name.
    """

    def report_error(error: OSError) -> None:
        report_damage(Path(error.filename), str(error.strerror))

    visited: set[str] = set()
    event_directories: set[Path | None] = set()
    pending = sorted(roots, key=Path.is_symlink)
    while pending:
        for parent, children, names in os.walk(pending.pop(0), onerror=report_error):
            if os.path.realpath(parent) in visited:
                children.clear()
                continue
            visited.add(os.path.realpath(parent))
            included = (name for name in children if name[0] != "." and name not in _SACRED_STORES)
            children[:] = sorted(included, key=make_natural_key)
            path = Path(parent)
            pending += filter(Path.is_symlink, map(path.joinpath, children))
            if path not in event_directories:
                names.sort(key=make_natural_key)
                runs = _find_in_directory(DirectoryListing(path, names, children))
                event_directories.update(run.event_directory for run in runs)
                yield from runs


def _find_in_directory(directory: DirectoryListing) -> list[RunFiles]:
    from safelog.results.loading.layouts import LAYOUTS, downloads

    charts = downloads.find_in_files([directory.path / name for name in directory.files])
    directory = directory.exclude_files({path.name for run in charts for path in run.paths})
    for layout in LAYOUTS:
        if runs := layout.find_runs(directory):
            return [*runs, *charts]
    return charts


def _assign_writer_roles(runs: list[RunFiles]) -> list[RunFiles]:
    """Mark directories such as `rank-1` and `job-2` as parts of the run in their parent.

    The role in safelog.json must match the name. If no role is stored, the name alone decides.
    """
    owners = {path: run.directory for run in runs for path in (run.directory, run.event_directory)}

    def assign_role(run: RunFiles) -> RunFiles:
        if not EXTRA_WRITER_DIRECTORY.fullmatch(run.directory.name):
            return run
        role = run.directory.name.partition("-")[0]
        parent = run.directory.parent
        stored_role = None
        with contextlib.suppress(InputError, OSError):  # Reading the config reports it.
            stored_role = (manifest.read_manifest(run.directory) or {}).get("role")
        if stored_role in (role, None) and (role != "job" or parent in owners):
            return replace(run, role=role, owner=owners.get(parent, parent))
        return run

    return list(map(assign_role, runs))
