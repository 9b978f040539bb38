"""Correcting steps that have overflowed a 32-bit integer, which is JAX's default."""

from __future__ import annotations

import functools
from typing import Any, Callable, Collection, Hashable, NamedTuple

import numpy as np

from safelog.array_type import NDArray
from safelog.validation.arrays import to_real_array, to_steps
from safelog.validation.reporter import Reporter

_MODULUS = 2**32
_MAX_STRIDE = 2**31 - 1
_MIN_TOLERANCE = 2**24
"""An increase of up to this much, modulo 2**32, is never read as a restart."""


class Step32(int):
    """A step that was read from a 32-bit integer, and so is known only modulo 2**32."""


def tag_32_bit_steps(read_step: Callable[[Any], int]) -> Callable[[Any], int]:
    """Wrap `read_step` so that it returns a Step32 for a value with a 32-bit integer dtype."""

    def read_and_tag(value: Any) -> int:
        step = read_step(value)
        return Step32(step) if _is_32_bit(getattr(value, "dtype", None)) else step

    return read_and_tag


@functools.lru_cache(maxsize=64)
def _is_32_bit(dtype: Hashable) -> bool:
    return str(getattr(dtype, "name", dtype)).endswith("int32")  # torch's dtypes have no name.


class _Counter(NamedTuple):
    """The corrected steps of one key so far."""

    first_step: int
    last_step: int
    max_stride: int = 0

    @property
    def tolerance(self) -> int:
        return min(2 * self.max_stride + _MIN_TOLERANCE, _MAX_STRIDE)

    def get_distance(self, raw_step: int) -> int:
        """Return the signed distance from `last_step` to `raw_step`, modulo 2**32."""
        return (raw_step - self.last_step + _MODULUS // 2) % _MODULUS - _MODULUS // 2

    def get_nearest_step(self, raw_step: int) -> int:
        return self.last_step + self.get_distance(raw_step)

    def advance_to(self, step: int, stride: int) -> _Counter:
        max_stride = stride if self.max_stride < stride <= _MAX_STRIDE else self.max_stride
        return _Counter(self.first_step, step, max_stride)


class StepUnwrapper:
    """Adds the multiple of 2**32 that a 32-bit step has lost.

    Each key has its own counter, since one run may count both frames and updates.

    Attributes:
        reporter: Gives the one warning. Several unwrappers can share it.
    """

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter
        self._counters: dict[Hashable, _Counter] = {}
        self._first_overflow: tuple[int, int] | None = None

    def unwrap_step(self, step: int, keys: Collection[Hashable]) -> int:
        """Return the corrected step of a call with these keys. Only a Step32 can change."""
        if type(step) is not Step32:
            return step
        return self._advance_counters(int(step), keys)

    def unwrap_steps(self, raw_steps: Any, keys: Collection[Hashable]) -> NDArray[np.int64]:
        """Return a 1-D array of steps as int64, with the result of `unwrap_step` for each."""
        raw_steps = to_real_array(raw_steps)
        steps = to_steps(raw_steps)
        if not (_is_32_bit(raw_steps.dtype) and len(steps) and keys):
            return steps
        strides = np.diff(steps)
        # All steps between two discontinuities have lost the same multiple.
        starts = (np.flatnonzero((strides < 0) | (strides > _MIN_TOLERANCE)) + 1).tolist()
        for start, end in zip([0, *starts], [*starts, len(steps)]):
            raw_step = int(steps[start])
            steps[start:end] += self._advance_counters(raw_step, keys) - raw_step
            max_stride = int(strides[start : end - 1].max(initial=0))
            counter = self._counters[next(iter(keys))].advance_to(int(steps[end - 1]), max_stride)
            self._counters.update(dict.fromkeys(keys, counter))
        return steps

    def report_overflow(self) -> None:
        """Warn once if a step was corrected. Call it after the write, since a warning can raise."""
        if self._first_overflow:
            raw_step, step = self._first_overflow
            self.reporter.warn_once(
                Step32,
                f"the step has overflowed its 32-bit integer: {raw_step:,} is logged as {step:,}, "
                "and later steps are corrected too. Count steps in a Python int or an int64, "
                "since a resumed run can't detect earlier overflows.",
            )

    def _advance_counters(self, raw_step: int, keys: Collection[Hashable]) -> int:
        counter = next(filter(None, map(self._counters.get, keys)), None)
        step = self._infer_step(raw_step, counter)
        if step < -_MIN_TOLERANCE:  # No run counts that far below zero.
            step += _MODULUS
        counter = counter or self._create_counter(step)
        counter = counter.advance_to(step, step - counter.last_step)
        self._counters.update(dict.fromkeys(keys, counter))
        if step != raw_step and not self._first_overflow:
            self._first_overflow = raw_step, step
        return step

    def _create_counter(self, step: int) -> _Counter:
        """A key that starts where another did, as in a second series, inherits its stride."""
        strides = [c.max_stride for c in list(self._counters.values()) if c.first_step == step]
        return _Counter(step, step, max(strides, default=0))

    def _infer_step(self, raw_step: int, counter: _Counter | None) -> int:
        if counter and 0 <= counter.get_distance(raw_step) <= counter.tolerance:
            return counter.get_nearest_step(raw_step)
        counters = list(self._counters.values())
        is_restart = raw_step == 0 or any(raw_step == other.first_step for other in counters)
        if is_restart:
            return raw_step
        # A new or rarely logged key, such as a video's, follows the key with the closest step.
        if nearby := [c for c in counters if abs(c.get_distance(raw_step)) <= c.tolerance]:
            closest = min(nearby, key=lambda other: abs(other.get_distance(raw_step)))
            return closest.get_nearest_step(raw_step)
        if counter is None or 0 <= raw_step <= _MIN_TOLERANCE:
            return raw_step
        if raw_step >= 0 and counter.last_step < _MODULUS:
            return raw_step  # Far from the last step, so a rollback or a jump, not an overflow.
        return counter.get_nearest_step(raw_step)
