"""`run.config`: a mapping whose entries are attributes too."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Callable, Dict, Mapping

from safelog.adapters.wandb.placeholders import add_placeholders
from safelog.config.serialization import read_config_entries
from safelog.errors import InputError, import_extra
from safelog.pickling import Picklable, create_object
from safelog.system.signals import suppress


class SavedDict(Picklable, Dict[str, Any]):
    """Calls `save` with the entries that the user sets. A copy or a pickle saves nothing."""

    _METHOD_NAMES = frozenset(
        {"as_dict", "get", "items", "keys", "persist", "setdefaults", "update"}
        | {"merge_locked", "update_locked"}
    )
    """W&B's methods. An entry hides any other public attribute, such as `dict.pop`."""

    def __init__(self, entries: Any = (), save: Callable[[dict[str, Any]], object] = id) -> None:
        super().__init__(entries)
        object.__setattr__(self, "_save", save)

    def update(self, entries: Any = None, /, allow_val_change: Any = None, **more: Any) -> None:
        changes = {**read_config(entries), **more}
        super().update(changes)
        self._save(changes)

    def setdefaults(self, entries: Any) -> None:
        self.update({key: value for key, value in read_config(entries).items() if key not in self})

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def persist(self) -> None:
        self._save(dict(self))

    def as_dict(self) -> dict[str, Any]:
        return dict(self)

    _as_dict = as_dict

    @property
    def _items(self) -> dict[str, Any]:
        return self

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    __setattr__ = __setitem__

    def __getattribute__(self, name: str) -> Any:
        is_entry = dict.__contains__(self, name)
        if is_entry and name[:1] != "_" and name not in type(self)._METHOD_NAMES:
            return self[name]
        return super().__getattribute__(name)

    def __getattr__(self, name: str) -> Any:
        with suppress(KeyError):
            return self[name]
        raise AttributeError(f"no entry named {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return create_object, ("wandb_saved_dict", dict(self))

    @classmethod
    def _create_unpickled(cls, *args: Any) -> SavedDict:
        return cls(*args)


add_placeholders(SavedDict, prefix="config.", unsupported="merge_locked update_locked")


def read_config(config: Any) -> dict[str, Any]:
    """Return the entries of a mapping, a YAML file or an object, with their values unconverted."""
    if isinstance(config, (str, os.PathLike)):
        stored = import_extra("yaml", "results").safe_load(Path(config).read_bytes())
        return {
            key: entry.get("value", entry) if isinstance(entry, dict) else entry
            for key, entry in stored.items()
            if key != "wandb_version"
        }
    if config is None:
        return {}
    if hasattr(config, "__dict__") and not isinstance(config, Mapping):
        with suppress(InputError):
            return read_config_entries(config)
        # W&B also takes the attributes of any other object, such as a module.
        config = {name: value for name, value in vars(config).items() if not name.startswith("__")}
    return read_config_entries(config)
