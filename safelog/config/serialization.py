"""A run's settings as plain JSON data, with secrets masked."""

from __future__ import annotations

import enum
import functools
import math
import operator
import os
import re
import zlib
from typing import Any, Mapping, Sequence

from safelog.config.data_masking import mask_config_data, mask_logged_data
from safelog.config.fields import unpack_config_object
from safelog.config.objects import find_nested_numbers, list_arguments
from safelog.config.secrets import MASK, get_sensitivity, is_secret
from safelog.errors import InputError
from safelog.formats.jsonl import to_json_float
from safelog.system.signals import suppress
from safelog.validation.nested import PRIMITIVE_TYPES, to_builtin
from safelog.validation.scalars import describe_value, is_instance, to_array, to_number

MAX_ARRAY_SIZE = 1000
MAX_VALUES = 1_000_000
_OBJECT = "_object"
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_MASK_IN_TEXT = re.compile(r"""(?:'{0}'|"{0}"|{0})""".format(re.escape(MASK)))


def read_config_entries(config: object) -> dict[str, Any]:
    """Return a config of any supported type as nested dicts, unmasked and with its own leaves."""
    return _check_entries(config, to_builtin(config, unpack_config_object))


def mask_config(config: object, is_strict: bool = False) -> dict[Any, Any]:
    """Return a config as built-in types with secrets masked. Keys and floats keep their types.

    A config past the size limits raises InputError if `is_strict`, and is otherwise truncated
    with a warning.
    """
    max_values = MAX_VALUES if is_strict else math.inf
    copy = to_builtin(config, _convert_object, is_strict=is_strict, max_values=max_values)
    return _check_entries(config, mask_config_data(_to_primitives(copy)))


def serialize_config(config: object, is_strict: bool = False) -> dict[str, Any]:
    """Return the result of `mask_config` as a dict that strict JSON can hold."""
    return dict(_to_json(mask_config(config, is_strict)))


def to_logged_json(data: object) -> Any:
    """Convert `data` like a config, but mask its strings as logged text."""
    return _to_json(mask_logged_data(_to_primitives(to_builtin(data, _convert_object))))


def flatten_config(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten a plain config's nested mappings to `a.b`, as sacred and hydra write them."""
    flat = {}
    for name, value in config.items():
        if isinstance(value, dict) and value:
            flat.update(flatten_config(value, f"{prefix}{name}."))
        else:
            flat[prefix + name] = value
    return flat


def merge_configs(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Return `old` with the entries of `new`, in nested mappings too."""
    merged = dict(old)
    for name, value in new.items():
        are_mappings = isinstance(value, dict) and isinstance(old.get(name), dict)
        merged[name] = merge_configs(old[name], value) if are_mappings else value
    return merged


def list_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Name each entry in which a stored config and a plain one differ, with both values."""
    old = flatten_config(serialize_config(old))
    new = flatten_config(new)
    # Version 0.1.0 stored an object's text without its numbers, so only the text can be compared.
    for name in [name for name in old if f"{name}.{_OBJECT}" in new]:
        others = {k: v for k, v in new.items() if not k.startswith(f"{name}.")}
        new = {**others, name: new[f"{name}.{_OBJECT}"]}

    differences = []
    for name in {**old, **new}:
        old_text = repr(old[name]) if name in old else "absent"
        new_text = repr(new[name]) if name in new else "absent"
        is_equal = old.get(name, ...) == new.get(name, ...)
        if not (is_equal or (name in new and matches_masked_text(old_text, new_text))):
            differences.append(f"{name!r} was {old_text} and is {new_text}")
    return differences


def matches_masked_text(masked: str, text: str) -> bool:
    """Whether `text` equals `masked`, in which a mask and its quotes stand for any text.

    A stored config may mask more than this version does.
    """
    first, *others = _MASK_IN_TEXT.split(masked)
    if not others:
        return masked == text
    offset = len(first)
    for chunk in others[:-1]:
        if (index := text.find(chunk, offset)) < 0:
            return False
        offset = index + len(chunk)
    return text.startswith(first) and text[offset:].endswith(others[-1])


def _check_entries(config: object, entries: Any) -> dict[Any, Any]:
    if not isinstance(entries, dict) or _OBJECT in entries:
        raise InputError(
            "expected a mapping, a namespace, a dataclass or a config library's object as the "
            f"config, got {describe_value(config)}"
        )
    return entries


def _convert_object(value: Any) -> Any:
    """Return a number, a string or a container for any object."""
    if isinstance(value, enum.Enum):
        return value.value if type(value.value) in PRIMITIVE_TYPES else _convert_object(value.value)
    value = unpack_config_object(value)
    if isinstance(value, Mapping) or is_instance(value, "omegaconf", "Container"):
        return value
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=repr)
    if isinstance(value, Sequence) and not isinstance(value, (str, bytes, range)):
        return list(value)
    with suppress(InputError):
        if hasattr(value, "__array__") and not isinstance(value, (str, type)):
            array = to_array(value)
            if array.size > MAX_ARRAY_SIZE:
                checksum = 0 if array.dtype.hasobject else zlib.crc32(array.tobytes())
                return f"{describe_value(array)}, checksum {checksum:x}"
            if array.dtype.char != "g":  # A longdouble's tolist() holds longdoubles again.
                return array.tolist()
        return to_number(value)
    numbers = find_nested_numbers(value)
    return {_OBJECT: _to_text(value), **numbers} if numbers else _to_text(value)


def _to_primitives(value: Any) -> Any:
    """Replace each tuple by a list, and each key or leaf that is no built-in scalar by its text."""
    if isinstance(value, dict):
        return {
            key if type(key) in PRIMITIVE_TYPES else _to_text(key): _to_primitives(item)
            for key, item in value.items()
        }
    if isinstance(value, (list, tuple)):
        return list(map(_to_primitives, value))
    return value if type(value) in PRIMITIVE_TYPES else _to_text(value)


def _to_json(value: Any) -> Any:
    """Replace what strict JSON in UTF-8 can't hold by text."""
    if isinstance(value, dict):
        return {_to_json(str(key)): _to_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_to_json, value))
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return to_json_float(value)


def _to_text(value: Any) -> str:
    """Return `value` as text that is the same in every process, with no memory addresses."""
    if isinstance(value, (str, os.PathLike)):
        return str.__str__(os.fsdecode(value))
    if isinstance(value, functools.partial):
        value = _mask_arguments(value)
    if hasattr(value, "__qualname__"):
        return f"{getattr(value, '__module__', '')}.{value.__qualname__}"
    return _ADDRESS.sub("", str(value))


def _mask_arguments(call: functools.partial[Any]) -> functools.partial[Any]:
    """A partial's text doesn't name its positional arguments, so mask the secret ones first."""
    arguments = list(call.args)
    for index, (name, argument) in enumerate(zip(list_arguments(call.func), call.args)):
        is_number = argument is None or isinstance(argument, (int, float))
        if is_secret(get_sensitivity(name), argument if is_number else str(argument)):
            arguments[index] = MASK
    is_unchanged = all(map(operator.is_, arguments, call.args))
    return call if is_unchanged else functools.partial(call.func, *arguments, **call.keywords)
