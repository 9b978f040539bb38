"""The calls to one sink: one at a time, and with its errors turned into messages."""

from __future__ import annotations

import functools
from collections import deque
from typing import Any, Callable

from safelog.errors import InputError, WriteError
from safelog.logger import retry_queue
from safelog.records import Media, Record, Sink
from safelog.system.files import is_disk_full
from safelog.system.signals import reraise_user_exception
from safelog.validation.scalars import describe_value


class _DuckTypedSink(Sink):
    """Adds the defaults of Sink to an object that only has some of its members."""

    def __init__(self, sink: Any) -> None:
        vars(self)["for_worker"] = lambda: sink
        for name in vars(Sink):
            if not name.startswith("_") and hasattr(sink, name):
                setattr(self, name, getattr(sink, name))


class SinkChannel:
    """Gives a sink each record at most once, and buffers the records that it can't write.

    A signal handler may call the channel in the middle of another call. Unless the sink is
    reentrant, the handler's call then runs as soon as that one ends, even by an exception.

    Attributes:
        sink: The object that the user has given.
        interface: That object, with every member of Sink.
        failure_message: Why the sink is failing now, or "".
        new_warnings: Other messages that the user has not been shown yet.
    """

    def __init__(self, sink: Any) -> None:
        self.connect_sink(sink)
        self.failure_message = ""
        self.new_warnings: list[str] = []
        self._retry_queue = retry_queue.RetryQueue()
        self._last_error: Exception | None = None
        self._errors_by_operation: dict[str, str] = {}
        self._is_busy = False
        self._deferred_calls: deque[Callable[[], object]] = deque()

    def connect_sink(self, sink: Any) -> None:
        """From now on serve `sink`, which also gets the records buffered for an earlier one."""
        if isinstance(sink, type) or not (hasattr(sink, "write") and hasattr(sink, "close")):
            raise InputError(
                f"expected a sink, with write() and close(), got {describe_value(sink)}"
            )
        self.sink = sink
        self.interface: Sink = sink if isinstance(sink, Sink) else _DuckTypedSink(sink)
        self._name = type(sink).__name__

    def write_record(self, record: Record) -> bool:
        """Return True if the record was written at once, so that there is nothing to report."""
        if self._is_busy or self.failure_message:
            self._call_exclusively(functools.partial(self._write_in_order, record))
            return False
        try:
            self._is_busy = True
            self.interface.write(record)
            self._is_busy = False  # A signal can also interrupt `finally`.
            return not self._deferred_calls
        except Exception as error:
            reraise_user_exception(error)
            if self._handle_write_error(record, error):
                self._buffer_record(record)
            return False
        finally:
            self._is_busy = False
            if self._deferred_calls:
                self._run_deferred_calls()

    def recover(self) -> None:
        self._call_exclusively(self._recover_sink)

    def drain(self) -> None:
        self._call_exclusively(lambda: self._call_sink("drain", self.interface.drain))

    def retry_records(self) -> None:
        self._call_exclusively(self._retry_all_records)

    def flush(self) -> None:
        self._call_exclusively(self._flush_sink)

    def close(self) -> None:
        self._call_exclusively(self._close_sink)

    def replace_sink(self, open_sink: Callable[[], Sink]) -> None:
        def close_and_connect() -> None:
            self._close_sink()
            self.connect_sink(open_sink())

        self._call_exclusively(close_and_connect)

    @property
    def has_deferred_data(self) -> bool:
        return bool(self._deferred_calls and self.interface.stores)

    def list_write_errors(self) -> list[str]:
        """Return the reasons why the sink may lack scalars."""
        messages = []
        if count := self._retry_queue.count_unwritten_scalars():
            messages.append(f"{self._name} never wrote {count:,} scalars: {self._error_text}")
        if self.interface.stores:
            messages += self._errors_by_operation.values()
        return messages

    @property
    def _error_text(self) -> str:
        return _format_error(self._last_error)

    def _call_exclusively(self, function: Callable[[], object]) -> None:
        was_busy = self._is_busy
        if was_busy and (self.failure_message or not self.interface.is_reentrant):
            self._deferred_calls.append(function)
            return
        try:
            self._is_busy = True
            function()
            self._is_busy = was_busy  # A signal can also interrupt `finally`.
        finally:
            self._is_busy = was_busy
            if not was_busy:
                self._run_deferred_calls()

    def _run_deferred_calls(self) -> None:
        while self._deferred_calls:
            self._call_exclusively(self._deferred_calls.popleft())

    def _write_in_order(self, record: Record) -> None:
        queue = self._retry_queue
        had_dropped = bool(queue.dropped_scalar_count)
        queue.retry_due(self._attempt_write, record.destination)
        self._warn_of_first_drop(had_dropped)
        if record.destination in queue.fifos or self._attempt_write(record):
            self._buffer_record(record)
        elif not queue.fifos:
            self.failure_message = ""

    def _retry_all_records(self, is_final: bool = False) -> None:
        queue = self._retry_queue
        if queue.fifos:
            had_dropped = bool(queue.dropped_scalar_count)
            queue.retry_all(self._attempt_write, is_final)
            self._warn_of_first_drop(had_dropped)
            if not queue.fifos:
                self.failure_message = ""

    def _warn_of_first_drop(self, had_dropped: bool) -> None:
        if self._retry_queue.dropped_scalar_count and not had_dropped:
            message = f"{self._name}: dropping records that it can't write: {self._error_text}"
            self.new_warnings.append(message)

    def _attempt_write(self, record: Record) -> Exception | None:
        error = self._capture_write_error(record)
        return error and self._handle_write_error(record, error)

    def _capture_write_error(self, record: Record) -> Exception | None:
        try:
            self.interface.write(record)
        except Exception as error:
            reraise_user_exception(error)
            return error.with_traceback(None)  # A traceback keeps the caller's tensors alive.
        return None

    def _handle_write_error(self, record: Record, first_error: Exception) -> Exception | None:
        """If the sink can recover, write the record again. Return the error that remains."""
        error: Exception | None = first_error
        if getattr(self.interface.recover, "__func__", None) is not Sink.recover:
            self._recover_sink()
            error = self._capture_write_error(record)
        if error is not None:
            if not self.failure_message or type(error) is not type(self._last_error):
                self.failure_message = self._describe_failure(error)
            self._last_error = error.with_traceback(None)
        return error

    def _buffer_record(self, record: Record) -> None:
        stored_types = self.interface.stores
        if not stored_types or (record.kinds and stored_types.isdisjoint(record.kinds)):
            return
        if isinstance(record, Media) and not record.holdable:
            item = f"{type(record).__name__.lower()} {record.key!r} at step {record.step}"
            self.new_warnings.append(f"{self._name} could not write the {item}: {self._error_text}")
            if not self._retry_queue.fifos:
                self.failure_message = ""
            return
        had_dropped = bool(self._retry_queue.dropped_scalar_count)
        if not self._retry_queue.append(record) and record.scalars and not had_dropped:
            self.new_warnings.append(
                f"{self._name}: retry buffer is full ({retry_queue.MAX_BUFFERED_POINTS:,} points); "
                f"dropping new points. Last error: {self._error_text}"
            )

    def _recover_sink(self) -> None:
        if message := self._call_sink("recover", self.interface.recover):
            self.new_warnings.append(message)

    def _flush_sink(self) -> None:
        self._retry_all_records()
        self._call_sink("flush", self.interface.flush)

    def _close_sink(self) -> None:
        self._retry_all_records(is_final=True)
        self._call_sink("close", self.interface.close)

    def _call_sink(self, operation: str, method: Callable[[], str | None]) -> str | None:
        """Keep an error until the operation next succeeds. A WriteError is a permanent loss."""
        try:
            result = method()
        except Exception as error:
            reraise_user_exception(error)
            message = f"{self._name} could not {operation}: {_format_error(error)}"
            if not (self.failure_message or self._errors_by_operation):
                self.new_warnings.append(message)
            self._errors_by_operation["loss" if isinstance(error, WriteError) else operation] = (
                message
            )
            return None
        self._errors_by_operation.pop("flush" if operation == "close" else operation, None)
        return result

    def _describe_failure(self, error: Exception) -> str:
        message = f"{self._name} can't write: {_format_error(error)}. The run goes on."
        if isinstance(error, OSError) and is_disk_full(error):
            # The message is the same for every file, so that it is shown once.
            message = f"can't write the log: {error.strerror}. The run goes on."
        if self.interface.stores:
            limit = retry_queue.MAX_BUFFERED_POINTS
            message += f" Up to {limit:,} points per sink are buffered, and written on recovery."
        return message


def _format_error(error: Exception | None) -> str:
    return f"{type(error).__name__}: {error}"
