"""The layout rule and the range rule, which turn any frames into uint8 RGB."""

from __future__ import annotations

import math
import re
from typing import Any, Callable

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError, warn
from safelog.system.signals import suppress
from safelog.validation.scalars import describe_value, to_float

CHANNEL_COUNTS = (1, 3, 4)
OVERSHOOT = 0.1
"""How far beyond [0, 1] a float pixel may be, as a decoder's output often is."""


class FrameError(InputError):
    """An error in the frame at `offset` in the frames that were being converted."""

    def __init__(self, message: str, offset: int = 0) -> None:
        super().__init__(message)
        self.offset = offset


class PixelRules:
    """How the frames of one call are read.

    Args:
        layout: "HWC", "CHW" or "HW". A leading "T" or "NT" changes nothing, and "TN" means that
            time comes before the episodes.
        value_range: The values for black and white. Values beyond them are clipped.
        notice: Called once with each message about repaired or omitted input.
    """

    def __init__(
        self,
        layout: str | None = None,
        value_range: Any = None,
        notice: Callable[[str], None] | None = None,
    ) -> None:
        self._notice = notice or (lambda message: warn(f"the video {message}"))
        self._reported_messages: set[str] = set()
        self.layout = None if layout is None else _parse_layout(layout)
        self.is_time_major = str(layout).upper().startswith("TN")
        self._range = None if value_range is None else _parse_range(value_range)

    def warn_once(self, message: str) -> None:
        if message not in self._reported_messages:
            self._reported_messages.add(message)
            self._notice(message)

    def to_rgb(self, frames: NDArray[Any]) -> NDArray[np.uint8]:
        """Convert frames, stacked on a first axis, to (T, H, W, 3)."""
        if frames.dtype.kind not in "biuf":
            raise FrameError(f"expected pixels of a real dtype, got {frames.dtype}")
        layout = self._infer_layout(frames.shape[1:])
        levels = self._to_levels(frames)
        if layout == "HWC" and levels.shape[3] == 3:
            return levels
        planes = levels[None] if layout == "HW" else np.moveaxis(levels, layout.index("C") + 1, 0)
        if len(planes) == 4:
            planes = self._apply_alpha(planes, frames.shape[1:])
        rgb = np.empty((*planes.shape[1:], 3), np.uint8)
        for channel in range(3):  # Faster than one transposed copy.
            rgb[..., channel] = planes[channel % len(planes)]
        return rgb

    def _infer_layout(self, shape: tuple[int, ...]) -> str:
        if 0 in shape:
            raise FrameError(f"expected a frame with pixels, got shape {shape}")
        layouts = ["HW"] if len(shape) == 2 else []
        if len(shape) == 3:
            layouts = [name for name in ("HWC", "CHW") if shape[name.index("C")] in CHANNEL_COUNTS]
        if self.layout in layouts or (self.layout is None and len(layouts) == 1):
            return self.layout or layouts[0]
        if self.layout:
            raise FrameError(
                f"a frame of shape {shape} doesn't fit layout={self.layout!r}, "
                "where any C is 1, 3 or 4"
            )
        if layouts:
            raise FrameError(
                f"a frame of shape {shape} could have its channels first or last; "
                "pass layout='CHW' or layout='HWC'"
            )
        raise FrameError(
            f"expected a frame of shape (H, W), (H, W, C) or (C, H, W) with C of 1, 3 or 4, got "
            f"{shape}. For (N, T, H, W) grey clips pass layout='HW'; for (C, T, H, W) swap C and T"
        )

    def _to_levels(self, frames: NDArray[Any]) -> NDArray[np.uint8]:
        if frames.dtype == np.uint8 and self._range is None:
            return frames
        if frames.dtype.kind == "b":
            return np.where(frames, np.uint8(255), np.uint8(0))
        is_float = frames.dtype.kind == "f"
        black, white = self._range or ((0, 1) if is_float else (0, 255))
        low, high = float(frames.min()), float(frames.max())
        if not math.isfinite(low + high):
            self.warn_once("has NaN or infinite pixels. NaN is shown as black.")
            frames = np.nan_to_num(frames, nan=black, posinf=white, neginf=black)
            low, high = float(frames.min()), float(frames.max())
        margin = OVERSHOOT + 1e-6  # Allows for float32 rounding.
        floor, ceiling = black - margin, white + margin
        if self._range is None and (low < floor or high > ceiling):
            offset = _find_first_frame((frames < floor) | (frames > ceiling))
            raise FrameError(
                f"expected {frames.dtype} pixels in [{black}, {white}], got "
                f"[{frames[offset].min():.4g}, {frames[offset].max():.4g}]; pass the values for "
                "black and white, as in value_range=(0, 255) or value_range=(-1, 1)",
                offset,
            )
        if low < black or high > white:
            frames = np.clip(frames, black, white, dtype=np.float64)
        precision = np.result_type(frames.dtype, np.float32)
        if black:
            frames = np.subtract(frames, black, dtype=precision)
        scaled = np.multiply(frames, 255 / (white - black), dtype=precision)
        scaled += 0.5
        levels: NDArray[np.uint8] = np.minimum(scaled, 255, out=scaled).astype(np.uint8)
        return levels

    def _apply_alpha(self, planes: NDArray[np.uint8], shape: tuple[int, ...]) -> NDArray[np.uint8]:
        colors, alpha = planes[:3], planes[3]
        if alpha.min() == 255:
            return colors
        if self.layout is None:
            raise FrameError(
                f"a frame of shape {shape} has 4 channels, and the last is not opaque. For RGBA, "
                "pass layout='HWC' or layout='CHW'; of a stack of 4 frames, pass one channel",
                _find_first_frame(alpha != 255),
            )
        blended: NDArray[np.uint8] = ((colors * alpha.astype(np.uint16) + 127) // 255).astype("u1")
        return blended


def _find_first_frame(mask: NDArray[np.bool_]) -> int:
    return int(mask.reshape(len(mask), -1).any(axis=1).argmax())


def _parse_layout(layout: object) -> str:
    match = re.fullmatch("(?:TN|N?T?)(HWC|CHW|HW)", str(layout).upper())
    if not match:
        raise InputError(
            f"expected 'HWC', 'CHW' or 'HW' as the layout, alone or after T, NT or TN, "
            f"got {describe_value(layout)}"
        )
    return match[1]


def _parse_range(value_range: Any) -> tuple[float, float]:
    with suppress(TypeError, ValueError):
        black, white = map(to_float, value_range)
        if -math.inf < black < white < math.inf:
            return black, white
    raise InputError(f"expected value_range=(low, high), got {describe_value(value_range)}")
