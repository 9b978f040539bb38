"""What may be a key, and how nested mappings flatten to keys."""

from __future__ import annotations

import numbers
from typing import Any, Iterator, Mapping

import numpy as np

from safelog.errors import InputError
from safelog.formats.jsonl import RESERVED_NAMES
from safelog.validation.scalars import describe_value

MAX_KEY_LENGTH = 1000
MAX_DEPTH = 32
_MASKED = (
    "this is a vector environment's info, in which a mask says which entries count; "
    "safelog.adapters.gymnasium.finished_episodes(info) gives the episodes that have ended"
)


def to_key(key: object) -> str:
    """Return `key` as an exact str. An integer counts as its text, and `("a", "b")` as `a/b`."""
    if isinstance(key, str):
        return str.__str__(key)  # The text itself, also for an Enum or a numpy string.
    if isinstance(key, numbers.Integral):
        return str(key)
    if isinstance(key, tuple):
        return "/".join(map(to_key, key))
    raise InputError(f"expected a string as the key, got {describe_value(key)}")


def check_key(key: str) -> None:
    """Raise unless every sink can store `key`."""
    if key in RESERVED_NAMES:
        raise InputError("safelog's files use that name; choose another key")
    if not 0 < len(key) <= MAX_KEY_LENGTH:
        raise InputError(f"expected a key of 1 to {MAX_KEY_LENGTH} characters, got {len(key)}")
    if not key.isascii() and key.encode(errors="ignore").decode() != key:
        raise InputError("expected a key that is valid Unicode")


def list_entries(metrics: Any, errors: dict[str, str], separator: str = "/") -> dict[str, Any]:
    """Return a call's values under their full keys, and record in `errors` what is left out."""
    if not hasattr(metrics, "items"):
        errors["metrics"] = f"expected a mapping of keys to numbers, got {describe_value(metrics)}"
        return {}
    entries: dict[str, Any] = {}
    for key, value in flatten(metrics, errors, separator):
        if key in entries:
            errors[key] = "two entries of this call have that name; the first is kept"
        entries.setdefault(key, value)
    return entries


def flatten(
    metrics: Any,
    errors: dict[str, str],
    separator: str = "/",
    prefix: str = "",
    parents: tuple[int, ...] = (),
) -> Iterator[tuple[str, Any]]:
    """Yield each entry under its full key, and record in `errors` those that are refused."""
    parents = (*parents, id(metrics))
    for name, value in metrics.items():
        try:
            key = prefix + (name if type(name) is str else to_key(name))
        except InputError as error:
            errors[f"{prefix}{name!r}"] = str(error)
            continue
        if type(value) is not float and _is_masked(metrics, name):
            errors[key] = _MASKED
        # hasattr is the faster test, and rules out most values.
        elif not (hasattr(value, "keys") and isinstance(value, Mapping)):
            yield key, value
        elif id(value) in parents or len(parents) > MAX_DEPTH:
            errors[key] = f"this mapping holds itself, or nests more than {MAX_DEPTH} deep"
        else:
            yield from flatten(value, errors, separator, key + separator, parents)


def _is_masked(metrics: Any, name: object) -> bool:
    """Whether the entry has a Gymnasium mask, which is a boolean array `_x` beside `x`."""
    if not (type(metrics) is dict and type(name) is str):
        return False
    mask = metrics.get("_" + name.lstrip("_"))
    return isinstance(mask, np.ndarray) and mask.dtype == bool and name.lstrip("_") in metrics
