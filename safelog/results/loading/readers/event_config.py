"""Reading a run's config from TensorBoard events."""

from __future__ import annotations

import ast
import contextlib
import re
from typing import Any

from google.protobuf.message import DecodeError

from safelog.formats.event_schema import load_message_classes

_TABLE_ROW = re.compile(r"^\|([^|\n]+)\|(.*)\|\s*$", re.MULTILINE)
_LITERAL_START = re.compile(r"\s*(?:[-+\d.e]+\s*$|[{\[(]|True|False|None)")
_MAX_LITERAL_LENGTH = 10_000


def read_config(entry: Any) -> dict[str, Any]:
    """Return the hparams or CleanRL's table of hyperparameters in a summary's entry, if any."""
    if entry.tag == "_hparams_/session_start_info":
        with contextlib.suppress(DecodeError):
            content = load_message_classes().HParams.FromString(entry.metadata.plugin_data.content)
            settings = content.session_start_info.hparams
            return {setting.key: _read_cell(setting.value) for setting in settings}
    if entry.tag in ("hyperparameters", "hyperparameters/text_summary"):
        table = b"".join(entry.tensor.string_val).decode(errors="replace")
        return {name.strip(): read_text_value(text) for name, text in _TABLE_ROW.findall(table)[2:]}
    return {}


def read_text_value(text: str) -> Any:
    """Return the plain value that Python printed as `text`, or else the text. Nothing is run."""
    with contextlib.suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        if len(text) <= _MAX_LITERAL_LENGTH and _LITERAL_START.match(text):
            return ast.literal_eval(text.strip())
    return text.strip()


def _read_cell(cell: Any) -> Any:
    value = getattr(cell, cell.WhichOneof("kind") or "string_value")
    return int(value) if type(value) is float and value.is_integer() else value
