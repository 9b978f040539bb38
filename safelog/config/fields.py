"""Reading the fields of the config classes of Python and of common libraries."""

from __future__ import annotations

import argparse
import dataclasses
import types
from typing import Any, Callable, Iterable

from safelog.system.signals import suppress
from safelog.validation.scalars import is_instance

_MISSING = "???"
"""Hydra's text for a required entry that has no value."""


def unpack_config_object(value: Any) -> Any:
    """Return the fields of a config object as a dict. Anything else is returned unchanged."""
    if isinstance(value, type):
        return value
    if isinstance(value, (argparse.Namespace, types.SimpleNamespace)):
        return vars(value)
    if dataclasses.is_dataclass(value):
        return _read_attributes(value, dataclasses.fields(value))
    if hasattr(type(value), "__attrs_attrs__"):
        return _read_attributes(value, type(value).__attrs_attrs__)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if any(is_instance(value, module, "BaseModel") for module in ("pydantic.main", "pydantic.v1")):
        return dict(iter(value))
    if is_instance(value, "absl.flags", "FlagValues"):
        return value.flag_values_dict()
    if is_instance(value, "ml_collections.config_dict", "ConfigDict"):
        return _read_fields(value.keys(), value.__getitem__)
    return value


def _read_attributes(value: object, fields: Iterable[Any]) -> dict[str, Any]:
    return _read_fields([field.name for field in fields], lambda name: getattr(value, name))


def _read_fields(names: Iterable[str], read_field: Callable[[str], Any]) -> dict[str, Any]:
    fields = dict.fromkeys(names, _MISSING)
    for name in fields:
        with suppress(Exception):  # Each library has its own error for a field with no value.
            fields[name] = read_field(name)
    return fields
