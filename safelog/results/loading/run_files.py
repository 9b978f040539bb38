"""The description of a run's files, made before its points are read."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Callable, Collection, Mapping, NamedTuple, Sequence

from safelog.results.loading.points import Points


@dataclass
class ReadCursor:
    """The read position in an append-only file."""

    offset: int = 0
    scalar_tags: set[str] = field(default_factory=set)


class ReadRequest(NamedTuple):
    """The options of one read.

    Attributes:
        step_key: The column that has the steps, if the user named one.
        keys: If given, a reader may leave out most points of any other key.
        cursors: If given, readers of append-only files start at these and advance them.
    """

    step_key: str | None = None
    keys: Collection[str] | None = None
    cursors: dict[Path, ReadCursor] | None = None

    def get_cursor(self, path: Path) -> ReadCursor:
        if self.cursors is None:
            return ReadCursor()
        return self.cursors.setdefault(path, ReadCursor())


Reader = Callable[[ReadRequest], Points]


class Source(NamedTuple):
    paths: list[Path]
    read: Reader
    is_events: bool = False


class DirectoryListing(NamedTuple):
    """A directory, with the names of its files and subdirectories."""

    path: Path
    files: Sequence[str]
    children: Sequence[str]

    def exclude_files(self, names: Collection[str]) -> DirectoryListing:
        return self._replace(files=[name for name in self.files if name not in names])


@dataclass(frozen=True)
class Conventions:
    """How to interpret a run's names and config, according to its host's layout.

    Attributes:
        method_entries, task_entries: Host-specific config entries that name the method or task.
        incidental: A pattern for config entries that don't change the experiment.
        ignored_keys: A pattern for columns that are not metrics.
        name_fields: The "method", "task" and "seed", if the host's names contain them.
        family: The name that the seeds of one experiment share, if the layout defines it.
        is_unseeded: Whether the host gives every start a new seed, without storing it.
        has_numbered_seeds: Whether consecutive numbers in names, as in `PPO_1`, count as seeds.
    """

    method_entries: tuple[str, ...] = ()
    task_entries: tuple[str, ...] = ()
    incidental: str = ""
    ignored_keys: str = ""
    name_fields: Mapping[str, str] = field(default_factory=dict)
    family: str = ""
    is_unseeded: bool = False
    has_numbered_seeds: bool = True


@dataclass(frozen=True, eq=False)
class RunFiles:
    """One run, or one part of a run.

    Attributes:
        sources: The files with points, most precise first. The earlier source wins a tie.
        config_files: The files that are merged into the config, unless safelog.json has one.
        event_directory: The location of the event files, if it is not `directory`.
        role: "rank", "worker", "job" or "continuation" for a part of the run in `owner`.
        duplicate_candidates: Event directories, one of which may duplicate this run's points.
        is_single_file: Whether the user named this file. If so, a read failure is an error.
    """

    name: str
    directory: Path
    sources: tuple[Source, ...] = ()
    config_files: tuple[Path, ...] = ()
    conventions: Conventions = field(default_factory=Conventions)
    event_directory: Path | None = None
    role: str = ""
    owner: Path | None = None
    duplicate_candidates: tuple[RunFiles, ...] = ()
    is_single_file: bool = False

    @property
    def paths(self) -> list[Path]:
        return [path for source in self.sources for path in source.paths]

    @property
    def event_files(self) -> list[Path]:
        return [path for source in self.sources if source.is_events for path in source.paths]

    @property
    def has_only_events(self) -> bool:
        return bool(self.sources) and all(source.is_events for source in self.sources)

    def extend_sources(self, *sources: Source) -> RunFiles:
        return replace(self, sources=(*self.sources, *sources)) if sources else self
