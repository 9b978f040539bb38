"""Encoding sacred's JSON files."""

from __future__ import annotations

import json

import orjson

from safelog.system.signals import suppress

NAME = "metrics.json"
COLUMNS = ("steps", "timestamps", "values")


def encode(data: object, *, indent: bool = False) -> bytes:
    """Encode plain data as sacred does, with NaN and Infinity unquoted."""
    option = orjson.OPT_SORT_KEYS | (orjson.OPT_INDENT_2 if indent else 0)
    with suppress(orjson.JSONEncodeError):  # For example, an integer of over 64 bits.
        encoded = orjson.dumps(data, option=option)
        if b"null" not in encoded and encoded.isascii():  # orjson writes NaN as null.
            return encoded
    width = 2 if indent else None
    return json.dumps(data, sort_keys=True, indent=width, default=lambda t: t.isoformat()).encode()
