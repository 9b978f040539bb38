"""Decoding many events of plain scalars at once.

Such an event is its time, its step and a summary. Two summaries with the same tags differ only in
the four bytes of each number. So protobuf parses each set of tags once, and numpy does the rest.
"""

from __future__ import annotations

import struct
from typing import Any, Callable, Iterator, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from safelog.array_type import NDArray
from safelog.errors import import_extra
from safelog.formats.event_schema import load_message_classes

_TIME_FIELD = 0x09
_STEP_FIELD = 0x10
_NUMBER_FIELD = b"\x15"
_STEP_START = 10
_MAX_STEP_BYTES = 10
_MIN_ROWS = 8
_MAX_ATTEMPTS = 8


class DecodedEvents(NamedTuple):
    """Some events of a table. `codes` and `values` have a row for each."""

    rows: NDArray[Any]
    steps: NDArray[Any]
    times: NDArray[Any]
    codes: NDArray[Any]
    values: NDArray[Any]


def decode_scalars(
    events: NDArray[np.uint8], intern_key: Callable[[str], int]
) -> Iterator[DecodedEvents]:
    """Yield those of a table's events that are plain scalars. The caller parses the others."""
    if len(events) < _MIN_ROWS or events.shape[1] < _STEP_START + _MAX_STEP_BYTES:
        return
    varints = events[:, _STEP_START : _STEP_START + _MAX_STEP_BYTES]
    lengths = (varints < 128).argmax(axis=1) + 1
    lengths[(events[:, 0] != _TIME_FIELD) | (events[:, _STEP_START - 1] != _STEP_FIELD)] = 0
    for length in np.unique(lengths[lengths > 0]).tolist():
        rows = np.flatnonzero(lengths == length)
        for _ in range(_MAX_ATTEMPTS):
            summaries = events[rows, _STEP_START + length :]
            codes, values, is_decoded = _decode_like_first(summaries, intern_key)
            if len(decoded_rows := rows[is_decoded]):
                digits = (varints[decoded_rows, :length] & 127).astype(np.uint64)
                steps = (digits << np.arange(0, 7 * length, 7, dtype=np.uint64)).sum(axis=1)
                times = np.ascontiguousarray(events[decoded_rows, 1:9]).view("<f8")[:, 0]
                yield DecodedEvents(decoded_rows, steps.view(np.int64), times, codes, values)
            # Always drop the first row, so that the next attempt starts with a different one.
            is_decoded[0] = True
            rows = rows[~is_decoded]
            if len(rows) < _MIN_ROWS:
                break


def _decode_like_first(summaries: NDArray[np.uint8], intern_key: Callable[[str], int]) -> Any:
    """Decode the summaries that have their numbers at the same offsets as the first one."""
    _, starts = _find_numbers(summaries[0].tobytes())
    if not starts:
        return None, None, np.zeros(len(summaries), bool)
    offsets = (np.array(starts)[:, None] + np.arange(4)).ravel()
    values = np.ascontiguousarray(summaries[:, offsets]).view("<f4")
    summaries[:, offsets] = 0
    templates = np.array(summaries.view(f"V{summaries.shape[1]}").ravel().tolist(), object)
    template_ids, distinct = import_extra("pandas", "results").factorize(templates)
    codes = np.full((len(distinct), len(starts)), -1, np.int32)
    for template_id, (tags, template_starts) in enumerate(map(_find_numbers, distinct)):
        if template_starts == starts:
            codes[template_id] = list(map(intern_key, tags))
    is_decoded = codes[template_ids, 0] >= 0
    return codes[template_ids[is_decoded]], values[is_decoded], is_decoded


def _find_numbers(summary: bytes) -> tuple[list[str], list[int]]:
    """Return the tags and where their numbers start, or nothing unless all are plain scalars."""
    starts: list[int] = []
    try:
        event = load_message_classes().Event.FromString(summary)
        tags = [entry.tag for entry in event.summary.value]
        marked = bytearray(summary)
        for number, field in enumerate((tag.encode() + _NUMBER_FIELD for tag in tags), 1):
            starts.append(summary.index(field, starts[-1] + 4 if starts else 0) + len(field))
            struct.pack_into("<f", marked, starts[-1], number)
        # Check the offsets by writing known numbers there and parsing again.
        reparsed = load_message_classes().Event.FromString(bytes(marked))
    except (DecodeError, ValueError, struct.error):
        return [], []
    found = [(entry.simple_value, entry.tag) for entry in reparsed.summary.value]
    is_plain = found == list(enumerate(tags, 1)) and not (event.step or event.wall_time)
    return (tags, starts) if is_plain else ([], [])
