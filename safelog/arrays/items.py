"""Reading the items of a rollout, and reporting those that differ from the majority."""

from __future__ import annotations

from collections import Counter
from typing import Any, Hashable, Iterable, Iterator, Mapping, Sequence, Tuple

from safelog.array_type import NDArray
from safelog.errors import InputError
from safelog.system.signals import suppress
from safelog.validation.nested import to_builtin, to_numpy
from safelog.validation.scalars import describe_value, to_array

NUMBER_KINDS = "biufc"

Field = Tuple[object, ...]
"""The keys and indices that lead to a part of the input."""


def create_error(field: Field, message: str) -> InputError:
    return InputError(f"field {'/'.join(map(str, field))!r}: {message}" if field else message)


def to_sequence(items: Any, field: Field) -> Any:
    """Return the items as a list, or as they are if they are one array of numbers or text."""
    if type(items) is not list:
        if hasattr(items, "__array__"):
            array = to_leaf_array(items, field, "the input")
            if array.dtype.kind != "O" and array.ndim and len(array):
                return array
            items = array if array.ndim else array.item()
        if isinstance(items, (str, bytes, Mapping)) or not isinstance(items, Iterable):
            raise create_error(field, f"expected a sequence of items, got {describe_value(items)}")
        # A generator may refill one buffer, as a vector environment can.
        is_generator = isinstance(items, Iterator)
        items = [to_builtin(item, to_numpy) for item in items] if is_generator else list(items)
    if not items:
        raise create_error(field, "expected at least one item, got none")
    return items


def is_numeric(arrays: Iterable[NDArray[Any]]) -> bool:
    return all(dtype.kind in NUMBER_KINDS for dtype in {array.dtype for array in arrays})


def to_leaf_array(item: Any, field: Field, name: str) -> NDArray[Any]:
    try:
        return to_array(item)
    except InputError as cause:
        raise create_error(field, f"{name}: {cause}") from cause


def split_fields(items: Sequence[Any], field: Field) -> dict[Any, list[Any]]:
    """Convert mappings with the same keys to one mapping of lists."""
    if set(map(type, items)) == {dict} and len(set(map(len, items))) == 1:
        with suppress(KeyError):
            return {name: [item[name] for item in items] for name in items[0]}
    are_mappings = [isinstance(item, Mapping) for item in items]
    if not all(are_mappings):
        majority, outliers, others = find_outliers(are_mappings)
        description = "not a mapping" if majority else "a mapping"
        raise create_error(
            field, f"item {outliers[0]} is {description}, unlike {format_indices(others)}"
        )
    items = list(map(dict, items))  # A TensorDict iterates over its batch, and not its keys.
    names = dict.fromkeys(name for item in items for name in item)
    for name in names:
        missing = [index for index, item in enumerate(items) if name not in item]
        if missing:
            present = [index for index, item in enumerate(items) if name in item]
            raise create_error(
                (*field, name),
                f"missing from {format_indices(missing)}; only in {format_indices(present)}",
            )
    return {name: [item[name] for item in items] for name in names}


def check_compatible(arrays: Sequence[NDArray[Any]], field: Field, skip_axes: int) -> None:
    """Raise unless all are numeric or all are text, in one shape after `skip_axes` axes."""
    if len({array.shape for array in arrays}) == 1 and is_numeric(arrays):
        return
    shapes = [array.shape[skip_axes:] for array in arrays]
    _, outliers, others = find_outliers(shapes)
    if outliers:
        shape = arrays[outliers[0]].shape
        expected = arrays[others[0]].shape
        if len(shape) != len(expected):
            detail = f"{len(shape)} axes against {len(expected)}"
        else:
            axis = next(a for a in range(skip_axes, len(shape)) if shape[a] != expected[a])
            detail = f"axis {axis} is {shape[axis]} against {expected[axis]}"
        if outliers[1:]:
            detail += f". Also mismatched: {format_indices(outliers[1:])}"
        message = (
            f"item {outliers[0]} has shape {shape}, unlike {expected} of {format_indices(others)}"
        )
        raise create_error(field, f"{message}: {detail}")
    dtype_kinds = ["number" if a.dtype.kind in NUMBER_KINDS else a.dtype.kind for a in arrays]
    _, outliers, others = find_outliers(dtype_kinds)
    if outliers:
        message = f"item {outliers[0]} has dtype {arrays[outliers[0]].dtype}"
        raise create_error(
            field, f"{message}, unlike {arrays[others[0]].dtype} of {format_indices(others)}"
        )


def find_outliers(values: Sequence[Hashable]) -> tuple[Hashable, list[int], list[int]]:
    """Return the most common value, the indices that differ from it, and those that equal it."""
    majority = Counter(values).most_common(1)[0][0]
    outliers = [index for index, value in enumerate(values) if value != majority]
    return majority, outliers, [index for index, value in enumerate(values) if value == majority]


def format_indices(indices: Sequence[int]) -> str:
    if len(indices) == 1:
        return f"item {indices[0]}"
    if len(indices) <= 5:
        return f"items {', '.join(map(str, indices))}"
    return f"{len(indices)} items ({', '.join(map(str, indices[:3]))}, ..., {indices[-1]})"
