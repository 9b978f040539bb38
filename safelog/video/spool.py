"""Buffering frames for a later pass, in bounded memory."""

from __future__ import annotations

import tempfile
from array import array
from typing import Any, Iterable, Iterator

import lz4.block
import numpy as np

from safelog.array_type import NDArray

MEMORY_BYTES = 16 << 20


class Spool:
    """Storage for several clips' compressed frames: first in memory, then in a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115

    def buffer_frames(
        self, frames: Iterable[NDArray[np.uint8]]
    ) -> tuple[int, Iterator[NDArray[np.uint8]]]:
        """Read all of `frames`, which have one shape. Return their count, and the copies."""
        clip = Clip(self)
        for frame in frames:
            clip.append(frame)
        clip._previous_pixels = None  # The clip is complete, and there may be thousands of clips.
        return len(clip), iter(clip)

    def write_pixels(self, pixels: NDArray[np.uint8]) -> int:
        """Store contiguous pixels, and return their offset."""
        compressed = lz4.block.compress(pixels.data)
        offset = self._file.seek(0, 2)
        self._file.write(len(compressed).to_bytes(4, "little") + compressed)
        return offset

    def read_pixels(self, offset: int) -> NDArray[np.uint8]:
        self._file.seek(offset)
        compressed = self._file.read(int.from_bytes(self._file.read(4), "little"))
        return np.frombuffer(lz4.block.decompress(compressed), np.uint8)

    def __del__(self) -> None:
        self._file.close()


class Clip:
    """Copies of frames that have one shape. It can be read any number of times.

    Each frame is stored as its XOR with the previous frame, since most of a scene is static.
    """

    def __init__(self, spool: Spool) -> None:
        self.shape: tuple[int, ...] = ()
        self._spool = spool
        self._offsets = array("q")
        self._previous_pixels: Any = 0

    def append(self, frame: NDArray[np.uint8]) -> None:
        self.shape = frame.shape
        pixels = frame.flatten()
        self._offsets.append(self._spool.write_pixels(pixels ^ self._previous_pixels))
        self._previous_pixels = pixels

    def tee_frames(self, frames: Iterable[NDArray[np.uint8]]) -> Iterator[NDArray[np.uint8]]:
        for frame in frames:
            self.append(frame)
            yield frame

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        pixels: Any = 0
        for offset in self._offsets:
            pixels = pixels ^ self._spool.read_pixels(offset)
            yield pixels.reshape(self.shape)
