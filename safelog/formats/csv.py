"""Encoding CSV rows. Text is escaped for spreadsheets."""

from __future__ import annotations

import re
from typing import Iterable

import orjson

from safelog.system.signals import reraise_user_exception

# Text that looks like a formula gets a leading apostrophe, even if it already starts with one.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NEEDS_QUOTES = re.compile(r'[,;"\t\r\n]')


def escape_cell(text: str) -> str:
    """Return `text` as a cell that no spreadsheet interprets as a formula."""
    if _FORMULA.match(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def unescape_cell(cell: str) -> str:
    """Undo `escape_cell`, for a cell whose quotes a CSV parser has already removed."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def format_line(cells: Iterable[object]) -> str:
    """Return one row, with no line ending. None is left blank, and non-numbers are escaped text."""
    return ",".join([repr(c) if type(c) in (float, int) else _format_text(c) for c in cells])


def encode_row(cells: list[object], blank_count: int) -> bytes:
    """Return `format_line(cells)` as bytes. `blank_count` is the number of absent cells."""
    line = _encode_numbers(cells, blank_count)
    return line or format_line(cells).encode(errors="backslashreplace")


def _format_text(cell: object) -> str:
    return "" if cell is None else escape_cell(str(cell))


def _encode_numbers(cells: list[object], blank_count: int) -> bytes | None:
    """Encode a row of numbers in one call, if orjson formats them all as Python does."""
    try:
        line = orjson.dumps(cells)[1:-1]
    except orjson.JSONEncodeError as error:
        reraise_user_exception(error)
        return None
    if blank_count:
        line = line.replace(b"null", b"", blank_count)  # Any remaining null is NaN or infinite.
    return None if line.translate(None, b"0123456789-.,") or line.find(b"0.0000") >= 0 else line
