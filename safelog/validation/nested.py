"""Copying nested data, so that it holds no tensors and later changes don't reach it."""

from __future__ import annotations

import decimal
import enum
import math
import numbers
from collections import deque
from typing import Any, Callable, Mapping

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError, warn
from safelog.system.signals import reraise_user_exception, suppress
from safelog.validation.scalars import FAST_READERS, is_instance, to_array, to_float, to_number

MAX_DEPTH = 80
MAX_REPEATED_VALUES = 100_000
"""Shared references, as in `c = [c, c]`, can make a copy exponentially larger than its source."""
_OMITTED = "..."
PRIMITIVE_TYPES = frozenset({float, int, bool, str, type(None)})
_CONTAINERS = frozenset({dict, list, tuple})
_PLAIN_TYPES = PRIMITIVE_TYPES | _CONTAINERS


def to_python(value: Any) -> Any:
    """Return a number for a scalar, nested lists for an array, and anything else as it is."""
    if type(value) in FAST_READERS:
        try:
            if type(number := FAST_READERS[type(value)](value)) in PRIMITIVE_TYPES:
                return number
        except Exception as error:
            reraise_user_exception(error)
    if isinstance(value, (enum.Enum, type)) or type(value).__module__.startswith("pandas"):
        return value
    with suppress(InputError):
        if isinstance(value, (numbers.Real, decimal.Decimal)):
            return to_number(value)
        if np.ma.isMaskedArray(value):
            return value.tolist()  # None where masked.
        if hasattr(value, "shape") and hasattr(value, "dtype"):
            array = to_array(value)
            if array.dtype.kind in "biuf":
                array = array.astype(np.float64) if array.dtype.kind == "f" else array
                return array.item() if array.size == 1 else array.tolist()
            if array.dtype.kind == "O" and array.ndim:
                return array.tolist()
    return value


def to_numpy(value: Any) -> Any:
    """Return a numpy copy of a tensor or an array. Anything else is returned as it is."""
    if hasattr(value, "__array__") and not isinstance(value, (Mapping, type)):
        with suppress(InputError):  # The next reader reports the error, with more context.
            array = to_array(value)
            return array.tolist() if array.dtype.kind == "O" and array.ndim else array.copy()
    return value


def to_builtin(
    value: Any,
    convert: Callable[[Any], Any] = to_python,
    *,
    is_strict: bool = False,
    max_values: float = math.inf,
) -> Any:
    """Copy mappings to dicts and sequences to lists or tuples, and `convert` every other object.

    `convert` may return a container, which is copied in turn. Each container is first copied in
    one step, so another thread may keep changing it. One that holds itself becomes "...".

    A container that exceeds MAX_DEPTH, MAX_REPEATED_VALUES or `max_values` raises InputError if
    `is_strict`. Otherwise it becomes "...", with a warning.
    """
    if type(value) in PRIMITIVE_TYPES:
        return value
    content = value if type(value) in _CONTAINERS else convert(value)
    if type(content) in PRIMITIVE_TYPES:
        return content
    copier = _Copier(convert, is_strict, max_values)
    copy = copier.copy_content(value, content, ())
    if copier.exceeded_limit:
        warn(f"nested data has {copier.exceeded_limit}; the excess is stored as {_OMITTED!r}")
    return copy


class _Copier:
    """The state of one `to_builtin` call."""

    def __init__(self, convert: Callable[[Any], Any], is_strict: bool, max_values: float) -> None:
        self.exceeded_limit = ""
        self._convert = convert
        self._is_strict = is_strict
        self._max_values = max_values
        self._value_count = 0
        self._repeated_count = 0
        self._visited: dict[int, object] = {}  # Keeping an object stops Python from reusing its id.

    def copy_content(self, value: Any, content: Any, parents: tuple[int, ...]) -> Any:
        """Copy `content`, the converted form of `value`. `parents` has the ids of its ancestors."""
        if id(value) in parents:
            return _OMITTED
        if is_instance(content, "omegaconf", "Container"):
            content = _read_omegaconf(content)
        keys = None
        if isinstance(content, Mapping):
            entries = dict(content)
            keys = [key.item() if isinstance(key, np.generic) else key for key in entries]
            items = list(entries.values())
        elif isinstance(content, (list, deque)) or type(content) is tuple:
            items = list(content)
        else:
            return content
        is_flat = PRIMITIVE_TYPES.issuperset(map(type, items))
        if limit := self._find_exceeded_limit(value, len(items), len(parents) + 1, is_flat):
            if self._is_strict:
                raise InputError(f"can't store nested data that has {limit}")
            self.exceeded_limit = limit
            return _OMITTED
        if not is_flat:
            parents = (*parents, id(value))
            items = [self._copy_item(item, parents) for item in items]
        if keys is not None:
            return dict(zip(keys, items))
        return tuple(items) if type(content) is tuple else items

    def _copy_item(self, item: Any, parents: tuple[int, ...]) -> Any:
        if type(item) in PRIMITIVE_TYPES:
            return item
        content = item if type(item) in _CONTAINERS else self._convert(item)
        return (
            content
            if type(content) in PRIMITIVE_TYPES
            else self.copy_content(item, content, parents)
        )

    def _find_exceeded_limit(self, value: object, length: int, depth: int, is_flat: bool) -> str:
        """Count the container `value`, and describe the limit that it exceeds, if any."""
        self._value_count += length
        if id(value) in self._visited:
            self._repeated_count += length
            if self._repeated_count > MAX_REPEATED_VALUES:
                return f"more than {MAX_REPEATED_VALUES:,} values repeated by shared references"
        elif not is_flat:  # Repeating a flat container can't grow exponentially.
            self._visited[id(value)] = value
        if depth > MAX_DEPTH:
            return f"more than {MAX_DEPTH} levels of nesting"
        if self._value_count > self._max_values:
            return f"more than {self._max_values:,} values"
        return ""


def to_numbers(value: Any) -> NDArray[Any] | None:
    """Return a copy of an array or of nested lists of numbers, or None if `value` is neither."""
    with suppress(ValueError, TypeError, RuntimeError):  # Ragged, or a tensor with no data.
        plain = to_builtin(value, to_numpy, is_strict=True)
        if isinstance(plain, (np.ndarray, list, tuple)) and not np.ma.is_masked(plain):
            array = np.asarray(plain)
            return array if array.dtype.kind in "biuf" else None
    return None


def to_mean(value: Any) -> float:
    """Return `value` as a float, or its mean if it holds several numbers."""
    vector = None if type(value) in PRIMITIVE_TYPES else to_numbers(value)
    if vector is None or vector.size < 2:
        return to_float(value)
    with np.errstate(all="ignore"):
        return float(vector.mean(dtype=np.float64))


def to_cell(value: Any) -> Any:
    """Return a scalar as a Python number and an array as a numpy copy, also within lists."""
    if type(value) in _PLAIN_TYPES:
        return to_builtin(value, to_cell)
    try:
        return to_number(value)
    except InputError:
        array = to_numbers(value)
        return value if array is None else array


def _read_omegaconf(config: Any) -> Any:
    """Resolve each entry of a Hydra config. One that is `???` or can't be resolved stays text."""
    from omegaconf import OmegaConf, errors

    entries: Any = OmegaConf.to_container(config, resolve=False)
    if isinstance(entries, (dict, list)):
        for index in list(entries) if isinstance(entries, dict) else range(len(entries)):
            with suppress(errors.OmegaConfBaseException):
                entries[index] = config[index]
    return entries
