"""Encoding a grid to every requested format in one pass."""

from __future__ import annotations

import contextlib
from fractions import Fraction
from pathlib import Path
from typing import Callable, Iterator

import av
import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError, WriteError
from safelog.system.signals import reraise_user_exception
from safelog.system.terminal import track_progress
from safelog.validation.scalars import describe_value, to_float
from safelog.video.gif import Preview, write_gif
from safelog.video.h264 import open_h264
from safelog.video.layout import Grid

MIN_FPS = 0.01
MAX_FPS = 1000


def encode(grid: Grid, mp4: Path, forms: frozenset[str], fps: float) -> bytes | None:
    """Write the grid to `mp4` and return a GIF, each if `forms` requests it."""
    rate = to_frame_rate(fps)
    gif = Preview(grid.height, grid.width, grid.length, rate) if "gif" in forms else None
    may_downsample = gif and (gif.is_downsampled or grid.length is None)
    with _convert_encoder_errors(), contextlib.ExitStack() as stack:
        consumers: list[Callable[[NDArray[np.uint8]], None]] = [gif.add] if gif else []
        if "mp4" in forms or (may_downsample and "mp4 if downsampled" in forms):
            encoder = open_h264(mp4, "mp4", grid.height, grid.width, rate)
            consumers.append(stack.enter_context(encoder))
        for frame in _iterate_frames(grid):
            for consume in consumers:
                consume(frame)
        return gif.finish() if gif else None


def encode_file(grid: Grid, path: Path, container: str, fps: float) -> None:
    rate = to_frame_rate(fps)
    with _convert_encoder_errors():
        if container == "gif":
            write_gif(path, _iterate_frames(grid), rate)
            return
        with open_h264(path, container, grid.height, grid.width, rate) as encode_frame:
            for frame in _iterate_frames(grid):
                encode_frame(frame)


def _iterate_frames(grid: Grid) -> Iterator[NDArray[np.uint8]]:
    return track_progress(grid, "Encoding video", grid.length)


def to_frame_rate(fps: object) -> Fraction:
    with contextlib.suppress(InputError):
        rate = to_float(fps)
        if MIN_FPS <= rate <= MAX_FPS:
            return Fraction(rate).limit_denominator(1001)
    raise InputError(f"expected fps from {MIN_FPS} to {MAX_FPS}, got {describe_value(fps)}")


@contextlib.contextmanager
def _convert_encoder_errors() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        reraise_user_exception(error)
        raise WriteError(f"the video encoder failed: {error}") from error
