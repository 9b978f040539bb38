"""W&B's rules for steps and rows, applied to files that receive each value when it is logged."""

from __future__ import annotations

import functools
from typing import Any, Mapping

from safelog import InputError, to_float
from safelog.adapters.kit import HostLogger
from safelog.adapters.wandb.axes import Definitions
from safelog.pickling import Picklable
from safelog.records import Record, Revision, Scalars
from safelog.system.signals import suppress
from safelog.system.synchronization import ReentrantLock, synchronized
from safelog.validation.scalars import to_step


class _Row(Picklable):
    """The points written for an uncommitted row. An axis not in `axis_steps` may still change."""

    def __init__(self) -> None:
        self.steps: dict[str, int] = {}
        self.by_axis: dict[str, dict[str, float]] = {}
        self.axis_steps: dict[str, int] = {}

    def create_record(
        self, axis: str | None, is_final: bool, step: int, time: float, values: dict[str, float]
    ) -> Record:
        replaces = {key: self.steps[key] for key in self.steps.keys() & values.keys()}
        self.steps.update(dict.fromkeys(values, step))
        if axis:
            self.by_axis.setdefault(axis, {}).update(values)
        if is_final and not replaces:
            return Scalars(step, time, values)
        return Revision(step, time, values, replaces, is_final)


class History(Picklable):
    """Assigns a step to each value. `step` is that of the uncommitted row, or of the next one."""

    def __init__(self, logger: HostLogger, definitions: Definitions) -> None:
        self.step = 0
        self.lock = ReentrantLock()
        self._logger = logger
        self._definitions = definitions
        self._row: _Row | None = None
        self._axis_steps: dict[str, int] = {}

    @property
    def last_step(self) -> int:
        return self.step if self._row else self.step - 1

    def restore_axis_steps(self, summary: Mapping[str, Any]) -> None:
        """Initialize each step metric with its last logged value."""
        numbers = {key: value for key, value in summary.items() if type(value) in (int, float)}
        self._axis_steps = {**self._read_axis_steps(numbers), **self._axis_steps}

    def add(self, numbers: dict[str, Any], step: int | None, commit: bool | None) -> int:
        """Log one call's numbers, and return W&B's step for them."""
        axis_steps = self._read_axis_steps(numbers) if self._definitions.step_metrics else {}
        if self._row and self._row.by_axis:
            self._logger.wait_for_pending_values()
        return self.lock.call(self._add_to_row, numbers, axis_steps, step, commit)

    @synchronized
    def commit_row(self) -> None:
        row = self._row
        self._row = None
        if row:
            self.step += 1
            self._revise_row(row, {}, is_committed=True)

    def choose_step(self, key: str, row_step: int) -> int:
        axis = self._definitions.resolve_metric(key).step_metric
        return row_step if axis is None else self._axis_steps.get(axis, 0)

    def _add_to_row(
        self, numbers: dict[str, Any], axis_steps: dict[str, int], step: int | None, commit: Any
    ) -> int:
        if step is None:
            step = self.step
            commit = commit is None or commit
        elif step > self.step:
            self.commit_row()
            self.step = step
        row = self._row
        if step < self.step:  # W&B would drop the call.
            row = None
        elif commit:
            self.step = step + 1
            self._row = None
        elif row is None:
            row = self._row = _Row()
        if not self._definitions.step_metrics:
            self._write_values(row, None, True, numbers, step)
            return step
        self._axis_steps.update(axis_steps)
        if row:
            self._revise_row(row, axis_steps, bool(commit))
        for axis, values in self._definitions.group_by_axis(numbers).items():
            is_final = axis is None or row is None or axis in row.axis_steps or bool(commit)
            self._write_values(row, axis, is_final, values, step)
        return step

    def _revise_row(self, row: _Row, axis_steps: Mapping[str, int], is_committed: bool) -> None:
        """Rewrite the row's earlier values whose step has changed or become final."""
        for axis, values in list(row.by_axis.items()):
            has_changed = axis in axis_steps and axis_steps[axis] != row.axis_steps.get(axis)
            if has_changed or (is_committed and axis not in row.axis_steps):
                self._write_values(row, axis, True, values, 0)
        row.axis_steps.update(axis_steps)

    def _write_values(
        self, row: _Row | None, axis: str | None, is_final: bool, values: Any, row_step: int
    ) -> None:
        step = row_step if axis is None else self._axis_steps.get(axis, 0)
        record_factory = functools.partial(row.create_record, axis, is_final) if row else Scalars
        self._logger.log_scalars(values, step, None, record_factory)

    def _read_axis_steps(self, numbers: Mapping[str, Any]) -> dict[str, int]:
        steps = {}
        for axis in self._definitions.step_metrics & numbers.keys():
            try:
                to_step(numbers[axis])  # Unlike `read_step`, this rejects a fraction.
                steps[axis] = self._logger.read_step(numbers[axis], [axis])
            except InputError:
                self._logger.warn_about_key(axis, "is a step metric, so it is truncated to a step")
                with suppress(ValueError, OverflowError):
                    steps[axis] = to_step(int(to_float(numbers[axis])))
        return steps

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "lock": None}

    def _restore_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=ReentrantLock())
