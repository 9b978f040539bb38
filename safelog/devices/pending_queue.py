"""The queue of values that a device is still computing."""

from __future__ import annotations

import itertools
import sys
import threading
import time
from collections import deque
from typing import Any, Callable, Iterable, NamedTuple

from safelog.devices.cuda_backend import start_transfers
from safelog.devices.jax_backend import is_in_callback
from safelog.devices.pending_value import is_ready, resolve_value
from safelog.errors import InputError
from safelog.system import process
from safelog.system.signals import suppress
from safelog.system.synchronization import ReentrantLock, call_without_signals, synchronized

PENDING_LIMIT = 10_000
_POLL_SECONDS = 0.05


class _Call(NamedTuple):
    number: int
    step_or_weight: Any
    extra_arguments: tuple[Any, ...]


class PendingQueue:
    """Passes values to a consumer as they are computed, in order within each key.

    Args:
        consume: Called with a dict of a call's ready values, and that call's other arguments.
        report_error: Called with the key and the message of a value whose computation has failed.
        lock: Held while `consume` runs.

    Attributes:
        entries_by_key: The queued calls and values of each key that has any, oldest first.
    """

    _is_polling: bool

    def __init__(
        self,
        consume: Callable[..., object],
        report_error: Callable[[str, str], None],
        lock: ReentrantLock,
    ) -> None:
        self.lock = lock
        self._consume = consume
        self._report_error = report_error
        self._call_numbers = itertools.count()
        self._after_fork()
        process.notify_after_fork(self)

    def put(self, values: dict[str, Any], step_or_weight: Any, *extra_arguments: Any) -> None:
        """Deliver the values that needn't wait, and queue the others. A full queue waits."""
        start_transfers([step_or_weight, *values.values()])
        self._enqueue_call(values, step_or_weight, extra_arguments)
        if self._size > PENDING_LIMIT:
            self.wait(max_remaining=PENDING_LIMIT)

    def deliver_promptly(self) -> None:
        """Have a background thread deliver the queued values, or else wait for them now."""
        if self.entries_by_key and not self._start_polling():
            self.wait()

    def wait(self, max_remaining: int = 0) -> bool:
        """Wait for all but the newest `max_remaining` values, and deliver them.

        No lock is held while waiting, since a computation may log from a callback. Inside such a
        callback, waiting could deadlock, so this delivers only the values that are ready, and
        returns False if any remain. Otherwise it returns True.
        """
        if not self.entries_by_key:
            return True
        if is_in_callback():
            return self._deliver_all_ready()
        entries = self._list_entries()
        for call, value in entries[: max(0, len(entries) - max_remaining)]:
            with suppress(InputError):  # It is reported when the value is delivered.
                resolve_value(call.step_or_weight)
                resolve_value(value)
        self._deliver_all_ready()
        return True

    @synchronized
    def _enqueue_call(self, values: dict[str, Any], *arguments: Any) -> None:
        call = _Call(next(self._call_numbers), *arguments)
        for key, value in values.items():
            self.entries_by_key.setdefault(key, deque()).append((call, value))
        self._size += len(values)
        self._deliver_ready(dict.fromkeys([*itertools.islice(self.entries_by_key, 1), *values]))

    @synchronized
    def _list_entries(self) -> list[tuple[_Call, Any]]:
        entries = [entry for queue in list(self.entries_by_key.values()) for entry in queue.copy()]
        return sorted(entries, key=lambda entry: entry[0].number)

    @synchronized
    def _deliver_all_ready(self) -> bool:
        """Return whether the queue is now empty."""
        self._deliver_ready(list(self.entries_by_key))
        return not self.entries_by_key

    def _deliver_ready(self, keys: Iterable[str]) -> None:
        while keys:
            keys_by_call: dict[int, list[str]] = {}
            for key in keys:
                queue = self.entries_by_key.get(key)
                if not queue:
                    # Any earlier removal would let a later call overtake the key's last value.
                    self.entries_by_key.pop(key, None)
                    continue
                call, value = queue[0]
                if is_ready(call.step_or_weight) and is_ready(value):
                    keys_by_call.setdefault(call.number, []).append(key)
            for call_number in sorted(keys_by_call):
                self._deliver_call(call_number, keys_by_call[call_number])
            keys = list(itertools.chain(*keys_by_call.values()))

    def _deliver_call(self, call_number: int, keys: list[str]) -> None:
        results = {}
        errors = {}
        for key in keys:
            queue = self.entries_by_key.get(key)
            # A signal handler may have delivered the value already.
            if queue and queue[0][0].number == call_number:
                call, value = queue.popleft()
                self._size -= 1
                try:
                    step_or_weight = resolve_value(call.step_or_weight)
                    results[key] = resolve_value(value)
                except InputError as error:
                    errors[key] = str(error)
        if results:
            self._consume(results, step_or_weight, *call.extra_arguments)
        for key, message in errors.items():
            self._report_error(key, message)

    @synchronized
    def _start_polling(self) -> bool:
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing and multiprocessing.current_process().daemon:
            return False  # A pool's worker is terminated without notice once its task returns.
        if not self._is_polling:
            # Not a daemon thread, so that a normal exit waits for it, even in a worker process.
            thread = threading.Thread(target=self._run_poller, name="safelog-pending", daemon=False)
            with suppress(RuntimeError):  # The interpreter is exiting, or can't start a thread.
                call_without_signals(thread.start)
                self._is_polling = True
        return self._is_polling

    def _run_poller(self) -> None:
        time.sleep(_POLL_SECONDS)
        while self._poll_once():
            time.sleep(_POLL_SECONDS)
            # After a device error, a value never arrives. Only waiting for it finds that out, and
            # that could break a CUDA graph capture, so it is done only when the program is exiting.
            if not threading.main_thread().is_alive():
                self.wait()

    @synchronized
    def _poll_once(self) -> bool:
        """Deliver the ready values, and return whether the thread must poll again."""
        self._is_polling = False  # This stays False if delivering raises.
        self._is_polling = not self._deliver_all_ready()
        return self._is_polling

    def _after_fork(self) -> None:
        """Start with an empty queue, since the parent delivers its own pending values."""
        self.entries_by_key: dict[str, deque[tuple[_Call, Any]]] = {}
        self._size = 0
        self._is_polling = False
