"""The running returns and lengths of a vector environment, on the host or on a CUDA device."""

from __future__ import annotations

import sys
from typing import Any, Sequence

import numpy as np

from safelog.array_type import NDArray
from safelog.validation.scalars import to_array

_MAX_BUFFERED_UPDATES = 64
_MAX_BUFFERED_ELEMENTS = 1 << 21


class HostTotals:
    """Keeps the totals in numpy.

    Args:
        running: float64, with a row for each reward key and then one for the lengths. Each column
            is an environment's unfinished episode.
    """

    device = None

    def __init__(self, running: NDArray[np.float64]) -> None:
        self._running = running
        self._finished: list[NDArray[np.float64]] = []

    def add_step(self, rewards: Sequence[Any], dones: Any) -> bool:
        """Return whether `take_finished` is due."""
        running = self._running
        for index, reward in enumerate(rewards):
            running[index] += reward
        running[-1] += 1
        (ended,) = dones.nonzero()
        if len(ended):
            self._finished.append(running.take(ended, axis=1))
            running[:, ended] = 0
        return len(self._finished) >= _MAX_BUFFERED_UPDATES

    def take_finished(self) -> tuple[Sequence[Any], Any]:
        """Return an array for each row, and the mask of their elements that are whole episodes."""
        finished, self._finished = self._finished, []
        return list(np.concatenate(finished, axis=1)) if finished else [], None

    def read_running(self) -> NDArray[np.float64]:
        return self._running


class CudaTotals:
    """Has the interface of HostTotals, and launches only kernels whose output shape is fixed.

    Selecting the episodes that have ended would synchronize. So each step's totals are buffered
    whole, and many steps are reduced together under the mask of their dones.
    """

    def __init__(self, running: NDArray[np.float64], dones: Any) -> None:
        torch = sys.modules["torch"]
        self.device = dones.device
        self._zeros = dones.bool().double() * 0
        self._totals = torch.stack([self._zeros] * len(running))
        if running.any():
            self._totals.copy_(torch.from_numpy(running), non_blocking=True)
        self._ones = self._zeros + 1
        self._max_step_count = min(_MAX_BUFFERED_UPDATES, _MAX_BUFFERED_ELEMENTS // running.size)
        self._steps: list[tuple[Any, Any]] = []

    def add_step(self, rewards: Sequence[Any], dones: Any) -> bool:
        torch = sys.modules["torch"]
        # Stacking with float64 ones converts every reward to float64, and adds 1 to each length.
        increments = [reward.detach() if reward.requires_grad else reward for reward in rewards]
        totals = self._totals + torch.stack([*increments, self._ones])
        ended = dones != 0  # A copy, since the environment may reuse its buffer.
        self._totals = torch.where(ended, self._zeros, totals)
        self._steps.append((totals, ended))
        return len(self._steps) >= self._max_step_count

    def take_finished(self) -> tuple[Sequence[Any], Any]:
        steps, self._steps = self._steps, []
        if not steps:
            return [], None
        torch = sys.modules["torch"]
        totals, ended = zip(*steps)
        return torch.stack(totals).unbind(1), torch.stack(ended)

    def read_running(self) -> NDArray[np.float64]:
        return to_array(self._totals).copy()
