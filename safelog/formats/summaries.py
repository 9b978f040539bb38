"""Encoding each record type as a serialised TensorBoard Event."""

from __future__ import annotations

import functools
import math
import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Iterator

import numpy as np

from safelog import records
from safelog.array_type import NDArray
from safelog.formats import event_schema as schema
from safelog.records import Media, Record, Scalars, Series
from safelog.system.signals import reraise_user_exception

if TYPE_CHECKING:
    from typing_extensions import TypeGuard

_MAX_CACHED_TAGS = 100_000
_TAG_PREFIXES: dict[str, bytes] = {}
_pack_float32 = struct.Struct("<f").pack
_pack_start = struct.Struct("<cdc").pack
_TENSOR_TYPES = {32: (schema.DT_FLOAT, "float_val"), 64: (schema.DT_DOUBLE, "double_val")}
_WALL_TIME_FIELD = b"\x09"
_STEP_FIELD = b"\x10"


@dataclass
class RawEvent(Record):
    """A serialised Event, for the kinds of data that only TensorBoard has."""

    event: bytes

    @property
    def points(self) -> int:
        return 1 + len(self.event) // 256


@dataclass
class StyledScalars(Scalars):
    """Scalars in one of the rarer forms that torch and tensorboardX offer."""

    tensor_bits: int = 0
    """32 or 64, for a tensor as TensorFlow 2 writes it. The default server shows only 32."""
    display_name: str = ""
    description: str = ""


def encode(record: Record) -> bytes:
    """Return the record's Event, or nothing for a record that TensorBoard doesn't show.

    Scalars are made from reused bytes, which is cheaper than protobuf objects. Protobuf defines
    messages that are written end to end to be one merged message.
    """
    if type(record) is Scalars or _is_plain_scalars(record):
        start = _pack_start(_WALL_TIME_FIELD, record.time, _STEP_FIELD)
        parts = [start, _encode_varint(record.step)]
        for tag, value in record.values.items():
            parts.append(_TAG_PREFIXES.get(tag) or _create_tag_prefix(tag))
            try:
                parts.append(_pack_float32(value))
            except OverflowError as error:
                reraise_user_exception(error)
                parts.append(_pack_float32(value * math.inf))
        return b"".join(parts)
    if isinstance(record, StyledScalars):
        return b"".join(map(functools.partial(_encode_styled_scalar, record), record.values))
    if isinstance(record, RawEvent):
        return record.event
    if isinstance(record, records.Text):
        return _encode_text(record)
    if isinstance(record, records.Histogram):
        return _encode_histogram(record)
    if isinstance(record, records.Image):
        channel_count = 4 if record.png[25:26] == b"\x06" else 3  # Colour type 6 is RGBA.
        return _encode_image(record, record.png, record.width, record.height, channel_count)
    if isinstance(record, records.Video) and record.gif:
        width, height = struct.unpack_from("<HH", record.gif, 6)
        return _encode_image(record, record.gif, width, height, 3)
    return b""


def encode_series(series: Series) -> Iterator[NDArray[np.uint8]]:
    """Yield the Events that `encode` gives for each step, as tables with an Event in each row."""
    shifted = series.steps.astype(np.uint64)[:, None] >> np.arange(0, 64, 7, dtype=np.uint64)
    lengths = 1 + np.count_nonzero(shifted[:, 1:], axis=1)
    varints = shifted.astype(np.uint8) & 127
    varints[:, :-1] |= (shifted[:, 1:] > 0).astype(np.uint8) << 7
    with np.errstate(over="ignore"):
        numbers = series.table.astype("<f4").view(np.uint8)
    start = _pack_start(_WALL_TIME_FIELD, series.time, _STEP_FIELD)
    fields = [(_TAG_PREFIXES.get(key) or _create_tag_prefix(key)) + bytes(4) for key in series.keys]
    value_offsets = (np.cumsum(list(map(len, fields)))[:, None] + np.arange(-4, 0)).ravel()
    bounds = [0, *(np.flatnonzero(np.diff(lengths)) + 1).tolist(), len(lengths)]
    for rows in map(slice, bounds, bounds[1:]):
        length = int(lengths[rows.start])
        template = np.frombuffer(b"".join([start, bytes(length), *fields]), np.uint8)
        table = np.tile(template, (rows.stop - rows.start, 1))
        table[:, len(start) : len(start) + length] = varints[rows, :length]
        table[:, len(start) + length + value_offsets] = numbers[rows]
        yield table


