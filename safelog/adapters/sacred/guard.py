"""Patches to one sacred Run, for behaviour that an observer's events can't provide."""

from __future__ import annotations

import datetime
import functools
import sys
import time
from typing import Any, Callable

from sacred.metrics_logger import linearize_metrics
from sacred.run import Run

from safelog.adapters.kit import HostLogger
from safelog.adapters.sacred.serialization import copy_scalars
from safelog.records import VectorMeans
from safelog.sinks.sacred import make_metrics_queue_reentrant
from safelog.sinks.sacred_journal import JOURNALED, RUN_RECORD, open_journal
from safelog.system import process
from safelog.system.synchronization import ReentrantLock, call_without_signals, synchronized
from safelog.validation.nested import to_builtin, to_mean, to_numbers

NON_SCALAR_TYPES = (str, list, tuple, dict, type(None))  # Only sacred stores these as metrics.
_EPOCH = datetime.datetime(1970, 1, 1)


def find_calling_run() -> Run | None:
    """Find the Run that sends the current event on the stack, since sacred doesn't pass it."""
    frame = sys._getframe().f_back
    while frame:
        if frame.f_globals.get("__name__") == Run.__module__:
            return frame.f_locals.get("self")
        frame = frame.f_back
    return None


class RunGuard:
    """Captures values at `log_scalar`, sends converted copies, and awaits the last heartbeat.

    Attributes:
        logger: Receives each scalar when it is logged. Its sinks are closed when the run ends.
        lock: Held while `info` is copied, for entries that must change together.
        after_start: Called once every observer has started, and so the run has its id.
        after_last_heartbeat: Called once the observers have every point.
    """

    def __init__(self, run: Run) -> None:
        self.logger = HostLogger()
        self.lock = ReentrantLock()
        self.after_start: list[Callable[[], None]] = []
        self.after_last_heartbeat: list[Callable[[], None]] = []
        self.max_step = 0
        self._run = run
        self._heartbeat_lock = ReentrantLock()
        self._info_copy: dict[Any, Any] = {}
        self._copied_keys: set[Any] = set()
        self._is_worker = self._has_ended = False
        self._unsent: dict[str, list[tuple[Any, Any, float]]] = {}
        process.notify_after_fork(self)
        self._patch_run()

    @classmethod
    def get_or_create(cls, run: Run) -> RunGuard:
        return getattr(run, "_safelog_guard", None) or cls(run)

    def log_scalar(self, metric_name: str, value: Any, step: Any = None) -> None:
        if type(value) is not float or type(step) is not int:
            value = to_builtin(value)
            builtin_step = to_builtin(step)
            is_integer = type(builtin_step) is int and abs(builtin_step) < 2**32
            step = self.logger.read_step(step, [metric_name]) if is_integer else builtin_step
        step = self.queue_metric(metric_name, value, step)
        if type(value) is float or not isinstance(value, NON_SCALAR_TYPES):
            self.logger.log_scalars({metric_name: value}, step)
        elif (vector := to_numbers(value)) is not None and vector.size:
            vectors = {str(metric_name): vector.tolist()}
            record_factory = functools.partial(VectorMeans, vectors=vectors)
            self.logger.log_scalars({metric_name: to_mean(vector)}, step, None, record_factory)

    def start_journal(self) -> None:
        """From now on, write each point to a local metrics.jsonl when it is logged."""
        if sink := open_journal(self._run):
            self.logger.add_sink(sink)
            setattr(self._run, JOURNALED, True)

    def queue_metric(self, name: str, value: Any, step: Any) -> Any:
        """Queue `value` for the next heartbeat. Return `step`, or sacred's counter if None."""
        if self._has_ended:
            self.logger.warn_about_key(str(name), "is dropped: its sacred run has ended")
        step = self.lock.call(self._queue_point, name, value, step)
        if type(step) is int and step > self.max_step:
            self.max_step = step
        return step

    def emit_heartbeat(self) -> None:
        """Send the new points and a converted copy of `info` to every observer."""
        if not (self._is_worker or self._has_ended):
            self._heartbeat_lock.call(self._send_heartbeat)

    def _queue_point(self, name: str, value: Any, step: Any) -> Any:
        counters = self._run._metrics._metric_step_counter
        if step is None:
            step = counters.get(name, -1) + 1
        counters[name] = step
        if not self._is_worker:  # A forked child has no heartbeat thread.
            self._unsent.setdefault(name, []).append((step, value, time.time()))
        return step

    @synchronized
    def _take_unsent_points(self) -> dict[str, list[tuple[Any, Any, float]]]:
        """Also copy `info`, so that it has the same points as the metrics."""
        info = to_builtin(self._run.info)
        # The copy is updated in place, since MongoObserver stores its metric ids in it.
        for key in self._copied_keys - info.keys():
            del self._info_copy[key]
        self._copied_keys = set(info)
        self._info_copy.update(info)
        unsent, self._unsent = self._unsent, {}
        return unsent

    def _send_heartbeat(self) -> None:
        run = self._run
        if run._output_file is not None:
            run._get_captured_output()
        metrics = self._to_sacred_metrics(self._take_unsent_points())
        state = {
            "info": self._info_copy,
            "captured_out": run.captured_out,
            "beat_time": _to_datetime(time.time()),
            "result": to_builtin(run.result),
        }
        for observer in run.observers:
            run._safe_call(observer, "log_metrics", metrics_by_name=metrics, info=state["info"])
            run._safe_call(observer, "heartbeat_event", **state)

    def _to_sacred_metrics(self, unsent: dict[str, list[tuple[Any, Any, float]]]) -> Any:
        """Return the points in sacred's format, after any logged before the guard existed."""
        metrics = to_builtin(linearize_metrics(self._run._metrics.get_last_metrics()))
        for name, points in unsent.items():
            empty = {"name": name, "steps": [], "values": [], "timestamps": []}
            series = metrics.setdefault(name, empty)
            steps, values, times = zip(*points)
            series["steps"] += steps
            series["values"] += values
            series["timestamps"] += map(_to_datetime, times)
        return metrics

    def _patch_run(self) -> None:
        run = self._run
        run._safelog_guard = self
        make_metrics_queue_reentrant(run)
        run.log_scalar = self.log_scalar
        run._emit_heartbeat = self.emit_heartbeat
        run._start_heartbeat = self._start_heartbeat
        run._stop_heartbeat = self._stop_heartbeat
        run._emit_completed = lambda result: Run._emit_completed(run, to_builtin(result))
        if run._heartbeat is not None:
            # The running thread calls the unpatched method. Restart it without a last heartbeat.
            run._heartbeat.func = lambda: None
            self._join_heartbeat()
            Run._start_heartbeat(run)

    def _start_heartbeat(self) -> None:
        for callback in self.after_start:
            callback()
        self.start_journal()
        Run._start_heartbeat(self._run)

    def _stop_heartbeat(self) -> None:
        """sacred's last heartbeat has a 2 s timeout, and is skipped if the interval is 0."""
        if self._is_worker or self._has_ended:
            return
        if self._run._heartbeat is None:
            self.emit_heartbeat()
        else:
            self._join_heartbeat()
        self._has_ended = True
        copy_scalars(self._run.info, self._info_copy)
        self.logger.remove_sinks()
        self.logger.close()
        if record := getattr(self._run, RUN_RECORD, None):
            record.end()
        for callback in self.after_last_heartbeat:
            callback()

    def _join_heartbeat(self) -> None:
        call_without_signals(self._run._stop_heartbeat_event.set)
        call_without_signals(self._run._heartbeat.join)

    def _after_fork(self) -> None:
        self._is_worker = True


def _to_datetime(seconds: float) -> datetime.datetime:
    """sacred's datetimes are naive, in UTC."""
    return _EPOCH + datetime.timedelta(0, seconds)
