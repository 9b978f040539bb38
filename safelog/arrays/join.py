"""stack, concat and pad."""

from __future__ import annotations

import math
import reprlib
import sys
from typing import Any, Callable, Mapping, Sequence, Union

import numpy as np

from safelog.array_type import NDArray
from safelog.arrays.items import (
    NUMBER_KINDS,
    Field,
    check_compatible,
    create_error,
    is_numeric,
    split_fields,
    to_leaf_array,
    to_sequence,
)
from safelog.errors import InputError
from safelog.system.signals import reraise_user_exception, suppress
from safelog.validation.scalars import describe_value, is_instance, to_array

MAX_DEPTH = 32

_ARRAY_TYPES = frozenset({np.ndarray})
_Arrays = Union[Sequence["NDArray[Any]"], "NDArray[Any]"]


def stack(items: Any) -> Any:
    """Join items of one shape along a new first axis. An error names the item that doesn't fit.

    Args:
        items: Arrays, tensors or numbers; a list of dicts of those; or a dict of lists.

    Returns:
        A numpy array, or for dicts a dict of arrays.

    Example:
        >>> stack([{"obs": np.zeros(17)}] * 5)["obs"].shape
        (5, 17)
    """
    return _join_fields(items, (), _stack_arrays)


def concat(episodes: Any, flatten: bool = False) -> Any:
    """Join episodes end to end.

    Args:
        episodes: Arrays or tensors whose first axis is time, or dicts of those.
        flatten: Whether each step becomes one row of a 2-D array.

    Returns:
        A numpy array, or for dicts a dict of arrays.

    Example:
        >>> concat([np.ones((5, 3)), np.ones((2, 3))]).shape
        (7, 3)
    """
    if type(episodes) is list and episodes and type(episodes[0]) is np.ndarray:
        try:
            joined = np.concatenate(episodes, casting="no")
            if type(joined) is np.ndarray and joined.dtype.kind in NUMBER_KINDS:
                return _flatten_steps(joined) if flatten else joined
        except Exception as cause:  # The general path below raises a descriptive InputError.
            reraise_user_exception(cause)

    def join(arrays: _Arrays, field: Field) -> NDArray[Any]:
        if isinstance(arrays, np.ndarray) and arrays.ndim > 1:
            joined = arrays.copy().reshape(math.prod(arrays.shape[:2]), *arrays.shape[2:])
        else:
            joined = np.concatenate(_check_episodes(arrays, field))
        return _flatten_steps(joined) if flatten else joined

    return _join_fields(episodes, (), join)


def pad(episodes: Any, value: float = 0) -> tuple[Any, NDArray[np.bool_]]:
    """Extend episodes to the length of the longest, and stack them.

    Args:
        episodes: Arrays or tensors whose first axis is time, or dicts of those.
        value: The value of the added steps.

    Returns:
        The (episodes, steps, ...) array, or a dict of them, and a mask of the real steps.

    Example:
        >>> padded, mask = pad([np.ones((5, 3)), np.ones((2, 3))])
    """
    lengths_by_field: dict[Field, list[int]] = {}

    def join(arrays: _Arrays, field: Field) -> NDArray[Any]:
        arrays = _check_episodes(arrays, field)
        lengths = lengths_by_field[field] = list(map(len, arrays))
        first_field, first_lengths = next(iter(lengths_by_field.items()))
        if lengths != first_lengths:
            raise create_error(
                field,
                f"its episodes have lengths {reprlib.repr(lengths)}, but those of "
                f"{'/'.join(map(str, first_field))!r} have {reprlib.repr(first_lengths)}; "
                "one mask can't apply to both, so pad them separately",
            )
        dtype = np.result_type(*{array.dtype for array in arrays})
        padded = np.zeros((len(arrays), max(lengths), *arrays[0].shape[1:]), dtype)
        if value != 0:
            if dtype.kind in NUMBER_KINDS and not _is_representable(value, dtype):
                raise create_error(field, f"the padding value {value} doesn't fit dtype {dtype}")
            padded[...] = value
        if len(arrays) > 32 and padded[0].nbytes < 512:  # Two copies cost less than this loop.
            padded[_create_mask(lengths)] = np.concatenate(arrays)
        else:
            for index, array in enumerate(arrays):
                padded[index, : len(array)] = array
        return padded

    padded = _join_fields(episodes, (), join)
    if not lengths_by_field:
        raise InputError("expected at least one field, got an empty mapping")
    return padded, _create_mask(next(iter(lengths_by_field.values())))


