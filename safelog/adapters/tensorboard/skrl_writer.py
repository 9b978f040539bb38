"""The writer with the signatures of skrl 2's own."""

from __future__ import annotations

from typing import Any

from safelog.adapters.tensorboard import writer
from safelog.system.files import StrPath


class SummaryWriter(writer.SummaryWriter):
    """Takes the calls of `skrl.utils.tensorboard.SummaryWriter`."""

    def __init__(self, log_dir: StrPath, *, queue_size: int = 10, flush_seconds: int = 120) -> None:
        super().__init__(log_dir, max_queue=queue_size, flush_secs=flush_seconds)

    def add_scalar(self, *, tag: str, value: Any, timestep: Any) -> None:  # type: ignore[override]
        super().add_scalar(tag, value, timestep)