@functools.lru_cache(maxsize=64)
def _encode_varint(number: int) -> bytes:
    """Encode a protobuf varint. It recurses so that nearby steps share the cached high bytes."""
    high = number % 2**64 >> 7
    return b"%c%b" % (number & 127 | 128, _encode_varint(high)) if high else b"%c" % number


def _create_tag_prefix(tag: str) -> bytes:
    """Return an Event with one scalar, without the last four bytes, which hold the value."""
    if len(_TAG_PREFIXES) >= _MAX_CACHED_TAGS:
        _TAG_PREFIXES.clear()
    event = schema.load_message_classes().Event()
    event.summary.value.add(tag=tag, simple_value=0)
    return _TAG_PREFIXES.setdefault(tag, event.SerializeToString()[:-4])


def _encode_text(record: records.Text) -> bytes:
    shape = {"dim": [{"size": 1}]}
    text = {"dtype": schema.DT_STRING, "string_val": [record.text.encode()], "tensor_shape": shape}
    return _encode_media(record, tensor=text, metadata=create_plugin_metadata("text"))


def _encode_histogram(record: records.Histogram) -> bytes:
    return encode_raw_histogram_event(
        record,
        min=record.minimum,
        max=record.maximum,
        num=sum(record.counts),
        sum=record.total,
        sum_squares=record.total_of_squares,
        # Only right edges are stored, so an empty bucket carries the first left edge.
        bucket_limit=record.edges,
        bucket=[0, *record.counts],
    )


def encode_raw_histogram_event(record: Media, **fields: Any) -> bytes:
    return _encode_media(record, histo=fields)


def _encode_styled_scalar(record: StyledScalars, key: str) -> bytes:
    value: dict[str, Any] = {"simple_value": record.values[key]}
    metadata = {"display_name": record.display_name, "summary_description": record.description}
    if record.tensor_bits:
        dtype, field = _TENSOR_TYPES[record.tensor_bits]
        value = {"tensor": {"dtype": dtype, field: [record.values[key]]}}
        metadata.update(create_plugin_metadata("scalars"))
    return encode_summary_event(record.step, record.time, tag=key, metadata=metadata, **value)


def _encode_image(record: Media, data: bytes, width: int, height: int, channels: int) -> bytes:
    image = {"height": height, "width": width, "colorspace": channels, "encoded_image_string": data}
    return _encode_media(record, image=image)


def encode_version_event(time: float) -> bytes:
    return encode_event(wall_time=time, file_version="brain.Event:2")


def encode_purge_event(step: int, time: float) -> bytes:
    """Return an Event that makes TensorBoard's Python readers drop all points from `step` on."""
    return encode_event(wall_time=time, step=step, session_log={"status": schema.SESSION_START})


def create_plugin_metadata(name: str, content: bytes = b"") -> Any:
    return {"plugin_data": {"plugin_name": name, "content": content}}


def _encode_media(record: Media, **value: Any) -> bytes:
    return encode_summary_event(record.step, record.time, tag=record.key, **value)


def encode_summary_event(step: int, time: float, **value: Any) -> bytes:
    return encode_event(wall_time=time, step=step, summary={"value": [value]})


def encode_event(**fields: Any) -> bytes:
    serialised: bytes = schema.load_message_classes().Event(**fields).SerializeToString()
    return serialised


def _is_plain_scalars(record: Record) -> TypeGuard[Scalars]:
    if type(record) is records.Revision:
        return record.is_final
    return type(record) is records.VectorMeans
