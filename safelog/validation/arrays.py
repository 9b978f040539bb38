"""Checking arrays of values: series, their steps, and masks."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError
from safelog.validation.keys import flatten
from safelog.validation.nested import PRIMITIVE_TYPES
from safelog.validation.scalars import STEP_LIMIT, describe_value, to_array, to_float, to_step


def to_real_array(value: Any) -> NDArray[Any]:
    """Return an array or a list of real numbers as a numpy array, with one transfer."""
    if isinstance(value, (list, tuple)) and not PRIMITIVE_TYPES.issuperset(map(type, value)):
        value = list(map(to_real_array, value))  # numpy can't read a tensor that has a graph.
    array = to_array(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected an array of real numbers, got {describe_value(value)}")
    return array


def to_steps(value: Any) -> NDArray[np.int64]:
    """Return a 1-D array of whole numbers."""
    steps = to_real_array(value)
    if steps.ndim != 1:
        raise InputError(f"expected one axis of steps, got {describe_value(steps)}")
    if steps.dtype.kind != "i":
        for step in steps[(steps != np.trunc(steps)) | ~(abs(steps) < float(STEP_LIMIT))]:
            to_step(to_float(step))
    return steps.astype(np.int64)


def to_column(value: Any, length: int) -> NDArray[Any]:
    """Return one number for each of `length` steps."""
    array = to_real_array(value)
    if array.shape[:1] != (length,) or array.size != length:
        raise InputError(
            f"expected one number for each of {length} steps, got {describe_value(array)}"
        )
    return array.reshape(length)


class Masks:
    """The `mask` of a call: None, one array for all keys, or a mapping with some keys' arrays.

    Args:
        mask: What the user gave.
        keys: The call's flat keys.
        convert: Makes an array of each mask.
    """

    def __init__(self, mask: Any, keys: Any, convert: Any = to_real_array) -> None:
        if not isinstance(mask, Mapping):
            self.by_key = {} if mask is None else dict.fromkeys(keys, convert(mask))
            return
        self.by_key = {key: convert(key_mask) for key, key_mask in flatten(mask, {})}
        if unknown := [key for key in self.by_key if key not in keys]:
            raise InputError(f"there is a mask for {unknown[0]!r}, but no such value")

    def fit_mask(self, key: str, values: Any, kept_axes: int = 0) -> Any:
        """Return the key's mask with as many axes as `values`, or None if it has none.

        A mask covers the leading axes of the values. It is ignored if it has axes to reduce and the
        values have none, as with a scalar loss logged beside the returns of many environments.
        """
        mask = self.by_key.get(key)
        if mask is None or values.ndim == kept_axes < mask.ndim:
            return None
        if mask.shape != values.shape[: mask.ndim]:
            raise InputError(
                f"its shape {tuple(values.shape)} doesn't start with the mask's, "
                f"{tuple(mask.shape)}; to mask only some keys, pass mask={{key: array}}"
            )
        return mask.reshape(mask.shape + (1,) * (values.ndim - mask.ndim))


def select_masked(values: NDArray[Any], mask: NDArray[Any] | None) -> NDArray[np.float64]:
    """Return the elements that a fitted mask keeps, in one axis."""
    kept = values if mask is None else values[np.broadcast_to(mask != 0, values.shape)]
    return kept.astype(np.float64, copy=False).ravel()


def average_masked(
    values: NDArray[Any], mask: NDArray[Any] | None, kept_axes: int
) -> tuple[Any, Any]:
    """Return the float64 means over all later axes, and how many elements each one has."""
    axes = tuple(range(kept_axes, values.ndim))
    is_kept = np.broadcast_to(True if mask is None else mask != 0, values.shape)
    counts = is_kept.sum(axes)
    with np.errstate(all="ignore"):
        return values.sum(axes, np.float64, where=is_kept) / counts, counts
