"""The last step for a call's scalars, which they reach at once or through the pending queue."""

from __future__ import annotations

from math import isfinite
from typing import Callable, Dict

from safelog.logger.dispatcher import Dispatcher
from safelog.records import Record
from safelog.system.synchronization import ReentrantLock
from safelog.validation.reporter import Reporter
from safelog.validation.step_overflow import StepUnwrapper

RecordFactory = Callable[[int, float, Dict[str, float]], Record]
"""Builds a record from a step, a time and values, as the class Scalars does."""


class ScalarWriter:
    """It has no reference to its Logger, so a discarded Logger releases its files at once."""

    def __init__(self, dispatcher: Dispatcher, lock: ReentrantLock, reporter: Reporter) -> None:
        self.step_unwrapper = StepUnwrapper(reporter)
        self._dispatcher = dispatcher
        self._lock = lock
        self._reporter = reporter

    def write_scalars(
        self, values: dict[str, float], step: int, time: float, record_factory: RecordFactory
    ) -> Record:
        # An overflow is corrected here, where each key's steps are in order and are computed.
        may_overflow = type(step) is not int
        if may_overflow:
            step = self.step_unwrapper.unwrap_step(step, values)
        record = record_factory(step, time, values)
        self._lock.call(self._dispatcher.write_record, record)
        if may_overflow:
            self.step_unwrapper.report_overflow()
        if not isfinite(sum(values.values())):
            self._reporter.warn_of_non_finite(values, step)
        return record
