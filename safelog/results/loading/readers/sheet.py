"""A CSV file as columns of numbers, as a host wrote it or as a spreadsheet saved it."""

from __future__ import annotations

import contextlib
import csv
import functools
import io
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Collection, Iterable, NamedTuple

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError, import_extra
from safelog.formats.csv import unescape_cell
from safelog.results.loading.readers import source

_HEADER_SEARCH_LINES = 20
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)?")
_RECORD = re.compile(r'(?:"[^"]*"|[^\r\n])*(?:\r\n?|\n)?')
_WRAPPED = re.compile(r"(?:[\w.]+\()?\[*\s*([-+\w.]+)\s*\]*(?:, \w+=.*)?\)?")
_NUMBER_LIKE = re.compile(r"[^\w\[]*\d[\d\W]*(?:[eE][-+]?\d+)?\W*|#.*")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:[,.]\d{3})+")
_DECIMAL = re.compile(r"[-+]?\d*([,.])\d+(?:[eE][-+]?\d+)?")
_TRUNCATED_CELL_MESSAGE = (
    "its last cell, {!r}, is left out. The file has no final line ending, so a kill may have cut "
    "that number short; if it is whole, add one"
)


class Column(NamedTuple):
    values: NDArray[Any]
    is_number: NDArray[np.bool_]
    is_blank: NDArray[np.bool_]


@dataclass
class Sheet:
    """A table's rows.

    Attributes:
        preamble: The text above the header.
        lines: The line number of each row.
        cells: Each column, as numbers (NaN for a blank) if pandas can parse it, and else as text.
    """

    preamble: str
    lines: NDArray[Any]
    cells: dict[str, NDArray[Any]]
    has_decimal_commas: bool = False

    def parse_column(self, name: str, skipped: dict[str, str]) -> Column:
        """Return a column's numbers. Note in `skipped` any numeric cells that can't be parsed."""
        cells = self.cells[name]
        if cells.dtype != object:
            return Column(cells, cells == cells, cells != cells)
        codes, distinct = import_extra("pandas", "results").factorize(cells)
        texts = [*(str(cell).strip() for cell in distinct), ""]  # A blank has the code -1.
        numbers = list(map(self._parse_cell, texts))
        is_number = np.array([number is not None for number in numbers])[codes]
        is_blank = np.array([not text for text in texts])[codes]
        if len(invalid := np.flatnonzero(~is_number & ~is_blank)):
            example = texts[codes[invalid[0]]]
            if is_number.any() or _NUMBER_LIKE.fullmatch(example[:100]):
                skipped[name] = (
                    f"{len(invalid):,} of its cells are not plain numbers, such as "
                    f"{example[:40]!r} on line {self.lines[invalid[0]]}; save numbers with no "
                    "format, unit or thousands separator"
                )
        return Column(np.array(numbers, np.float64)[codes], is_number, is_blank)

    def _parse_cell(self, cell: str) -> float | None:
        with contextlib.suppress(ValueError):
            if not (self.has_decimal_commas and "." in cell):
                return float(cell)
        cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
        if self.has_decimal_commas:
            if "." in cell and _THOUSANDS.fullmatch(cell):
                return None
            cell = cell.replace(",", ".") if _DECIMAL.fullmatch(cell) else cell
        wrapped = _WRAPPED.fullmatch(cell[:200])  # As in tensor(1.5, device='cuda:0').
        if wrapped is None or cell.count("(") != cell.count(")"):
            return None
        try:
            return float({"true": 1, "false": 0}.get(wrapped[1].lower(), wrapped[1]))
        except ValueError:
            return None


def read_sheet(
    path: Path,
    is_header: Callable[[Collection[str]], object],
    *,
    is_download: bool = False,
    missing_header: str = "",
) -> Sheet | None:
    """Return the rows below the first line that `is_header` accepts, or None for an empty file.

    Args:
        is_download: Whether the file was written at once, so that its last row is complete.
        missing_header: The header for a file that has none.
    """
    text = source.read_text(path).replace("\0", "")
    if not text.strip():
        return None
    if missing_header:
        text = missing_header.replace(",", ";" if ";" in text else ",") + "\n" + text
    try:
        preamble, header, delimiter = _find_header(text, is_header)
        body = text[len(preamble + header) :]
        names = _clean_names(next(csv.reader([header], delimiter=delimiter, skipinitialspace=True)))
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise InputError(f"two of its columns are called {repeated[0]!r}")
        first = len((preamble + header).splitlines()) + (0 if missing_header else 1)
        if body and not body.endswith(("\n", "\r")):
            body = _repair_last_row(path, body, first, delimiter, names, is_header, is_download)
        # A restart may repeat the header.
        frame = _parse_rows(body.replace("\n" + header, "\n\n"), delimiter, len(names))
    except InputError:
        raise
    except (csv.Error, ValueError) as error:
        raise InputError(f"it is not a CSV file: {str(error).strip()}") from None
    columns = [frame[index].to_numpy() for index in frame.columns]
    is_filled = frame.notna().to_numpy()
    lines = first + np.arange(len(frame))
    has_extra_cells = is_filled[:, len(names) :].any(axis=1)
    source.report_lines(
        path, lines[has_extra_cells], "more cells than the header has, and left out"
    )
    is_kept = is_filled.any(axis=1) & ~has_extra_cells
    cells = {name: column[is_kept] for name, column in zip(names, columns) if name}
    return Sheet(preamble, lines[is_kept], cells, _uses_decimal_commas(cells.values(), delimiter))


