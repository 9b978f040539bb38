"""TensorBoard's event files: the framing of records."""

from __future__ import annotations

import functools
import struct
from typing import Any, Callable, Iterator, NamedTuple

import numpy as np
from google_crc32c import value as crc32c

from safelog.array_type import NDArray
from safelog.errors import InputError

_CHECKSUM_SIZE = 4
_pack_checksum = struct.Struct("<I").pack
_HEADER = struct.Struct("<QI")
_LENGTH = struct.Struct("<Q")
_FRAME_SIZE = _HEADER.size + _CHECKSUM_SIZE
_MAX_BATCH_BYTES = 1 << 21


def encode_record(event: bytes) -> bytes:
    """Frame a serialised Event as a record: length, length checksum, data, data checksum."""
    return _encode_header(len(event)) + event + _pack_checksum(_mask_crc(crc32c(event)))


def encode_record_rows(events: NDArray[np.uint8]) -> bytes:
    """Frame the Event in each row of `events`."""
    header = np.frombuffer(_encode_header(events.shape[1]), np.uint8)
    headers = np.broadcast_to(header, (len(events), len(header)))
    checksums = _compute_checksums(events).view(np.uint8).reshape(-1, _CHECKSUM_SIZE)
    return np.concatenate([headers, events, checksums], axis=1).tobytes()


def _compute_checksums(events: NDArray[np.uint8]) -> NDArray[Any]:
    rows = np.ascontiguousarray(events).view(f"V{events.shape[1]}").ravel().tolist()
    checksums: NDArray[Any] = _mask_crc(np.fromiter(map(crc32c, rows), np.uint64, len(rows)))
    return checksums.astype("<u4")


def _mask_crc(crc: Any) -> Any:
    # Multiplying puts two copies of the CRC side by side, so the shift acts as a rotation.
    return (crc * 0x100000001 >> 15) + 0xA282EAD8 & 0xFFFFFFFF


class Batch(NamedTuple):
    """Whole Events that follow one another in a file, up to the offset `end`.

    Attributes:
        tables: One pair for each Event length: the Events' positions in the batch, and an array
            with one Event in each row.
    """

    tables: list[tuple[NDArray[Any], NDArray[np.uint8]]]
    end: int


def decode_records(data: bytes, on_damage: Callable[[str], None]) -> Iterator[bytes]:
    """Yield each whole Event in a file's bytes, and report skipped bytes to `on_damage`."""
    for batch in decode_record_batches(data, on_damage):
        events = {n: row.tobytes() for table in batch.tables for n, row in zip(*table)}
        yield from map(events.__getitem__, sorted(events))


def decode_record_batches(
    data: Any, on_damage: Callable[[str], None], offset: int = 0
) -> Iterator[Batch]:
    """Like `decode_records`, from `offset` on, but in tables that numpy can decode."""
    size = len(data)
    batch_size = _MAX_BATCH_BYTES
    while offset + _HEADER.size <= size:
        batch = _read_batch(data, offset, min(offset + batch_size, size - _HEADER.size + 1))
        if batch.end > offset:
            yield batch
            offset = batch.end
            batch_size = min(2 * batch_size, _MAX_BATCH_BYTES)
            continue
        # Use small batches after damage, to avoid checking the same bytes many times.
        batch_size = 1 << 10
        next_offset = find_record(data, offset + 1)
        if next_offset is None:
            break
        on_damage(f"bytes {offset} to {next_offset} are damaged")
        offset = next_offset
    if offset < size:
        if not offset and size >= _HEADER.size and find_record(data[: _HEADER.size], 0) is None:
            raise InputError("it is not an event file")
        on_damage(f"the last {size - offset} bytes are not a whole record")


def _read_batch(data: Any, first: int, limit: int) -> Batch:
    """Return the records that start between these offsets, up to the first damaged one."""
    offsets = []
    offset = first
    unpack = _LENGTH.unpack_from
    while offset < limit:
        offsets.append(offset)
        offset += unpack(data, offset)[0] + _FRAME_SIZE
    header = data[offsets[-1] : offsets[-1] + _HEADER.size]
    if offset > len(data) or header != _encode_header(offset - offsets[-1] - _FRAME_SIZE):
        offset = offsets.pop()
    if not offsets:
        return Batch([], first)
    bounds = np.array([*offsets, offset]) - first
    content = np.frombuffer(data[first:offset], np.uint8)
    lengths = np.diff(bounds) - _FRAME_SIZE
    order = np.argsort(lengths, kind="stable")
    count = len(offsets)
    tables = []
    for indices in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        length = int(lengths[indices[0]])
        shape = len(content) - length - _FRAME_SIZE + 1, length + _FRAME_SIZE
        records = np.lib.stride_tricks.as_strided(content, shape, (1, 1))[bounds[indices]]
        events = np.ascontiguousarray(records[:, _HEADER.size : -_CHECKSUM_SIZE])
        stored = np.ascontiguousarray(records[:, -_CHECKSUM_SIZE:]).view("<u4")[:, 0]
        expected_header = np.frombuffer(_encode_header(length), np.uint8)
        is_valid = (records[:, : _HEADER.size] == expected_header).all(1)
        is_valid &= (_compute_checksums(events) if length else _mask_crc(0)) == stored
        count = int(indices[~is_valid].min(initial=count))
        tables.append((indices, events))
    valid = [(i[i < count], rows[: i.searchsorted(count)]) for i, rows in tables if i[0] < count]
    return Batch(valid, first + int(bounds[count]))


@functools.lru_cache(maxsize=4096)
def _encode_header(length: int) -> bytes:
    return _HEADER.pack(length, _mask_crc(crc32c(_LENGTH.pack(length))))


def find_record(data: bytes, offset: int) -> int | None:
    """Return the offset of the next valid record header, or None.

    An Event is under 2 GB, so the top four bytes of its length are zero. We search for those.
    """
    while (zeros := data.find(b"\0\0\0\0", offset + 4)) >= 0:
        offset = zeros - 4
        length = int.from_bytes(data[offset:zeros], "little")
        if length and data[offset : offset + _HEADER.size] == _encode_header(length):
            return offset
        # Skip quickly over the long runs of zeros that a power failure can leave.
        offset += 4096 if data[offset : offset + 4100] == bytes(4100) else 1
    return None
