"""Reading a JSON file, including one that was truncated when its writer was killed."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from safelog.errors import InputError
from safelog.results.loading.readers import source

_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*(?:"|\\?\Z)|[][{},]', re.DOTALL)
_CLOSERS = {"[": "]", "{": "}"}


def read_object(path: Path) -> dict[str, Any]:
    text = source.read_text(path)
    try:
        try:
            document = json.loads(text)
        except json.JSONDecodeError as error:
            document = json.loads(_repair_prefix(text[: error.pos]) or "{}")
            problem = f"it is cut short or damaged at line {error.lineno}"
            source.report_damage(path, f"{problem}; what comes before is read")
    except RecursionError:
        raise InputError("it nests too deeply") from None
    except ValueError as error:
        raise InputError(f"it is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise InputError(f"expected a JSON object, got a {type(document).__name__}")
    return document


def _repair_prefix(prefix: str) -> str:
    """Cut a valid JSON prefix after its last complete value, and close its brackets."""
    closers = closers_at_end = ""
    end = 0
    for token in _TOKEN.finditer(prefix):
        if token[0] in _CLOSERS:
            closers = _CLOSERS[token[0]] + closers
        elif token[0] in ("]", "}"):
            closers = closers[1:]
            end = token.end()
            closers_at_end = closers
        elif token[0] == ",":  # A number is known to be complete only once a comma follows it.
            end = token.start()
            closers_at_end = closers
    return prefix[:end] + closers_at_end
