"""The events for TensorBoard's hparams tab."""

from __future__ import annotations

import json
from typing import Any, Iterable, Mapping

from safelog.formats.event_schema import SESSION_SUCCESS, load_message_classes
from safelog.formats.summaries import create_plugin_metadata, encode_summary_event

_COLUMN_TYPES = {"string_value": 1, "bool_value": 2, "number_value": 3}


def encode_session_start_event(settings: Mapping[str, Any], step: int, time: float) -> bytes:
    """Return the Event that holds a run's flat config. TensorBoard infers the columns from it."""
    cells = [{"key": name, "value": _to_cell(value)} for name, value in settings.items()]
    return _encode_hparams_event("session_start_info", {"hparams": cells}, step, time)


def encode_session_end_event(step: int, time: float) -> bytes:
    return _encode_hparams_event("session_end_info", {"status": SESSION_SUCCESS}, step, time)


def encode_experiment_event(
    settings: Mapping[str, Any],
    metrics: Iterable[str],
    choices: Mapping[str, list[Any]],
    step: int,
    time: float,
) -> bytes:
    """Return the Event that declares the table's columns: settings, their choices, and metrics."""
    columns: list[dict[str, Any]] = []
    for name, value in settings.items():
        (field,) = _to_cell(value)
        columns.append({"name": name, "type": _COLUMN_TYPES[field]})
        if choices.get(name):
            columns[-1]["domain_discrete"] = {"values": list(map(_to_cell, choices[name]))}
    content = {"hparam_infos": columns, "metric_infos": [{"name": {"tag": m}} for m in metrics]}
    return _encode_hparams_event("experiment", content, step, time)


def _to_cell(value: object) -> dict[str, Any]:
    if isinstance(value, bool):
        return {"bool_value": value}
    if isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53):
        return {"number_value": value}
    return {"string_value": value if isinstance(value, str) else json.dumps(value)}


def _encode_hparams_event(name: str, content: Any, step: int, time: float) -> bytes:
    message = load_message_classes().HParams(**{name: content})
    metadata = create_plugin_metadata("hparams", message.SerializeToString())
    return encode_summary_event(step, time, tag=f"_hparams_/{name}", metadata=metadata)
