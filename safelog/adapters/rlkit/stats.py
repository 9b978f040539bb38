"""create_stats_ordered_dict, for tensors and ragged episodes too."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from typing import Any

import numpy as np

from safelog import InputError, arrays
from safelog.array_type import NDArray
from safelog.validation.nested import to_numbers
from safelog.validation.scalars import describe_value, to_number


def create_stats_ordered_dict(
    name: str,
    data: Any,
    stat_prefix: str | None = None,
    always_show_all_stats: bool = True,
    exclude_max_min: bool = False,
) -> OrderedDict[str, float]:
    """Summarise numbers as rlkit does, but also tensors and episodes of unequal length.

    Args:
        name: The prefix of each key.
        data: A number, an array, a tensor, or a list or tuple of those.
        stat_prefix: Comes before `name`.
        always_show_all_stats: If False, an array with one number gives only that number.
        exclude_max_min: Whether to omit the maximum and the minimum.

    Returns:
        `name Mean`, `name Std`, `name Max` and `name Min`, computed in float64.

    Example:
        >>> logger.record_dict(create_stats_ordered_dict("Returns", returns))
    """
    name = f"{'' if stat_prefix is None else stat_prefix}{name}"
    if isinstance(data, tuple):
        parts = (create_stats_ordered_dict(f"{name}_{i}", part) for i, part in enumerate(data))
        return OrderedDict(entry for part in parts for entry in part.items())
    try:
        if not _has_length(data):
            return OrderedDict({name: to_number(data)})
        numbers = flatten_numbers(data)
    except InputError as error:
        raise InputError(f"can't summarise {name!r}: {error}") from None
    if not numbers.size:
        return OrderedDict()
    # The host lets a list of plain numbers keep all its statistics, even with one entry.
    is_array = not isinstance(data, list) or _has_length(data[0])
    if numbers.size == 1 and is_array and not always_show_all_stats:
        return OrderedDict({name: float(numbers[0])})
    with np.errstate(all="ignore"):
        floats = numbers.astype(np.float64, copy=False)
        stats = OrderedDict({f"{name} Mean": float(floats.mean())})
        stats[f"{name} Std"] = float(floats.std())
    if not exclude_max_min:
        stats[f"{name} Max"] = to_number(numbers.max())
        stats[f"{name} Min"] = to_number(numbers.min())
    return stats


def flatten_numbers(data: Any) -> NDArray[Any]:
    """Return every number in `data`, however ragged: integers unchanged, floats as float64."""
    numbers = _concatenate_episodes(data) if isinstance(data, list) else None
    if numbers is None:
        numbers = to_numbers(data)
    if numbers is None and _has_length(data) and not isinstance(data, (str, bytes, dict)):
        parts = [part for part in map(flatten_numbers, data) if part.size]
        numbers = np.concatenate(parts) if parts else np.empty(0)
    if numbers is None:
        numbers = np.array(to_number(data))
    if numbers.dtype.kind == "O":
        raise InputError(f"expected numbers that fit 64 bits, got {describe_value(data)}")
    return numbers.ravel().astype(np.float64 if numbers.dtype.kind == "f" else numbers.dtype)


def _concatenate_episodes(data: list[Any]) -> Any:
    with contextlib.suppress(InputError):
        if len(data) > 0 and getattr(data[0], "ndim", 0) > 0:
            return to_numbers(arrays.concat(data))
    return None


def _has_length(data: Any) -> bool:
    return hasattr(data, "__len__") and getattr(data, "shape", None) != ()
