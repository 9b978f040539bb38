"""Sending each record to every sink, whichever of them fail."""

from __future__ import annotations

from time import monotonic
from typing import Any, Callable, Iterable, Sequence

from safelog.errors import SafelogError, WriteError, warn
from safelog.logger.sink_channel import SinkChannel
from safelog.records import Record, Series, Sink
from safelog.system import process
from safelog.system.inheritance import is_reimporting_main

_MIN_RECOVERY_SECONDS = 0.1
_MAX_RECOVERY_SECONDS = 60


class Dispatcher:
    """A set of sinks whose errors become warnings. The owner holds a lock around each call."""

    def __init__(self, sinks: Iterable[Sink]) -> None:
        self.is_closed = False
        self._channels = list(map(SinkChannel, sinks))
        self._is_replica = is_reimporting_main()
        self._reported_failures: set[str] = set()
        self._reported_write_errors = ""
        self._next_recovery_time = monotonic() + _MIN_RECOVERY_SECONDS
        process.notify_after_fork(self)

    @property
    def sinks(self) -> list[Sink]:
        return [channel.sink for channel in self._channels]

    @property
    def stores(self) -> frozenset[str]:
        return frozenset().union(*[channel.interface.stores for channel in self._channels])

    @property
    def has_failing_sink(self) -> bool:
        return any(channel.failure_message for channel in self._channels)

    def check_open(self) -> None:
        if self.is_closed:
            raise SafelogError("this logger is closed; open a new one to append to the run")

    def write_record(self, record: Record, channels: Sequence[SinkChannel] | None = None) -> None:
        """Write to `channels`, which by default are those of all sinks."""
        if self.is_closed or self._is_replica:
            self.check_open()
            if is_reimporting_main():
                return  # The parent process has written this record.
            self._switch_to_worker_sinks()
        has_messages = monotonic() >= self._next_recovery_time
        if has_messages:
            self._recover_sinks(self._channels)
        for channel in self._channels if channels is None else channels:
            if not channel.write_record(record):
                has_messages = True
        if has_messages:
            self._report_messages(self._channels)

    def write_series(self, series: Series) -> None:
        channels = [channel for channel in self._channels if channel.interface.takes_series]
        row_channels = [channel for channel in self._channels if channel not in channels]
        self.write_record(series, channels)
        for row in series.rows() if row_channels else ():
            self.write_record(row, row_channels)

    def add_sink(self, sink: Sink, initial_records: Iterable[Record]) -> None:
        channel = SinkChannel(sink)
        self._channels = [*self._channels, channel]
        for record in initial_records:
            self.write_record(record, [channel])

    def replace_sink(
        self, sink_class: type, open_sink: Callable[[], Sink], initial_records: Iterable[Record]
    ) -> Any:
        for channel in self._channels:
            if isinstance(channel.sink, sink_class):
                channel.replace_sink(open_sink)
                for record in initial_records:
                    self.write_record(record, [channel])
                return channel.sink
        sink = open_sink()
        self.add_sink(sink, initial_records)
        return sink

    def remove_sink(self, sink: Sink) -> None:
        removed = [channel for channel in self._channels if channel.sink is sink]
        self._channels = [channel for channel in self._channels if channel not in removed]
        self._warn_of_write_errors(self._finish_sinks(removed, SinkChannel.close))

    def drain_sinks(self) -> None:
        """Wait until every record is in its file, without syncing."""
        self._finish_sinks(self._channels, SinkChannel.retry_records)
        for channel in self._channels:
            channel.drain()

    def flush_sinks(self) -> bool:
        """Return whether every sink has all of its scalars."""
        if not self.is_closed:
            self._finish_sinks(self._channels, SinkChannel.flush)
        return not any(c.list_write_errors() or c.has_deferred_data for c in self._channels)

    def flush_unclosed_sinks(self) -> None:
        """Flush the sinks of a discarded logger. This restores no deleted files."""
        write_errors = self._finish_sinks(self._channels, SinkChannel.flush, recovers=False)
        self._warn_of_write_errors(write_errors)

    def release_sinks(self) -> None:
        """Close the sinks, which reopen at the next record."""
        self._warn_of_write_errors(self._finish_sinks(self._channels, SinkChannel.close))

    def close_sinks(self) -> None:
        self.is_closed = True
        if write_errors := self._finish_sinks(self._channels, SinkChannel.close):
            raise WriteError(write_errors)

    def create_worker_sinks(self) -> list[Sink]:
        sinks: list[Sink] = []
        for channel in self._channels:
            replacement = channel.interface.for_worker()
            sinks += replacement if isinstance(replacement, list) else [replacement]
        return sinks

    def _recover_sinks(self, channels: Sequence[SinkChannel]) -> None:
        """Call `recover` on each sink. The next check is due after 500 times this duration."""
        start = monotonic()
        for channel in channels:
            channel.recover()
        interval = max(_MIN_RECOVERY_SECONDS, 500 * (monotonic() - start))
        self._next_recovery_time = start + min(interval, _MAX_RECOVERY_SECONDS)

    def _finish_sinks(
        self,
        channels: Sequence[SinkChannel],
        finish: Callable[[SinkChannel], None],
        recovers: bool = True,
    ) -> str:
        """Drain and recover the sinks, call `finish` on each, and return their write errors."""
        for channel in channels:
            channel.drain()
        if recovers:
            self._recover_sinks(channels)
        for channel in channels:
            finish(channel)
        self._report_messages(channels)
        return "; ".join(error for channel in channels for error in channel.list_write_errors())

    def _warn_of_write_errors(self, write_errors: str) -> None:
        is_reported = write_errors in self._reported_write_errors
        self._reported_write_errors = write_errors
        if not is_reported:
            warn(write_errors)

    def _report_messages(self, channels: Sequence[SinkChannel]) -> None:
        """Warn only after every sink has been called, since a filter can make a warning raise."""
        failures = {channel.failure_message for channel in (*self._channels, *channels)} - {""}
        messages = sorted(failures - self._reported_failures)
        self._reported_failures = failures
        for channel in channels:
            messages += channel.new_warnings
            channel.new_warnings = []
        for message in dict.fromkeys(messages):
            warn(message)

    def _switch_to_worker_sinks(self) -> None:
        """Leave the parent's files and buffered records to the parent."""
        self._is_replica = False
        self._channels = (
            [] if self.is_closed else list(map(SinkChannel, self.create_worker_sinks()))
        )

    _after_fork = _switch_to_worker_sinks
