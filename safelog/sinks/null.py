"""Sinks that store nothing."""

from __future__ import annotations

from safelog.errors import SafelogError
from safelog.pickling import Picklable
from safelog.records import Record, Sink


class NullSink(Sink, Picklable):
    """Discards every record, for a writer whose output is disabled."""

    def write(self, record: Record) -> None:
        pass


class UnavailableSink(Sink, Picklable):
    """Replaces a sink that a worker can't use. It fails, so that lost scalars are reported."""

    stores = frozenset({"scalar"})

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def write(self, record: Record) -> None:
        if record.scalars and "scalar" in self.stores:
            raise SafelogError(self.reason)
