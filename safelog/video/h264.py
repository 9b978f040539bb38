"""Browser-compatible H.264, with color metadata."""

from __future__ import annotations

import contextlib
import itertools
from fractions import Fraction
from pathlib import Path
from typing import Any, Callable, Iterator

import av
import numpy as np

from safelog.array_type import NDArray
from safelog.video.yuv import YuvConverter

_ENCODER_OPTIONS = {
    # Tuned on rendered scenes, for the size and quality of x264's default preset in half the time.
    "preset": "veryfast",
    "crf": "23.2",
    "x264-params": "ref=3:rc-lookahead=20:weightp=0:chroma-qp-offset=-2:deblock=-1,-1",
    # Untagged, a player guesses the matrix from the size, and can be 39 levels off.
    "colorspace": "bt709",
    "color_primaries": "bt709",
    "color_trc": "iec61966-2-1",
    "color_range": "tv",
}


@contextlib.contextmanager
def open_h264(
    path: Path, container: str, height: int, width: int, rate: Fraction
) -> Iterator[Callable[[NDArray[np.uint8]], None]]:
    """Yield a function that encodes the next RGB frame."""
    # Browsers need the index before the frames.
    options = {"movflags": "faststart"} if container in ("mp4", "mov") else {}
    # An absolute path, so that FFmpeg never parses a directory named `http:` as a protocol.
    with av.open(str(path.absolute()), "w", format=container, options=options) as output:
        stream: Any = output.add_stream("libx264", rate=rate, options=dict(_ENCODER_OPTIONS))
        codec = stream.codec_context
        codec.height = height + height % 2
        codec.width = width + width % 2
        codec.pix_fmt = "yuv420p"
        codec.thread_type = "FRAME"
        converter = YuvConverter(height, width)
        frame_indices = itertools.count()

        def encode_frame(pixels: NDArray[np.uint8]) -> None:
            frame = converter.convert_frame(pixels)
            frame.pts = next(frame_indices)
            frame.time_base = 1 / rate
            output.mux(stream.encode(frame))

        yield encode_frame
        output.mux(stream.encode())
