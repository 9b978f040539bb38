"""GIFs with one fitted palette: a complete one, or a bounded preview."""

from __future__ import annotations

import io
import itertools
import math
from fractions import Fraction
from pathlib import Path
from typing import Any, Iterable

import av
import numpy as np
from PIL import Image

from safelog.array_type import NDArray
from safelog.video.palette import Palette
from safelog.video.spool import Clip, Spool

PREVIEW_SIDE = 640
PREVIEW_FRAMES = 300
PREVIEW_PIXELS = 32_000_000
_TICKS_PER_SECOND = 100
_MIN_FRAME_TICKS = 2
"""Browsers show a shorter frame for a tenth of a second."""


class Preview:
    """A GIF of the whole duration, downsampled in size and frame rate to the PREVIEW_* limits."""

    def __init__(self, height: int, width: int, length: int | None, rate: Fraction) -> None:
        self._rate = rate
        self._downscale = math.ceil(max(height, width) / PREVIEW_SIDE)
        pixels = math.ceil(height / self._downscale) * math.ceil(width / self._downscale)
        self._max_frames = min(PREVIEW_FRAMES, PREVIEW_PIXELS // pixels)
        self._stride = math.ceil((length or 1) / self._max_frames)
        self._clip = Clip(Spool())
        self._frame_indices: list[int] = []
        self._frame_count = 0

    @property
    def is_downsampled(self) -> bool:
        return self._downscale > 1 or self._stride > 1

    def add(self, pixels: NDArray[np.uint8]) -> None:
        if self._frame_count == self._max_frames * self._stride:  # A generator exceeded the limit.
            self._stride *= 2
        if self._frame_count % self._stride == 0:
            if self._downscale > 1:
                pixels = np.asarray(Image.fromarray(pixels).reduce(self._downscale))
            self._clip.append(pixels)
            self._frame_indices.append(self._frame_count)
        self._frame_count += 1

    def finish(self) -> bytes:
        is_selected = [index % self._stride == 0 for index in self._frame_indices]
        palette = Palette(itertools.compress(self._clip, is_selected))
        gif = io.BytesIO()
        frames = itertools.compress(self._clip, is_selected)
        _encode_gif(gif, frames, palette, self._stride / self._rate, self._frame_count / self._rate)
        return gif.getvalue()


def write_gif(path: Path, frames: Iterable[NDArray[np.uint8]], rate: Fraction) -> None:
    """Write frames at full size. The palette needs all of them first, so they are spooled."""
    clip = Clip(Spool())
    palette = Palette(clip.tee_frames(frames))
    _encode_gif(str(path.absolute()), clip, palette, 1 / rate, len(clip) / rate)


def _encode_gif(
    file: str | io.BytesIO,
    frames: Iterable[NDArray[np.uint8]],
    palette: Palette,
    interval: Fraction,
    duration: Fraction,
) -> None:
    """Write frames that are `interval` seconds apart. The last one lasts until `duration`."""
    end_tick = max(_MIN_FRAME_TICKS, round(duration * _TICKS_PER_SECOND))
    ticks: dict[int, int] = {}
    last_tick = -_MIN_FRAME_TICKS
    for index in range(math.ceil(duration / interval)):
        tick = round(index * interval * _TICKS_PER_SECOND)
        if last_tick + _MIN_FRAME_TICKS <= tick <= end_tick - _MIN_FRAME_TICKS:
            ticks[index] = last_tick = tick
    options = {"final_delay": str(min(end_tick - last_tick, 0xFFFF))}
    with av.open(file, "w", format="gif", options=options) as output:
        stream: Any = output.add_stream("gif", rate=_TICKS_PER_SECOND)
        stream.codec_context.pix_fmt = "pal8"
        for index, image in enumerate(map(Image.fromarray, frames)):
            if index == 0:
                stream.codec_context.width, stream.codec_context.height = image.size
            if index in ticks:
                frame = av.VideoFrame.from_ndarray(palette.quantize_image(image), format="pal8")
                frame.pts = ticks[index]
                frame.time_base = Fraction(1, _TICKS_PER_SECOND)
                output.mux(stream.encode(frame))
        output.mux(stream.encode())
