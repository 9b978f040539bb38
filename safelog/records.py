"""The record types, and the interface of the sinks that receive them.

Records are checked and normalised before a sink sees them. Sinks share each record, and must
not change it.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Iterator

from safelog.array_type import NDArray

KINDS = frozenset({"scalar", "mp4", "gif", "image", "histogram", "text"})


class Record:
    """The base of everything that is sent to sinks. A sink ignores unknown record types."""

    __slots__ = ()

    holdable: ClassVar[bool] = True
    """Whether the record is small enough to buffer for a sink that is failing."""
    kinds: ClassVar[tuple[str, ...]] = ()
    """The entries of `Sink.stores` that cover this record. If empty, any sink may store it."""

    @property
    def destination(self) -> str:
        """The output within a sink, if it has several. Each one gets its records in order."""
        return ""

    @property
    def points(self) -> int:
        """How much the record counts toward the bound on what is buffered."""
        return self.scalars or 1

    @property
    def scalars(self) -> int:
        """How many scalars are lost if the record is never written."""
        return 0


@dataclass
class Scalars(Record):
    """The numbers of one call. Every value is an exact Python float, and there is at least one."""

    __slots__ = ("step", "time", "values")
    kinds = ("scalar",)
    step: int
    time: float
    values: dict[str, float]

    @property
    def scalars(self) -> int:
        return len(self.values)


@dataclass
class Revision(Scalars):
    """Scalars of a host that lets a later call overwrite them, as W&B does within one row."""

    replaces: dict[str, int]
    """For some of the keys, the step of the earlier point that this one replaces."""
    is_final: bool = True
    """If not, another will replace it, so a sink that can't delete a point should skip it."""


@dataclass
class VectorMeans(Scalars):
    """Scalars of a host that also accepts vectors. A vector's key has its mean in `values`."""

    vectors: dict[str, list[Any]]


@dataclass
class Series(Record):
    """The numbers of many steps. Only a sink with `takes_series` gets one."""

    kinds = ("scalar",)
    steps: NDArray[Any]
    time: float
    keys: list[str]
    table: NDArray[Any]
    """float64 in C order, with a row for each step and a column for each key."""

    @property
    def scalars(self) -> int:
        return self.table.size

    def rows(self, start: int = 0) -> Iterator[Scalars]:
        for step, row in zip(self.steps[start:].tolist(), self.table[start:].tolist()):
            yield Scalars(step, self.time, dict(zip(self.keys, row)))


@dataclass
class Config(Record):
    """The run's settings as plain JSON data, with secrets masked. Each one holds all of them."""

    values: dict[str, Any]


@dataclass
class Resume(Record):
    """Each key's next point supersedes that key's older points from the same step on."""


@dataclass
class Media(Record):
    """The base of the records that hold one non-scalar item."""

    key: str
    step: int
    time: float


@dataclass
class Text(Media):
    kinds = ("text",)
    text: str


@dataclass
class Histogram(Media):
    """Bucket `i` counts the values between `edges[i]` and `edges[i + 1]`."""

    kinds = ("histogram",)
    edges: list[float]
    counts: list[int]
    minimum: float
    maximum: float
    total: float
    total_of_squares: float

    @property
    def points(self) -> int:
        return len(self.counts)


@dataclass
class Image(Media):
    kinds = ("image",)
    holdable = False
    png: bytes
    height: int
    width: int


@dataclass
class Video(Media):
    """An encoded grid. Each format is present if some sink lists it in `stores`."""

    kinds = ("mp4", "gif")
    holdable = False
    mp4: Path | None
    """The complete video, in a temporary file that lasts until `write` returns."""
    gif: bytes | None
    """A preview of bounded size and the same duration."""


class Sink:
    """A destination for records. Any object with `write` and `close` is one; this has defaults.

    A logger calls its sinks from one thread at a time.
    """

    stores: frozenset[str] = KINDS
    """The data types that the sink stores. The logger encodes only types that a sink stores."""
    takes_series = False
    """Whether `log_series` gives the sink Series records, instead of Scalars for each step."""
    is_reentrant = False
    """Whether a signal handler's record may be written in the middle of another call."""

    def write(self, record: Record) -> None:
        """Store all of `record`, or raise and store none of it: it may be sent again."""
        raise NotImplementedError

    def flush(self) -> None:
        """Sync the written records to storage, so that they survive a power failure."""

    def close(self) -> None:
        """Release the sink's resources."""

    def drain(self) -> None:
        """Wait until the records that `write` has passed to another process are stored."""

    def recover(self) -> str | None:
        """Repair the output, after a failed write and periodically. Return any message to show."""
        return None

    def for_worker(self) -> Sink | list[Sink]:
        """Return the sink or sinks that a forked or spawned process uses instead.

        It may be called in either process, so it opens nothing, and its result is picklable.
        """
        return self
