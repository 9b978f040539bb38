"""Keeping W&B from dropping or overwriting a point when a sink and the user share a run."""

from __future__ import annotations

import sys
from typing import Any, Mapping

from safelog.system.synchronization import ReentrantLock, synchronized

STEP_KEY = "global_step"


class WandbStepTracker:
    """Wraps `run.log`, and moves a call that W&B would lose to its next free step."""

    def __init__(self, run: Any) -> None:
        self._log = run._log
        self.lock = ReentrantLock()
        self._wandb_step: int = run.step
        self._row_keys: set[str] = set()
        self._row_step: Any = None

    @classmethod
    def get_or_create(cls, run: Any) -> WandbStepTracker:
        """Return the run's tracker. `_log` is wrapped, since `wandb.log` is already bound."""
        if not isinstance(run._log, cls):
            run._log = cls(run)
        tracker: WandbStepTracker = run._log
        return tracker

    @synchronized
    def __call__(self, data: Any, step: Any = None, commit: bool | None = None) -> None:
        if not isinstance(data, Mapping):
            self._log(data, step, commit)  # W&B raises its own error.
        data = dict(data) if step is None else {STEP_KEY: step, **data}
        commit = step is None if commit is None else commit
        is_other_step = self._row_step not in (None, data.get(STEP_KEY, self._row_step))
        if is_other_step or not self._row_keys.isdisjoint(data.keys() - {STEP_KEY}):
            self.end_row()
        if step is not None:
            self._wandb_step = max(step, self._wandb_step)
        # W&B ignores steps while it syncs TensorBoard, and warns of each.
        has_step = step is not None and not sys.modules["wandb"].patched["tensorboard"]
        self._log(data, self._wandb_step if has_step else None, commit)
        self._row_keys.update(data)
        self._row_step = data.get(STEP_KEY, self._row_step)
        if commit:
            self._start_row()

    @synchronized
    def end_row(self) -> None:
        if self._row_keys:
            self._log({}, None, True)
            self._start_row()

    def _start_row(self) -> None:
        self._wandb_step += 1
        self._row_keys = set()
        self._row_step = None
