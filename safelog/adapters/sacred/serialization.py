"""Converting sacred's data to built-in types and masked JSON."""

from __future__ import annotations

import json
from typing import Any, Mapping

import numpy as np
from sacred.serializer import flatten

from safelog.config.data_masking import mask_config_data, mask_logged_data
from safelog.formats import sacred_metrics
from safelog.system.signals import suppress
from safelog.validation.nested import PRIMITIVE_TYPES, to_builtin


def copy_scalars(target: Any, source: Any) -> None:
    """Copy the scalars and the new entries of `source` to `target`, except over an array."""
    items = source.items() if isinstance(source, dict) else enumerate(source[: len(target)])
    for key, item in items:
        if isinstance(target, dict) and key not in target:
            target[key] = item
        elif isinstance(old := target[key], (dict, list)) and type(item) in (dict, list):
            copy_scalars(old, item)
        elif isinstance(item, (float, int)) and not (isinstance(old, np.ndarray) and old.ndim):
            target[key] = item


def to_json_data(value: Any) -> Any:
    """Return what sacred would store for the logged `value`, with secrets masked."""
    return mask_logged_data(_flatten_builtin(to_builtin(value)))


def to_config_json(config: Any) -> Any:
    """Return what sacred would store for `config`, arrays included, with secrets masked."""
    return mask_config_data(_to_sacred_json(config))


def encode_file(filename: str, data: Any) -> bytes:
    """Return the masked content of info.json, run.json or config.json."""
    if filename == "info.json":
        return sacred_metrics.encode(to_json_data(data), indent=True)
    if filename == "run.json":
        if "result" in data:
            data = {**data, "result": to_builtin(data["result"])}
        stored = _to_sacred_json(data)
        if "meta" in stored:  # It has the command line's config updates.
            stored["meta"] = mask_config_data(stored["meta"])
        stored = mask_logged_data(stored)
    else:
        stored = to_config_json(data)
    return json.dumps(stored, sort_keys=True, indent=2).encode()


def _flatten_builtin(value: Any) -> Any:
    """Like `_to_sacred_json`, but long lists of numbers bypass sacred's slow serializer."""
    is_flat_list = type(value) is list and PRIMITIVE_TYPES.issuperset(map(type, value))
    if is_flat_list or type(value) in PRIMITIVE_TYPES:
        return value
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: _flatten_builtin(item) for key, item in value.items()}
    if type(value) is list:
        return [_flatten_builtin(item) for item in value]
    return _to_sacred_json(value)


def _to_sacred_json(value: Any) -> Any:
    """Serialize `value` as sacred does. An entry that fails is replaced by its repr."""
    with suppress(Exception):
        return flatten(value)
    if isinstance(value, dict):
        return {str(key): _to_sacred_json(item) for key, item in value.items()}
    return repr(value)


def get_series_by_name(metrics: Any, series: Any) -> Mapping[str, Any]:
    """Return `log_metrics`'s points by name. A QueueObserver passes one name and its points."""
    return {metrics: series} if isinstance(metrics, str) else dict(metrics)
