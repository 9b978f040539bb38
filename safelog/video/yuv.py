"""RGB to BT.709 YUV, converting only what has changed since the last frame.

The conversion costs as much as H.264 itself, and most of a rendered scene is static.
"""

from __future__ import annotations

from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from safelog.array_type import NDArray

_BLOCK_SIDE = 16
_BLOCKS_PER_BATCH = 128
"""Batches have one size, since FFmpeg reinitializes its converter when the size changes."""
_DIFF_RETRY_FRAMES = 16


class YuvConverter:
    """Converts the frames of one video, padding them to even sides with copies of their edge."""

    def __init__(self, height: int, width: int) -> None:
        self._size = height + height % 2, width + width % 2
        self._block_counts = -(-height // _BLOCK_SIDE), -(-width // _BLOCK_SIDE)
        padded = self._block_counts[0] * _BLOCK_SIDE, self._block_counts[1] * _BLOCK_SIDE
        self._current, self._previous = np.zeros((2, *padded, 3), np.uint8)
        self._planes: list[NDArray[np.uint8]] = []
        self._frame = av.VideoFrame(self._size[1], self._size[0], "yuv420p")
        self._frame_reformatter = VideoReformatter()
        self._batch_reformatter = VideoReformatter()
        self._is_small = self._block_counts[0] * self._block_counts[1] < 2 * _BLOCKS_PER_BATCH
        self._frames_until_diff = 0

    def convert_frame(self, pixels: NDArray[np.uint8]) -> Any:
        """Return a yuv420p VideoFrame, which is valid until the next call."""
        self._frames_until_diff -= 1
        if self._is_small or self._frames_until_diff > 0:
            if pixels.shape[:2] != self._size:
                pixels = np.ascontiguousarray(
                    self._pad_frame(pixels)[: self._size[0], : self._size[1]]
                )
            return _convert_to_yuv(self._frame_reformatter, pixels)
        self._pad_frame(pixels)
        if not (self._planes and self._convert_changes()):
            converted = _convert_to_yuv(self._frame_reformatter, self._current)
            self._planes = [plane.copy() for plane in _get_planes(converted)]
        self._current, self._previous = self._previous, self._current
        for target, plane in zip(_get_planes(self._frame), self._planes):
            target[...] = plane[: target.shape[0], : target.shape[1]]
        if self._frames_until_diff > 0:
            self._planes = []
        return self._frame

    def _pad_frame(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        height, width = pixels.shape[:2]
        padded: NDArray[np.uint8] = self._current
        padded[:height, :width] = pixels
        padded[height : self._size[0]] = padded[height - 1]
        padded[:, width : self._size[1]] = padded[:, width - 1 : width]
        return padded

    def _convert_changes(self) -> bool:
        """Update the planes block by block, or return False if most of them changed."""
        rows, columns = self._block_counts
        current = self._current.reshape(rows, _BLOCK_SIDE, -1).view(np.uint64)
        previous = self._previous.reshape(rows, _BLOCK_SIDE, -1).view(np.uint64)
        is_changed = (current != previous).any(axis=1).reshape(rows, columns, -1).any(axis=2)
        changed = np.flatnonzero(is_changed)
        if 2 * len(changed) > is_changed.size:
            self._frames_until_diff = _DIFF_RETRY_FRAMES
            return False
        blocks = self._current.reshape(rows, _BLOCK_SIDE, columns, -1)
        for start in range(0, len(changed), _BLOCKS_PER_BATCH):
            batch = np.resize(changed[start : start + _BLOCKS_PER_BATCH], _BLOCKS_PER_BATCH)
            row, column = np.divmod(batch, columns)
            strip = blocks[row, :, column].swapaxes(0, 1).reshape(_BLOCK_SIDE, -1, 3)
            converted = _convert_to_yuv(self._batch_reformatter, strip)
            for plane, batch_plane in zip(self._planes, _get_planes(converted)):
                side = len(batch_plane)
                converted_blocks = batch_plane.reshape(side, -1, side).swapaxes(0, 1)
                plane.reshape(rows, side, columns, side)[row, :, column] = converted_blocks
        return True


def _convert_to_yuv(reformatter: Any, pixels: NDArray[np.uint8]) -> Any:
    rgb = av.VideoFrame.from_numpy_buffer(pixels, format="rgb24")
    # With AREA, each chroma sample depends on its own four pixels alone.
    return reformatter.reformat(
        rgb, format="yuv420p", dst_colorspace="ITU709", interpolation="AREA"
    )


def _get_planes(frame: Any) -> list[NDArray[np.uint8]]:
    return [
        np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]
