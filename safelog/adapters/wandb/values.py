"""Classifying the values passed to `log` as numbers, strings or media."""

from __future__ import annotations

import math
from typing import Any, Iterable, Mapping

import numpy as np

from safelog.adapters.kit import HostLogger
from safelog.adapters.wandb.media import Histogram, Image, Media, Table
from safelog.pickling import Picklable
from safelog.validation.keys import list_entries

_MAX_LIST_LENGTH = 32  # W&B converts a longer array to a histogram.
_NUMBER_TYPES = {float, int, bool, *(np.dtype(code).type for code in "?ilefd")}


class KeyTypes(Picklable):
    """The keys whose values were bools or lists. The history has only floats.

    The sets are replaced, never mutated, since a sink may read them in another thread.
    """

    def __init__(self, bools: Iterable[str] = (), lists: Iterable[str] = ()) -> None:
        self.bools = frozenset(bools)
        self.lists = frozenset(lists)
        self.logged_keys: set[str] = set()

    def update(self, numbers: Mapping[str, Any], list_keys: Iterable[str]) -> bool:
        """Inspect each key's first value, and return whether `bools` or `lists` has changed."""
        previous = self.bools, self.lists
        new_keys = numbers.keys() - self.logged_keys
        self.logged_keys.update(new_keys)
        self.bools = self.bools.union(str(key) for key in new_keys if _is_bool(numbers[key]))
        self.lists = self.lists.union(list_keys)
        return (self.bools, self.lists) != previous

    def to_json(self) -> dict[str, list[str]]:
        return {"bools": sorted(self.bools), "lists": sorted(self.lists)}


def _is_bool(value: Any) -> bool:
    return type(value) is bool or "bool" in str(getattr(value, "dtype", ""))


def split_values(data: Any, logger: HostLogger) -> tuple[dict[str, Any], dict[str, Any], list[str]]:
    """Return the numbers, the strings and media, and the keys of lists, with dotted nested keys."""
    if type(data) is dict and _NUMBER_TYPES.issuperset(map(type, data.values())):
        return data, {}, []
    if type(data) is dict and all(getattr(v, "shape", None) == () for v in data.values()):
        return data, {}, []
    numbers: dict[str, Any] = {}
    others: dict[str, Any] = {}
    errors: dict[str, str] = {}
    list_keys: list[str] = []
    entries = list_entries(data, errors, ".")
    queue = list(entries.items())
    for key, value in queue:
        if type(value) in _NUMBER_TYPES or getattr(value, "shape", None) == ():
            numbers[key] = value
        elif isinstance(value, (Media, str)):
            others[key] = value
        elif hasattr(value, "savefig"):
            others[key] = Image(value)
        elif hasattr(value, "itertuples"):
            others[key] = Table(dataframe=value)
        elif value is not None:
            is_list = isinstance(value, (list, tuple))
            size = len(value) if is_list else math.prod(getattr(value, "shape", ()))
            has_media = is_list and any(isinstance(item, (Media, str, dict)) for item in value)
            if size > _MAX_LIST_LENGTH and not has_media:
                others[key] = Histogram(value)
            elif size == 1 and not is_list:
                numbers[key] = value
            else:
                if key in entries and not has_media:
                    list_keys.append(key)
                children = value[0] if size == 1 else dict(enumerate(value))
                queue += list_entries({key: children}, errors, ".").items()
    logger.refuse_values(errors)
    return numbers, others, list_keys
