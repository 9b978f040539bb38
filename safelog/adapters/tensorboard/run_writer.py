"""The `experiment` of Lightning's and TorchRL's loggers."""

from __future__ import annotations

from typing import Any, Mapping

from safelog.adapters.kit import HostLogger, open_run
from safelog.adapters.tensorboard.writer import SummaryWriter
from safelog.formats.jsonl import read_scalars
from safelog.system.files import StrPath
from safelog.system.synchronization import ReentrantLock

_STEP_COUNTER_LOCK = ReentrantLock()


class RunWriter(SummaryWriter):
    """A SummaryWriter that writes a complete run directory: JSONL, events, videos and the config.

    Attributes:
        next_steps: For each key, the step to use when the next call passes `step=None`.
    """

    def __init__(self, directory: StrPath, config: object, resume: bool, **options: Any) -> None:
        self._config = config
        self._resume = resume
        self.next_steps: dict[Any, int] = {}
        super().__init__(directory, **options)

    @property
    def logger(self) -> HostLogger:
        return self._safelog

    def log(self, metrics: Mapping[Any, Any], step: Any) -> None:
        if step is not None:
            self._safelog.log_scalars(metrics, step)
            return
        for key, value in metrics.items():
            self._safelog.log_scalars({key: value}, self.choose_step(key, step))

    def choose_step(self, key: Any, step: Any) -> Any:
        """Return `step`, or if it is None the key's call count, as the hosts' CSV loggers do."""
        return _STEP_COUNTER_LOCK.call(self._increment_step, key) if step is None else step

    def _increment_step(self, key: Any) -> int:
        step = self.next_steps.get(key, 0)
        self.next_steps[key] = step + 1
        return step

    def _open(self) -> tuple[HostLogger, StrPath]:
        logger, directory = open_run(self.log_dir, self._config, self._resume)
        if self._resume:
            for record in read_scalars(directory):
                self.next_steps.update(dict.fromkeys(record.values, record.step + 1))
        return logger, directory
