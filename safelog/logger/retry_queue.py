"""The records that are buffered for one sink while it fails."""

from __future__ import annotations

from collections import deque
from time import monotonic
from typing import Callable, Optional

from safelog.records import Record

MAX_BUFFERED_POINTS = 1_000_000
_SLOW_FAILURE_SECONDS = 0.05
_OTHER_DESTINATION_RETRY_SECONDS = 0.1
_PROBE_DELAY_SECONDS = 1.0
_PROBE_SECONDS = 0.001
_FINAL_PROBE_SECONDS = 1.0

WriteAttempt = Callable[[Record], Optional[Exception]]
"""Writes a record, and returns the error if that fails."""


class _Fifo:
    def __init__(self) -> None:
        self.entries: deque[tuple[float, Record]] = deque()
        """One destination's records, oldest first, each after the time at which it was logged."""
        self.last_retry_time = 0.0
        self.next_probe_time = 0.0


class RetryQueue:
    """One FIFO for each destination of a sink. A record is retried before any later one.

    An OSError means that the destination is down. Any other error may be due to the record. If that
    lasts and the sink accepts a later record, the records before that one can never be written, so
    they are dropped and counted.
    """

    def __init__(self) -> None:
        self.fifos: dict[str, _Fifo] = {}
        self.dropped_scalar_count = 0
        self._point_count = 0
        self._backoff_deadline = 0.0

    def append(self, record: Record) -> bool:
        """Buffer `record`, or drop it and return False if the queue is full."""
        if self._point_count + record.points > MAX_BUFFERED_POINTS:
            self.dropped_scalar_count += record.scalars
            return False
        self._point_count += record.points
        fifo = self.fifos.setdefault(record.destination, _Fifo())
        fifo.entries.append((monotonic(), record))
        return True

    def retry_due(self, write: WriteAttempt, destination: str) -> None:
        """Retry the records of `destination`, and those of others that were not just retried."""
        for name, fifo in list(self.fifos.items()):
            is_due = monotonic() >= fifo.last_retry_time + _OTHER_DESTINATION_RETRY_SECONDS
            if is_due or name == destination:
                self._retry_destination(write, name, is_final=False)

    def retry_all(self, write: WriteAttempt, is_final: bool) -> None:
        for name in list(self.fifos):
            self._backoff_deadline = 0.0
            self._retry_destination(write, name, is_final)

    def count_unwritten_scalars(self) -> int:
        count = self.dropped_scalar_count
        for fifo in list(self.fifos.values()):
            count += sum(record.scalars for _, record in list(fifo.entries))
        return count

    def _retry_destination(self, write: WriteAttempt, destination: str, is_final: bool) -> None:
        fifo = self.fifos[destination]
        while fifo.entries and monotonic() >= self._backoff_deadline:
            error = self._retry_entry(write, fifo, 0)
            if error is None:
                continue
            if isinstance(error, OSError) or not self._probe_later_records(write, fifo, is_final):
                break
        fifo.last_retry_time = monotonic()
        if not fifo.entries:
            del self.fifos[destination]

    def _retry_entry(self, write: WriteAttempt, fifo: _Fifo, index: int) -> Exception | None:
        """The record leaves its FIFO first, so that an interrupt can't have it written twice."""
        timestamp, record = fifo.entries[index]
        del fifo.entries[index]
        start = monotonic()
        error = write(record)
        if error is None:
            self._point_count -= record.points
            return None
        fifo.entries.insert(index, (timestamp, record))
        duration = monotonic() - start
        if duration > _SLOW_FAILURE_SECONDS:
            self._backoff_deadline = start + 20 * duration  # Timeouts take at most 5% of the run.
        return error

    def _probe_later_records(self, write: WriteAttempt, fifo: _Fifo, is_final: bool) -> bool:
        """After the first record has failed, try the next ones. Return whether one was written.

        An outage that ends during a probe looks like a bad record, so probes are brief and rare.
        """
        start = monotonic()
        oldest_timestamp, _ = fifo.entries[0]
        is_due = start >= max(fifo.next_probe_time, oldest_timestamp + _PROBE_DELAY_SECONDS)
        if not (is_due or is_final):
            return False
        deadline = start + (_FINAL_PROBE_SECONDS if is_final else _PROBE_SECONDS)
        for index in range(1, len(fifo.entries)):
            error = self._retry_entry(write, fifo, index)
            if error is None:
                self._drop_first_records(fifo, index)
                return True
            if isinstance(error, OSError) or monotonic() > deadline:
                break
        fifo.next_probe_time = monotonic() + _PROBE_DELAY_SECONDS
        return False

    def _drop_first_records(self, fifo: _Fifo, count: int) -> None:
        for _ in range(count):
            _, record = fifo.entries.popleft()
            self._point_count -= record.points
            self.dropped_scalar_count += record.scalars