def _parse_rows(body: str, delimiter: str, width: int) -> Any:
    """Parse the rows with pandas. Cells stay text if the decimal mark could be a comma."""
    pandas = import_extra("pandas", "results")
    data = body.encode()
    options = {"sep": delimiter, "skipinitialspace": True, "skip_blank_lines": False}
    options.update(keep_default_na=False, na_values=[""], **_choose_exact_parser())
    options.update(low_memory=False, dtype=None if delimiter == "," else object)

    def read_frame(count: int) -> Any:
        # pandas takes the number of columns from the first row.
        rows = io.BytesIO(b"%b\n%b" % (delimiter.join("0" * count).encode(), data))
        return pandas.read_csv(rows, header=None, **options).iloc[1:]

    try:
        return read_frame(width)
    except pandas.errors.ParserError:
        return read_frame(1 + max(width, *(line.count(delimiter) for line in body.splitlines())))


@functools.lru_cache(maxsize=None)
def _choose_exact_parser() -> dict[str, str]:
    """Return the `read_csv` options that make it parse floats exactly.

    Older versions of pandas need `float_precision` for that, and newer ones warn if it is given.
    """
    numbers = np.random.default_rng(0).normal(size=100).tolist()
    sample = io.StringIO("\n".join(map(repr, numbers)))
    parsed = import_extra("pandas", "results").read_csv(sample, header=None)[0].tolist()
    return {} if parsed == numbers else {"float_precision": "round_trip"}


def _repair_last_row(
    path: Path,
    body: str,
    first_line: int,
    delimiter: str,
    names: list[str],
    is_header: Callable[[Collection[str]], object],
    is_download: bool,
) -> str:
    """Drop any part of an unterminated last row that may have been truncated by a kill."""
    start = max(body.rfind("\n"), body.rfind("\r")) + 1
    if body.count('"', 0, start) % 2:  # The row began earlier, in a cell of several lines.
        start = body.rfind("\n", 0, body.rfind('"', 0, start)) + 1
    last = next(csv.reader([body[start:]], delimiter=delimiter, skipinitialspace=True))
    line = first_line + len(body[:start].splitlines())
    if len(last) < len(names) or body.count('"', start) % 2:
        source.report_lines(path, [line], "cut short, and left out")
        return body[:start]
    if re.fullmatch(r"[-+\d][\d.,eE+-]*", last[-1]) and not (is_download or body[-1] == '"'):
        source.report_lines(path, [line], _TRUNCATED_CELL_MESSAGE.format(last[-1][:40]))
        is_step = not is_header(names[: len(last) - 1])
        return body[: start if is_step else -len(last[-1])]
    return body


def _uses_decimal_commas(columns: Iterable[NDArray[Any]], delimiter: str) -> bool:
    """Whether the table uses decimal commas. If unclear, assume so when the delimiter is `;`.

    Cells such as `1,234` are ignored, since their comma could be a thousands separator.
    """
    if delimiter == ",":
        return False
    texts = {cell for cells in columns for cell in cells.tolist() if type(cell) is str}
    decimals = (_DECIMAL.fullmatch(text) for text in texts if not _THOUSANDS.fullmatch(text))
    separators = {decimal[1] for decimal in decimals if decimal}
    return "," in separators or (delimiter == ";" and not separators)


def _find_header(text: str, is_header: Callable[[Collection[str]], object]) -> tuple[str, str, str]:
    """Return the text above the header, the header's own text, and the delimiter."""
    preamble = ""
    widest: list[str] = []
    for _ in range(_HEADER_SEARCH_LINES):
        header = (_RECORD.match(text, len(preamble)) or [""])[0]
        splits = {}
        for delimiter in ",;\t|":
            # The wrong delimiter can make a cell too long for `csv`.
            with contextlib.suppress(csv.Error):
                reader = csv.reader([header], delimiter=delimiter, skipinitialspace=True)
                splits[delimiter] = _clean_names(next(reader, []))
        for delimiter, names in sorted(splits.items(), key=lambda split: -len(split[1])):
            if is_header(names):
                return preamble, header, delimiter
        widest = max([widest, *splits.values()], key=len)
        preamble += (_LINE.match(text, len(preamble)) or [""])[0]
    raise source.NoStepColumnError(widest)


def _clean_names(header: list[str]) -> list[str]:
    return [unescape_cell(cell.strip()) for cell in header]
