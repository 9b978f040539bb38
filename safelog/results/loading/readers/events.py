"""TensorBoard's event files, from any writer."""

from __future__ import annotations

import contextlib
import itertools
from pathlib import Path
from typing import Any, Iterable, Sequence

import numpy as np
import orjson
from google.protobuf.message import DecodeError

from safelog.errors import InputError
from safelog.formats.event_schema import SESSION_START, load_message_classes
from safelog.formats.events import Batch, decode_record_batches, decode_records, find_record
from safelog.formats.jsonl import TIME
from safelog.results.loading.points import Points
from safelog.results.loading.readers import source
from safelog.results.loading.readers.builder import PointsBuilder
from safelog.results.loading.readers.event_config import read_config
from safelog.results.loading.readers.scalar_events import decode_scalars
from safelog.results.loading.run_files import ReadRequest
from safelog.system import segments

# The numpy type of each of TensorFlow's real dtypes. bfloat16 is the top half of a float32.
_DTYPES = {1: "<f4", 2: "<f8", 3: "<i4", 4: "u1", 5: "<i2", 6: "i1", 9: "<i8", 10: "?"}
_DTYPES.update({14: "<f4", 17: "<u2", 19: "<f2", 22: "<u4", 23: "<u8"})
_BFLOAT16 = 14
_PEEKED_BYTES = 1 << 16
_POINT = np.dtype("i8, i8, f8, i4, f8")
"""One point: its event's number, its step, its time, its key's code and its value."""


def read_events(paths: Sequence[Path], request: ReadRequest) -> Points:
    """Read one directory's files, in the order given."""
    builder = PointsBuilder(request.keys)
    for path in paths:
        damage: list[str] = []
        builder.mark_restart(is_resume=False)
        try:
            cursor = request.get_cursor(path)
            if source.check_size(path, source.MAX_EVENT_BYTES) > cursor.offset:
                with segments.map_joined(path) as data:
                    for batch in decode_record_batches(data, damage.append, cursor.offset):
                        _add_batch(builder, batch, cursor.scalar_tags, damage)
                        cursor.offset = batch.end
                        source.release_pages(data)
        except (InputError, OSError) as error:
            damage.append(str(error))
        if damage:
            more = f", with {len(damage) - 1:,} more such errors" if damage[1:] else ""
            source.report_damage(path, damage[0] + more)
    return builder.build_points()


def peek_events(paths: Sequence[Path]) -> Points:
    """Read the first events of the first files, to classify their directory."""
    return _parse_first_events(source.read_start(path, _PEEKED_BYTES) for path in paths[:4])


def is_repeated_by(path: Path, jsonl: Path) -> bool:
    """Whether the Logger that wrote this large event file wrote the same points to `jsonl`.

    A Logger writes the same timestamp to both files, which another writer would not match exactly.
    """
    with contextlib.suppress(OSError, ValueError), segments.map_joined(path) as data:
        if len(data) > 4 * _PEEKED_BYTES:
            end = data[find_record(data, len(data) - _PEEKED_BYTES) or len(data) :]
            first = _parse_first_events([data[:_PEEKED_BYTES]]).rows
            last = _parse_first_events([end], None).rows
            with segments.map_joined(jsonl) as lines:
                searches = (lines.find, first[:1]), (lines.rfind, last[-1:])
                return all(
                    len(row) and find(orjson.dumps({TIME: row["time"].item()})[1:-1]) >= 0
                    for find, row in searches
                )
    return False


def _parse_first_events(chunks: Iterable[bytes], count: int | None = 100) -> Points:
    builder = PointsBuilder()
    for chunk in chunks:
        with contextlib.suppress(InputError, DecodeError):
            scalar_tags: set[str] = set()
            for record in itertools.islice(decode_records(chunk, lambda damage: None), count):
                event = load_message_classes().Event.FromString(record)
                tags, values = _list_scalars(event, builder, scalar_tags)
                builder.add(event.step, event.wall_time, tags, values)
    return builder.build_points()


def _add_batch(builder: PointsBuilder, batch: Batch, tags: set[str], damage: list[str]) -> None:
    """Add the plain scalars, which are decoded in bulk, and the other events, in their order."""
    chunks = []
    others: dict[int, bytes] = {}
    for numbers, events in batch.tables:
        is_undecoded = np.ones(len(events), bool)
        for rows, steps, times, codes, values in decode_scalars(events, builder.intern_key):
            is_undecoded[rows] = False
            repeated = (x.repeat(codes.shape[1]) for x in (numbers[rows], steps, times))
            chunks.append((*repeated, codes.ravel(), values.ravel()))
        others.update(
            zip(numbers[is_undecoded].tolist(), map(np.ndarray.tobytes, events[is_undecoded]))
        )
    points = []
    purges = []
    for number in sorted(others):
        try:
            event = load_message_classes().Event.FromString(others[number])
        except DecodeError:
            damage.append("a record can't be decoded")
            continue
        for tag, value in zip(*_list_scalars(event, builder, tags)):
            points.append((number, event.step, event.wall_time, builder.intern_key(tag), value))
        if event.session_log.status == SESSION_START:
            purges.append((number, event.step))
    table = np.array(points, _POINT)
    chunks.append(tuple(table[name] for name in _POINT.names or ()))
    numbers, steps, times, codes, values = map(np.concatenate, zip(*chunks))
    order = np.argsort(numbers, kind="stable")
    parts = np.split(order, numbers[order].searchsorted([number for number, _ in purges]))
    for part, purge_entry in itertools.zip_longest(parts, purges):
        builder.add_columns(codes[part], steps[part], times[part], values[part])
        if purge_entry:
            builder.purge_from(purge_entry[1])


def _list_scalars(
    event: Any, builder: PointsBuilder, scalar_tags: set[str]
) -> tuple[list[str], list[float]]:
    tags = []
    values = []
    for entry in event.summary.value:
        value = entry.simple_value
        if not (value or entry.HasField("simple_value")):
            value = _read_tensor_scalar(entry, scalar_tags, builder.skipped)
        if value is None:
            builder.config = builder.config or read_config(entry)
        else:
            tags.append(entry.tag)
            values.append(value)
    return tags, values


def _read_tensor_scalar(entry: Any, scalar_tags: set[str], skipped: dict[str, str]) -> float | None:
    """Read a scalar as TensorFlow 2 writes it. The plugin may be named only once per tag."""
    if entry.metadata.plugin_data.plugin_name == "scalars":
        scalar_tags.add(entry.tag)
    if entry.tag not in scalar_tags:
        return None
    numbers = _read_numbers(entry.tensor)
    if len(numbers) == 1 and all(axis.size == 1 for axis in entry.tensor.tensor_shape.dim):
        return float(numbers[0])
    skipped[entry.tag] = "some of its entries are not single numbers"
    return None


def _read_numbers(tensor: Any) -> Sequence[float]:
    if tensor.dtype not in _DTYPES:
        return []
    if data := tensor.tensor_content or np.array(tensor.half_val).astype("<u2").tobytes():
        if tensor.dtype == _BFLOAT16:
            data = b"\0\0" + data
        dtype = np.dtype(_DTYPES[tensor.dtype])
        return [np.frombuffer(data, dtype).item()] if len(data) == dtype.itemsize else []
    lists = tensor.float_val, tensor.double_val, tensor.int_val, tensor.int64_val, tensor.bool_val
    return [number for numbers in lists for number in numbers]
