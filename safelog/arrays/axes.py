"""conform: fitting an array to a shape by its size-1 axes alone."""

from __future__ import annotations

import itertools
from typing import Any, Optional, Sequence

import numpy as np

from safelog.array_type import NDArray
from safelog.arrays.join import stack
from safelog.errors import InputError

_Pattern = Sequence[Optional[int]]


def conform(array: Any, shape: _Pattern) -> NDArray[Any]:
    """Add or drop axes of size 1 so that an array has a given shape.

    No other axis is moved, split or merged. Where there is a choice, leading axes change first.

    Args:
        array: An array or a tensor.
        shape: The shape that it should have, in which None stands for any size.

    Returns:
        A numpy array of that shape.

    Example:
        >>> conform(np.zeros((84, 84)), (None, 84, 84, 1)).shape
        (1, 84, 84, 1)
    """
    if type(array) is not np.ndarray or array.dtype.kind in "OV":
        batch = stack([array])
        if isinstance(batch, dict):
            raise InputError("expected an array, got a mapping; conform each field by itself")
        array = batch[0, ...]
    result: NDArray[Any] = array
    if result.shape == shape:
        return result
    pattern = tuple(None if size == -1 else size for size in shape)
    matches = _list_matching_shapes(result.shape, pattern)
    if len(matches) == 1:
        return result.reshape(matches[0])
    if matches:
        raise InputError(
            f"shape {result.shape} fits {pattern} as both {matches[0]} and {matches[1]}; "
            "give a size instead of a None"
        )
    raise InputError(
        f"expected shape {pattern}, give or take size-1 axes, got {result.shape}"
        + _suggest_transpose(result.shape, pattern)
    )


def _list_matching_shapes(shape: tuple[int, ...], pattern: _Pattern) -> list[tuple[int, ...]]:
    extra_axes = len(shape) - len(pattern)
    aligned = shape[extra_axes:] if extra_axes > 0 else (1,) * -extra_axes + shape
    if all(size == 1 for size in shape[: max(extra_axes, 0)]) and _matches_pattern(
        aligned, pattern
    ):
        return [aligned]
    sizes = [size for size in shape if size != 1]
    matches = []
    for axes in itertools.combinations(range(len(pattern)), len(sizes)):
        size_by_axis = dict(zip(axes, sizes))
        candidate = tuple(size_by_axis.get(axis, 1) for axis in range(len(pattern)))
        if _matches_pattern(candidate, pattern):
            matches.append(candidate)
    return matches


def _matches_pattern(shape: tuple[int, ...], pattern: _Pattern) -> bool:
    return all(expected is None or expected == size for size, expected in zip(shape, pattern))


def _suggest_transpose(shape: tuple[int, ...], pattern: _Pattern) -> str:
    if len(shape) >= 3:
        *batch, a, b, c = shape
        if _list_matching_shapes((*batch, b, c, a), pattern):
            return "; it looks channels-first, so use np.moveaxis(x, -3, -1)"
        if _list_matching_shapes((*batch, c, a, b), pattern):
            return "; it looks channels-last, so use np.moveaxis(x, -1, -3)"
    return ""
