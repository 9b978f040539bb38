"""A grid as an array, an image or a file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError
from safelog.system.files import StrPath, write_atomically
from safelog.validation.scalars import describe_value
from safelog.video.episodes import split_images
from safelog.video.layout import Grid
from safelog.video.pixels import PixelRules
from safelog.video.recording import apply_default_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from safelog.video import GridOptions


MAX_ARRAY_BYTES = 8 << 30
_CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi", ".gif": "gif"}


def grid(episodes: object, **options: Unpack[GridOptions]) -> NDArray[np.uint8]:
    """Lay episodes out side by side. A finished episode repeats its last frame, dimmed.

    Args:
        episodes: One clip, a batch of clips, or a list or generator of episodes. An episode is an
            array, or a list or generator of frames. They may differ in length and size.
        rows, columns: The grid's shape. By default it is near-square.
        order: "row" or "column": the direction in which the grid is filled.
        border, border_color: The pixels around each tile, and their grey level or (R, G, B).
        captions: A string or a number for each episode.
        scale: The integer factor by which each pixel is enlarged.
        min_length: The minimum frame count of the grid.
        layout: "HWC", "CHW" or "HW", if the shape of a frame is ambiguous.
        value_range: The values for black and white, if not 0 and 1 (floats) or 0 and 255.

    Returns:
        A uint8 array of shape (T, H, W, 3).

    Example:
        >>> frames = grid(episodes, columns=3, border=2)
    """
    if "fps" in options:
        raise InputError("there is no option 'fps' here, since an array has no frame rate")
    frames = Grid(episodes, **apply_default_options(episodes, {**options})[1])
    shape = (frames.height, frames.width, 3)
    max_frames = MAX_ARRAY_BYTES // (frames.height * frames.width * 3)
    length_error = InputError(
        f"the grid has more than {max_frames:,} frames of {shape}, and the limit for an array is "
        f"{MAX_ARRAY_BYTES >> 30} GiB; safelog.video.write streams any length"
    )
    if (frames.length or 0) > max_frames:
        raise length_error
    result = np.empty((frames.length or 1, *shape), np.uint8)
    frame_count = 0
    for frame_count, frame in enumerate(frames, 1):
        if frame_count > max_frames:
            raise length_error
        if frame_count > len(result):
            result.resize((min(2 * len(result), max_frames), *shape), refcheck=False)
        result[frame_count - 1] = frame
    result.resize((frame_count, *shape), refcheck=False)
    return result


def to_still_image(
    images: object, notice: Callable[[str], None], /, **options: Any
) -> NDArray[np.uint8]:
    """Return one image, or a batch of them side by side, as uint8 (H, W, 3)."""
    episodes = split_images(images, PixelRules(options.get("layout")))
    return next(iter(Grid(episodes, notice, False, **options)))


def write(
    file: StrPath, episodes: object, *, fps: float | None = None, **options: Unpack[GridOptions]
) -> Path:
    """Write episodes as one grid to a video file, atomically.

    Args:
        file: Its suffix selects the format: .gif, or H.264 in .mp4, .mov, .mkv or .avi.
        episodes: One clip, a batch of clips, or a list or generator of episodes. An episode is an
            array, or a list or generator of frames. They may differ in length and size.
        fps: Frames per second. By default it is the environment's for `play`, and else 30.
        rows, columns: The grid's shape. By default it is near-square.
        order: "row" or "column": the direction in which the grid is filled.
        border, border_color: The pixels around each tile, and their grey level or (R, G, B).
        captions: A string or a number for each episode.
        scale: The integer factor by which each pixel is enlarged.
        min_length: The minimum frame count of the grid.
        layout: "HWC", "CHW" or "HW", if the shape of a frame is ambiguous.
        value_range: The values for black and white, if not 0 and 1 (floats) or 0 and 255.

    Returns:
        The file's path.

    Example:
        >>> write("eval.mp4", episodes, fps=20, captions=returns)
    """
    from safelog.video.encode import encode_file

    if not isinstance(file, (str, os.PathLike)):
        raise InputError(f"expected the file first, then the episodes, got {describe_value(file)}")
    path = Path(file)
    container = _CONTAINERS.get(path.suffix.lower())
    if container is None:
        raise InputError(f"expected a file ending in {', '.join(_CONTAINERS)}, got {path.name!r}")
    rate, grid_options = apply_default_options(episodes, {**options, "fps": fps})
    frames = Grid(episodes, **grid_options)
    with write_atomically(path) as temporary_path:
        encode_file(frames, temporary_path, container, rate)
    return path
