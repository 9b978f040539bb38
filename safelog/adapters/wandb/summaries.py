"""`run.summary`: each key's last value, with the type that W&B gives it."""

from __future__ import annotations

from typing import Any, Callable, Mapping

from safelog.adapters.wandb.axes import Definitions
from safelog.adapters.wandb.mappings import SavedDict
from safelog.adapters.wandb.values import KeyTypes
from safelog.records import Record, Scalars, Sink
from safelog.sinks.null import NullSink
from safelog.system.signals import suppress

_MAX_EXACT_INTEGER = 2.0**53


class Summary(SavedDict):
    """Also provides `_step`, and `summary["a"]["b"]` for the key `a.b`."""

    _METHOD_NAMES = frozenset({"get", "items", "keys", "update"})

    def __init__(self, save: Callable[[dict[str, Any]], object], step: Callable[[], int]) -> None:
        super().__init__((), save)
        vars(self)["_read_step"] = step

    def __missing__(self, key: str) -> Any:
        if key == "_step":
            return self._read_step()
        if entries := _select_children(dict(self), key):
            return _nest_entries(entries)
        raise KeyError(key)

    def __contains__(self, key: Any) -> bool:
        return self.get(key, ...) is not ...

    def get(self, key: str, default: Any = None) -> Any:
        with suppress(KeyError):
            return self[key]
        return default


class SummarySink(Sink):
    """Updates `summary` with each key's last value, or the statistics set by `define_metric`."""

    stores = frozenset()
    is_reentrant = True

    def __init__(self, summary: Summary, definitions: Definitions, key_types: KeyTypes) -> None:
        self._summary = summary
        self._definitions = definitions
        self._key_types = key_types
        # A point can be replaced, so these are the totals before and after a key's last point.
        self._totals: dict[str, tuple[dict[str, float], dict[str, float]]] = {}

    def write(self, record: Record) -> None:
        if isinstance(record, Scalars):
            entries = _restore_integers(record.values)
            if self._key_types.bools or self._key_types.lists:
                self._restore_types(entries)
            dict.update(self._summary, entries)
            if self._definitions.has_summaries:
                for key in record.values:
                    if names := self._definitions.resolve_metric(key).summary:
                        self._update_statistics(key, record, names.lower().split(","))

    def for_worker(self) -> Sink:
        return NullSink()

    def _restore_types(self, entries: dict[str, Any]) -> None:
        """Convert 0 and 1 to bools, and `key.0`, `key.1` to a list, for the keys in `KeyTypes`."""
        for key in self._key_types.bools.intersection(entries):
            if entries[key] in (0, 1):
                entries[key] = bool(entries[key])
        list_keys = self._key_types.lists
        for key in list_keys.intersection(entries):  # A list of one number has no index.
            entries[key] = [entries[key]]
        elements: dict[str, dict[str, Any]] = {}
        for key in [key for key in entries if key[-1].isdigit()]:
            parent = key.rpartition(".")[0]
            while parent and parent not in list_keys:
                parent = parent.rpartition(".")[0]
            if parent:
                elements.setdefault(parent, {})[key[len(parent) + 1 :]] = entries.pop(key)
        for key, children in elements.items():
            entries[key] = _nest_entries(children)

    def _update_statistics(self, key: str, record: Scalars, names: list[str]) -> None:
        before, after = self._totals.get(key, ({}, {}))
        old = before if key in getattr(record, "replaces", ()) else after
        value = record.values[key]
        new = {"last": value, "first": old.get("first", value)}
        new["count"] = old.get("count", 0.0) + 1
        new["total"] = old.get("total", 0.0) + value
        new["mean"] = new["total"] / new["count"]
        # Unlike in `aggregate.reducers.Summary`, a later NaN doesn't replace min or max.
        new["min"] = min(old.get("min", value), value)
        new["max"] = max(old.get("max", value), value)
        self._totals[key] = old, new
        if "none" in names:
            dict.pop(self._summary, key, None)
        elif statistics := {name: new[name] for name in names if name in new}:
            dict.__setitem__(self._summary, key, SavedDict(_restore_integers(statistics)))


def _restore_integers(values: dict[str, float]) -> dict[str, Any]:
    """Convert whole numbers to int. W&B's summary does so too: 3.0 is returned as 3."""
    entries: dict[str, Any] = values.copy()
    for key, value in values.items():
        if value.is_integer() and -_MAX_EXACT_INTEGER <= value <= _MAX_EXACT_INTEGER:
            entries[key] = int(value)
    return entries


def _select_children(entries: Mapping[str, Any], parent: str) -> dict[str, Any]:
    prefix = f"{parent}."
    return {k[len(prefix) :]: v for k, v in entries.items() if str(k).startswith(prefix)}


def _nest_entries(entries: Mapping[str, Any]) -> Any:
    """Split dotted keys into nested mappings. One with the keys "0" to "n" becomes a list."""
    nested = {
        name: entries[name] if name in entries else _nest_entries(_select_children(entries, name))
        for name in dict.fromkeys(key.partition(".")[0] for key in entries)
    }
    indices = [str(index) for index in range(len(nested))]
    if nested.keys() == set(indices):
        return [nested[index] for index in indices]
    return SavedDict(nested)
