"""EpisodeTracker: episode statistics from the rewards and dones of a vector environment."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np

from safelog.aggregate.aggregator import Aggregator
from safelog.aggregate.episode_totals import CudaTotals, HostTotals
from safelog.devices import jax_backend
from safelog.devices.cuda_backend import is_cuda_tensor
from safelog.devices.pending_queue import PendingQueue
from safelog.errors import InputError
from safelog.pickling import Picklable
from safelog.system import process
from safelog.system.synchronization import ReentrantLock
from safelog.validation.arrays import to_real_array
from safelog.validation.keys import check_key, list_entries
from safelog.validation.reporter import Reporter
from safelog.validation.scalars import describe_value

_OUTPUT_KEYS = ("length", "episodes")


class EpisodeTracker(Picklable):
    """Sums each environment's rewards in float64, and reduces the episodes that have ended.

    It takes numpy, torch and JAX arrays. `update` doesn't wait for a CUDA device or for JAX.

    Args:
        reduce: As for `Aggregator`, such as `{"return": ["mean", "std"]}`. The default is the mean.

    Example:
        >>> tracker = EpisodeTracker()
        >>> tracker.update(rewards, dones)
        >>> logger.log({"episode": tracker.pop()}, step)
    """

    def __init__(self, reduce: Mapping[str, str | Sequence[str]] | None = None) -> None:
        if isinstance(reduce, Mapping) or reduce is None:
            reduce = {**(reduce or {}), "episodes": "count"}
        self._aggregator = Aggregator(reduce)
        self._keys: list[str] = []
        self._environment_count = 0
        self._totals: HostTotals | CudaTotals | None = None
        self._create_queue()

    def update(self, rewards: Any, dones: Any) -> None:
        """Add one step of all environments.

        Args:
            rewards: An array of shape (N,), or a mapping of such arrays, such as reward terms.
                Every call must have the same N and the same keys.
            dones: An array of shape (N,) that is true where this step has ended an episode, by
                termination or truncation. That environment's next step starts a new episode.

        Example:
            >>> tracker.update({"return": rewards, "terms": info["terms"]}, terminated | truncated)
        """
        arrays = self._check_arrays(rewards, dones)
        if all(map(is_cuda_tensor, arrays)) and len({array.device for array in arrays}) == 1:
            self._pending.wait()
            self._pending.lock.call(self._add_step, arrays, arrays[-1].device)
            return
        step: Any = None
        if any(map(jax_backend.is_computing, arrays)):
            step = jax_backend.copy_arrays(arrays, _copy_to_host)
        if step or self._pending.entries_by_key:
            self._pending.put({"rewards": step or _copy_to_host(*arrays)}, None)
        else:
            self._pending.lock.call(self._add_step, _to_host(*arrays))

    def pop(self, *, across_ranks: Any = False) -> dict[str, float]:
        """Return the statistics of the episodes that have ended since the last `pop`.

        It waits for the device. Unfinished episodes carry over.

        Args:
            across_ranks: True, or a process group, to pool the episodes of every rank. Each of
                those ranks must then make this call, and gets the same result.

        Returns:
            `return` (or the keys of the rewards), `length`, and the count `episodes`. If no episode
            has ended, an empty dict.

        Example:
            >>> logger.log({"episode": tracker.pop()}, step)
        """
        self._pending.wait()
        self._pending.lock.call(self._aggregate_finished_episodes)
        return self._aggregator.pop(across_ranks=across_ranks)

    def __getstate__(self) -> dict[str, Any]:
        self._pending.wait()
        self._pending.lock.call(self._aggregate_finished_episodes)
        running = self._totals.read_running().tolist() if self._totals else None
        return {"aggregator": self._aggregator, "keys": self._keys, "running": running}

    def _restore_state(self, state: dict[str, Any]) -> None:
        self._aggregator = state["aggregator"]
        self._keys = state["keys"] if state["running"] else []
        self._environment_count = len(state["running"][0]) if state["running"] else 0
        self._totals = HostTotals(np.array(state["running"])) if state["running"] else None
        self._create_queue()

    def _create_queue(self) -> None:
        self._pending = PendingQueue(
            self._add_queued_step, Reporter().warn_of_error, ReentrantLock()
        )
        process.notify_after_fork(self)

    def _after_fork(self) -> None:
        """The finished episodes stay the parent's, and so does the CUDA device."""
        if isinstance(self._totals, HostTotals):
            self._totals.take_finished()
        else:
            self._totals = None

    def _check_arrays(self, rewards: Any, dones: Any) -> list[Any]:
        """Return the rewards of each key and then the dones, each of shape (N,)."""
        errors: dict[str, str] = {}
        entries = (
            list_entries(rewards, errors) if hasattr(rewards, "items") else {"return": rewards}
        )
        for key, message in errors.items():
            raise InputError(f"can't track the rewards {key!r}: {message}")
        dones = _to_vector("dones", dones, self._environment_count)
        arrays = {key: _to_vector(key, value, len(dones)) for key, value in entries.items()}
        if not self._keys:
            for key in arrays:
                check_key(key)
                if key == "length" or key.rpartition("/")[2] == "episodes":
                    raise InputError(f"the result uses the key {key!r}; rename that reward")
            self._keys = list(arrays)
            self._environment_count = len(dones)
        if not arrays or arrays.keys() != set(self._keys):
            raise InputError(f"expected rewards with the keys {self._keys}, got {list(arrays)}")
        return [*map(arrays.get, self._keys), dones]

    def _add_queued_step(self, values: dict[str, list[Any]], _weight: None) -> None:
        self._add_step(values["rewards"])

    def _add_step(self, arrays: list[Any], device: Any = None) -> None:
        *rewards, dones = arrays
        totals = self._totals
        if totals is None or totals.device != device:
            self._aggregate_finished_episodes()
            running = totals.read_running() if totals else np.zeros((len(arrays), len(dones)))
            totals = HostTotals(running) if device is None else CudaTotals(running, dones)
            self._totals = totals
        if totals.add_step(rewards, dones):
            self._aggregate_finished_episodes()

    def _aggregate_finished_episodes(self) -> None:
        rows, mask = self._totals.take_finished() if self._totals else ([], None)
        if rows:
            # The aggregator counts the elements of "episodes", so any row will do.
            self._aggregator.extend(
                dict(zip([*self._keys, *_OUTPUT_KEYS], [*rows, rows[-1]])), mask
            )


def _to_vector(name: str, value: Any, length: int) -> Any:
    """Return `value` with shape (length,). With `length` 0, any positive length is accepted."""
    if not hasattr(value, "shape"):
        value = to_real_array(value)
    shape = tuple(value.shape)
    if not (shape and shape[0] and shape[1:] in ((), (1,)) and length in (0, shape[0])):
        raise InputError(
            f"expected {name!r} of shape ({length or 'N'},), got {describe_value(value)}"
        )
    return value.reshape(-1) if shape[1:] else value


def _to_host(*arrays: Any) -> list[Any]:
    """Return the rewards and then the dones in numpy. Other dones are likely swapped arguments."""
    host_arrays = list(map(to_real_array, arrays))
    dones = host_arrays[-1]
    if dones.dtype.kind != "b" and (dones != (dones == 1)).any():
        raise InputError(f"expected dones that are all 0 or 1, got values such as {dones[:8]}")
    return host_arrays


def _copy_to_host(*arrays: Any) -> list[Any]:
    return [array.copy() for array in _to_host(*arrays)]
