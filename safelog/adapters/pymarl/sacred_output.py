"""pymarl's use of sacred: parallel lists in `info`, and an exit without a last heartbeat."""

from __future__ import annotations

import queue
import threading
from typing import TYPE_CHECKING, Any, Callable

import numpy as np

from safelog.adapters.kit import HostLogger
from safelog.errors import warn
from safelog.pickling import Picklable
from safelog.records import Scalars, VectorMeans
from safelog.sinks.run_record import HostRunRecord
from safelog.sinks.sacred_journal import RUN_RECORD, get_run_directory
from safelog.system.synchronization import call_without_signals
from safelog.validation.nested import to_builtin

if TYPE_CHECKING:
    from safelog.adapters.sacred.guard import RunGuard


class SacredOutput(Picklable):
    """Writes each point to `info[key]` and `info[key + "_T"]`, the metrics and the journal."""

    def __init__(self, run: Any, owner: HostLogger) -> None:
        self._run = run
        self._owner = owner
        self._info_keys: dict[str, tuple[str, str]] = {}
        self._used_info_keys: set[str] = set()
        self._guard: RunGuard | None = None
        self._journal: HostLogger | None = None
        self._exit_hook: _JoinHook | None = None
        if hasattr(run, "_emit_heartbeat"):  # Forks and their tests also pass stubs.
            from safelog.adapters.sacred import file_observer, guard

            self._guard = guard.RunGuard.get_or_create(run)
            file_observer.upgrade_file_observers(run)
            self._guard.start_journal()
            self._guard.after_last_heartbeat.append(self._remove_exit_hook)
            self._journal = self._guard.logger
            self._exit_hook = _JoinHook(self._handle_host_exit)
            if not hasattr(run, RUN_RECORD) and (directory := get_run_directory(run)):
                setattr(run, RUN_RECORD, HostRunRecord(directory, "main"))

    def add(self, record: Scalars, original: Any, step: float) -> None:
        """Store the record's float, or the `original` value if that is an int or a vector."""
        values: dict[str, Any] = record.values
        if type(original) is not float:
            original = to_builtin(original)
            values = {key: _choose_value(original, number) for key, number in values.items()}
            if vectors := {key: value for key, value in values.items() if type(value) is list}:
                record = VectorMeans(record.step, record.time, record.values, vectors)
        if self._journal:
            self._journal.write(record)
        if self._run is None:
            return
        for key, value in values.items():
            if self._guard:
                self._guard.lock.call(self._append_to_info, key, value, step)
                self._guard.queue_metric(key, value, step)
            else:
                self._append_to_info(key, value, step)
                if hasattr(self._run, "log_scalar"):
                    self._run.log_scalar(key, value, step)
        if self._exit_hook and self._exit_hook.is_stopped:
            self._exit_hook = _JoinHook(self._handle_host_exit)

    def flush(self) -> None:
        if self._guard:
            self._guard.emit_heartbeat()
            self._owner.report_refused_counts()

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker keeps only the journal."""
        return {"_journal": self._journal, "_run": None, "_guard": None}

    def _append_to_info(self, key: str, value: Any, step: float) -> None:
        value_key, step_key = self._info_keys.get(key) or self._reserve_info_keys(key)
        lists = self._run.info.setdefault(value_key, []), self._run.info.setdefault(step_key, [])
        any(map(list.append, lists, (value, step)))  # No signal handler can run between the two.

    def _reserve_info_keys(self, key: str) -> tuple[str, str]:
        name = key
        while self._used_info_keys & {name, name + "_T"} or not _is_free(self._run.info, name):
            name += "_"
        if name != key:
            warn(f"{key!r} would overwrite another entry of sacred's info, so it is named {name!r}")
        self._info_keys[key] = name, name + "_T"
        self._used_info_keys.update(self._info_keys[key])
        return self._info_keys[key]

    def _handle_host_exit(self) -> None:
        """sacred's status stays RUNNING, so only safelog.json records that the run finished."""
        self.flush()
        self._owner.close()
        if run_record := getattr(self._run, RUN_RECORD, None):
            run_record.end()

    def _remove_exit_hook(self) -> None:
        exit_hook, self._exit_hook = self._exit_hook, None
        if exit_hook:
            self.flush()
            exit_hook.stop_thread()


def _choose_value(original: Any, number: float) -> Any:
    if type(original) in (list, tuple) and np.size(original) > 1:
        return np.array(original, np.float64).tolist()
    return original if type(original) is int else number


def _is_free(info: dict[str, Any], name: str) -> bool:
    """Whether `name` is unused, or is a series that an earlier logger started."""
    values = info.get(name, [])
    steps = info.get(name + "_T", [])
    return type(values) is type(steps) is list and len(values) == len(steps)


class _JoinHook(threading.Thread):
    """An idle thread that detects the hosts' exit: they join every thread before `os._exit`."""

    def __init__(self, on_join: Callable[[], None]) -> None:
        self.is_stopped = False
        self._stop_requests: queue.SimpleQueue[None] = queue.SimpleQueue()
        super().__init__(target=self._stop_requests.get, name="safelog-publisher", daemon=True)
        self._on_join = on_join
        call_without_signals(self.start)

    def join(self, timeout: float | None = None) -> None:
        self._on_join()  # This ignores `timeout`, since the process exits next.
        self.stop_thread(timeout)

    def stop_thread(self, timeout: float | None = None) -> None:
        self.is_stopped = True
        self._stop_requests.put(None)
        super().join(timeout)
