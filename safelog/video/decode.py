"""Decoding a video file."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any, Iterator

import av
import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError
from safelog.system.signals import is_from_signal_handler

_FORMATS = "mov,mp4,matroska,webm,avi,gif"
"""No playlists, which could make FFmpeg open other files or addresses."""


@contextlib.contextmanager
def open_video(path: Path) -> Iterator[tuple[Iterator[NDArray[np.uint8]], float]]:
    """Yield a file's RGB frames, and its frame rate."""
    try:
        with av.open(str(path.absolute()), options={"format_whitelist": _FORMATS}) as container:
            if not container.streams.video:
                raise InputError(f"{path} has no video stream")
            stream = container.streams.video[0]
            # PyAV 12 applies the frame's color matrix only if `dst_colorspace` differs from it.
            frames: Iterator[Any] = (
                frame.to_ndarray(format="rgb24", dst_colorspace="ITU601")
                for frame in container.decode(stream)
            )
            yield frames, float(stream.average_rate or stream.guessed_rate or 30)
    except av.FFmpegError as error:
        if is_from_signal_handler(error):
            raise
        raise InputError(f"{path} can't be read as a video: {error}") from error
