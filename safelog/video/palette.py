"""One palette for a whole clip.

FFmpeg's `palettegen` is not used: its median cut loses a color that few pixels have, and its
histogram of all pixels makes noisy frames 40 times slower.
"""

from __future__ import annotations

from typing import Any, Iterable

import numpy as np
from PIL import Image

from safelog.array_type import NDArray

_PALETTE_SIZE = 255
"""One entry stays free, for the encoder to mark the pixels that did not change."""
_MAX_EXACT_COLORS = 1024
_SAMPLE_SIDE = 24
_MAX_COLORS = 8192
# Pillow's names for these numbers have changed over its versions.
_NEAREST: Any = 0
_NO_DITHER: Any = 0
_MAX_COVERAGE: Any = 1


class Palette:
    def __init__(self, frames: Iterable[NDArray[np.uint8]]) -> None:
        colors = _collect_colors(frames)
        if len(colors) > _PALETTE_SIZE:
            # Coverage bounds the maximum error, whereas a median cut would drop a rare color.
            fitted = (
                Image.fromarray(colors[None]).quantize(_PALETTE_SIZE, _MAX_COVERAGE).getpalette()
            )
            colors = np.array(fitted, np.uint8).reshape(-1, 3)[:_PALETTE_SIZE]
        self._template = Image.new("P", (1, 1))
        # An old Pillow would fill the unused entries with grays, and use them.
        self._template.putpalette(
            np.pad(colors, [(0, 256 - len(colors)), (0, 0)], "edge").tobytes()
        )
        self._argb = np.zeros((256, 4), np.uint8)
        self._argb[:_PALETTE_SIZE, 0] = 255
        self._argb[: len(colors), 1:] = colors

    def quantize_image(self, image: Image.Image) -> Any:
        """Return the image's palette indices, and the palette as 256 rows of ARGB."""
        indices = image.quantize(palette=self._template, dither=_NO_DITHER)
        return np.asarray(indices), self._argb


def _collect_colors(frames: Iterable[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    colors: set[Any] = set()
    for image in map(Image.fromarray, frames):
        # A frame with few colors contributes all of them, so that a tiny object keeps its color.
        histogram = image.getcolors(_MAX_EXACT_COLORS)
        if histogram is None:
            sample = image.resize((_SAMPLE_SIDE, _SAMPLE_SIDE), _NEAREST)
            histogram = sample.getcolors(_SAMPLE_SIDE**2) or []
        colors.update([color for _, color in histogram])
        if len(colors) > 4 * _MAX_COLORS:
            colors = set(map(tuple, _downsample_colors(colors).tolist()))
    return _downsample_colors(colors)


def _downsample_colors(colors: set[Any]) -> NDArray[np.uint8]:
    """Keep one color per cell of the RGB cube, with the smallest cells that fit _MAX_COLORS."""
    rgb = np.array(list(colors), np.uint8)
    for shift in range(5):
        _, indices = np.unique((rgb >> shift) @ [1 << 16, 1 << 8, 1], return_index=True)
        if len(indices) <= _MAX_COLORS:
            break
    return rgb[indices]