def _create_mask(lengths: list[int]) -> NDArray[np.bool_]:
    return np.arange(max(lengths)) < np.array(lengths)[:, None]


def _flatten_steps(steps: NDArray[Any]) -> NDArray[Any]:
    return steps.reshape(len(steps), -1 if steps.size else math.prod(steps.shape[1:]))


def _stack_arrays(arrays: _Arrays, field: Field) -> NDArray[Any]:
    if not isinstance(arrays, np.ndarray):
        check_compatible(arrays, field, skip_axes=0)
    return np.array(arrays)


def _join_fields(items: Any, field: Field, join: Callable[[_Arrays, Field], NDArray[Any]]) -> Any:
    """Apply `join` to each field of a dict of lists, of a list of dicts, or to plain items."""
    if len(field) > MAX_DEPTH:
        raise InputError(f"the input nests more than {MAX_DEPTH} deep, or contains itself")
    if type(items) is list or not isinstance(items, Mapping):
        parts = _read_items(to_sequence(items, field), field)
        if isinstance(parts, np.ndarray) or _ARRAY_TYPES.issuperset(map(type, parts)):
            return join(parts, field)
        items = split_fields(parts, field)
    return {name: _join_fields(part, (*field, name), join) for name, part in items.items()}


def _read_items(items: Any, field: Field) -> Any:
    """Return each item as an array or a mapping. Regular items come as one array if they can."""
    if isinstance(items, np.ndarray):
        return items
    item_types = set(map(type, items))
    if item_types == {dict} or (item_types == _ARRAY_TYPES and is_numeric(items)):
        return items
    if all(issubclass(item_type, (int, float, np.number, np.bool_)) for item_type in item_types):
        numbers = np.array(items)
        if numbers.dtype.kind in NUMBER_KINDS:
            return numbers
    elif len(item_types) == 1 and is_instance(items[0], "torch", "Tensor"):
        torch = sys.modules["torch"]
        with suppress(Exception), torch.no_grad():  # One transfer, if the shapes and devices match.
            if len({item.dtype for item in items}) == 1:
                return to_array(torch.stack(items))
    return [_read_item(item, field, index) for index, item in enumerate(items)]


def _read_item(item: Any, field: Field, index: int) -> Any:
    """Return one item as an array, or as a mapping."""
    is_numeric_array = type(item) is np.ndarray and item.dtype.kind in NUMBER_KINDS
    if is_numeric_array or isinstance(item, Mapping):
        return item
    if isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], Mapping):
        is_pair = not isinstance(item[0], Mapping) or item[0].keys() != item[1].keys()
        if is_pair:
            message = f"item {index} looks like an (observation, info) pair, as env.reset() returns"
            raise create_error(field, f"{message}; keep only the observation")
    if not isinstance(item, (list, tuple)):
        item = to_leaf_array(item, field, f"item {index}")
        if item.dtype.kind != "O":
            return item
        if not item.ndim:
            if isinstance(item.item(), Mapping):  # As np.load gives a saved dict.
                return item.item()
            value = describe_value(item.item())
            raise create_error(field, f"item {index} is {value}, not numbers or text")
    item_field = (*field, f"item {index}")
    try:
        return _join_fields(item, item_field, _stack_arrays) if len(item) else np.empty(0)
    except InputError as cause:
        if not isinstance(item, tuple):
            raise
        raise InputError(f"{cause}. If this tuple has different fields, make it a dict") from None


def _check_episodes(arrays: _Arrays, field: Field) -> list[NDArray[Any]]:
    arrays = list(arrays)
    shapes = {array.shape for array in arrays}
    is_regular = len({shape[1:] for shape in shapes}) == 1 and shapes.isdisjoint([(), (0,)])
    if is_regular and is_numeric(arrays):
        return arrays
    for index, array in enumerate(arrays):
        if not array.ndim:
            raise create_error(field, f"item {index} is a scalar, not an episode; use stack")
    template = next((array for array in arrays if len(array)), arrays[0])
    # An empty list has no shape or dtype of its own.
    arrays = [template[:0] if array.shape == (0,) else array for array in arrays]
    check_compatible(arrays, field, skip_axes=1)
    return arrays


def _is_representable(value: float, dtype: np.dtype[Any]) -> bool:
    with np.errstate(all="ignore"):
        cast = np.array(value).astype(dtype)
    if dtype.kind in "biu":
        return bool(cast == np.array(value))
    return bool(np.isinf(cast) == np.isinf(value))
