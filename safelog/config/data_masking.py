"""Masking secrets in nested dicts, lists and tuples. Everything else keeps its type and value."""

from __future__ import annotations

import re
from typing import Any, Callable, NamedTuple

from safelog.config.secrets import MASK, Sensitivity, get_sensitivity, is_descriptor, is_secret
from safelog.config.text_masking import (
    get_prose_sensitivity,
    is_logged_secret,
    mask_config_text,
    mask_logged_text,
    register_secrets,
)

_FLAG = re.compile(r"--\S+")
_FLAG_OR_HEADER = re.compile(r"--\S+|\w+(?:-\w+)+")
_NUMBER_TYPES = frozenset({float, int, bool})
# sacred stores objects as jsonpickle does, which needs type tags and array data to restore them.
_TYPE_TAGS = ("py/object", "py/type", "py/function")
_ARRAY_MODULES = ("numpy.", "pandas.")


def mask_config_data(config: Any) -> Any:
    """Return a masked copy of `config`, and register its secrets for `mask_logged_text`."""
    secrets: set[str] = set()
    masker = _Masker(get_sensitivity, is_secret, lambda t: mask_config_text(t, secrets), secrets)
    masked = masker.mask(config)
    if secrets:  # Hydra's interpolation, for one, copies a secret into earlier entries.
        masked = masker.mask(config)
    register_secrets(secrets)
    return masked


def mask_logged_data(data: Any) -> Any:
    """Return a masked copy of `data`, whose strings may be prose and whose numbers are metrics."""
    return _Masker(get_prose_sensitivity, is_logged_secret, mask_logged_text, set()).mask(data)


class _Masker(NamedTuple):
    classify_name: Callable[[str], Sensitivity]
    is_secret: Callable[[Sensitivity, object], bool]
    mask_text: Callable[[str], str]
    secrets: set[str]
    """Collects the masked values whose copies in other entries must be masked too."""

    def mask(self, value: Any, name: object = None, parent: Sensitivity = Sensitivity.NONE) -> Any:
        sensitivity = parent
        if isinstance(name, str):
            sensitivity = max(self.classify_name(name), parent)
        if isinstance(value, (str, int)) and self.is_secret(sensitivity, value):
            if not is_descriptor(name, value):
                self.secrets.add(str(value))
            return MASK
        if isinstance(value, str):
            return self.mask_text(value)
        inherited = min(sensitivity, Sensitivity.STRINGS)
        if isinstance(value, dict):
            return self._mask_mapping(value, inherited)
        if type(value) in (list, tuple) and not _NUMBER_TYPES.issuperset(map(type, value)):
            return type(value)(self._mask_sequence(value, inherited))
        return value

    def _mask_mapping(self, mapping: dict[Any, Any], inherited: Sensitivity) -> dict[Any, Any]:
        if str(mapping.get("py/object")).startswith(_ARRAY_MODULES):
            return mapping
        is_named_value = mapping.keys() == {"name", "value"}
        masked = {}
        for key, item in mapping.items():
            name = mapping["name"] if is_named_value and key == "value" else key
            if key not in _TYPE_TAGS:
                item = self.mask(item, name, inherited)
            masked[self.mask_text(key) if isinstance(key, str) else key] = item
        return masked

    def _mask_sequence(self, items: Any, inherited: Sensitivity) -> list[Any]:
        """A flag such as `--token`, or the header in a pair, names the next item."""
        pattern = _FLAG_OR_HEADER if len(items) == 2 else _FLAG
        masked = []
        for previous, item in zip((None, *items), items):
            is_name = isinstance(previous, str) and pattern.fullmatch(previous)
            masked.append(self.mask(item, previous if is_name else None, inherited))
        return masked
