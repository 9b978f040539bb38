"""Records of images and videos that follow torch's conventions, and of video files."""

from __future__ import annotations

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import EmptyInputError, InputError
from safelog.logger import media
from safelog.records import Record
from safelog.validation.scalars import to_array
from safelog.video.output import to_still_image
from safelog.video.pixels import CHANNEL_COUNTS, OVERSHOOT

_MAX_COLUMNS = 8


def create_image_grid_record(
    images: Any,
    dataformats: str,
    value_range: Any,
    header: media.KeyStepTime,
    warn: media.WarnAboutKey,
) -> Record:
    """Take an array whose axes `dataformats` names, or a list of images. Alpha is kept."""
    batch = _to_images(images, dataformats.upper())
    if not batch:
        raise EmptyInputError("expected images, got none")
    channel_count = max(image.shape[2] for image in batch)
    if channel_count > 4:
        raise InputError(
            f"with dataformats={dataformats!r} it has {channel_count} channels (maximum 4); "
            "if the channel axis is last, pass dataformats='HWC' or 'NHWC'"
        )
    pixels = np.concatenate([image.ravel() for image in batch])
    pixel_range = value_range or _infer_range(pixels, warn)
    options = {"value_range": pixel_range, "columns": min(len(batch), _MAX_COLUMNS)}

    def render_grid(channels: slice) -> NDArray[np.uint8]:
        tiles = [image[..., channels] for image in batch]
        return to_still_image(tiles, warn, layout="HWC", **options)

    if all(image.shape[2] in (2, 4) for image in batch):
        grid = np.dstack([render_grid(np.s_[:-1]), render_grid(np.s_[-1:])[..., 0]])
    else:
        grid = render_grid(np.s_[:])
    return media.create_png_record(grid, header)


def create_clips_record(
    clips: Any,
    dataformats: str,
    options: dict[str, Any],
    file_formats: frozenset[str],
    cleanup: contextlib.ExitStack,
    header: media.KeyStepTime,
    warn: media.WarnAboutKey,
) -> Record:
    """Take a batch whose axes `dataformats` names, or anything that `log_video` takes."""
    if hasattr(clips, "__array__"):
        clips = to_array(clips)
        if "value_range" not in options:
            options = {**options, "value_range": _infer_range(clips, warn)}
        if clips.ndim == len(dataformats) and "layout" not in options:
            batch = _reorder_axes(clips, dataformats.upper(), "NTCHW")
            if batch.shape[2] in CHANNEL_COUNTS:
                clips = batch
                options = {**options, "layout": "NTCHW"}
    return media.create_video_record(clips, options, file_formats, cleanup, header, warn)


def create_video_file_record(
    file: Path,
    file_formats: frozenset[str],
    cleanup: contextlib.ExitStack,
    header: media.KeyStepTime,
    warn: media.WarnAboutKey,
) -> Record:
    """Take a video that is already encoded. An MP4 is kept as it is."""
    from safelog.video.decode import open_video

    is_mp4 = file.suffix.lower() == ".mp4"
    if is_mp4:
        file_formats -= {"mp4"}
    with open_video(file) as (frames, fps):
        options = {"fps": fps, "layout": "HWC"}
        video = media.create_video_record(frames, options, file_formats, cleanup, header, warn)
    return dataclasses.replace(video, mp4=file) if is_mp4 else video


def _to_images(images: Any, axes: str) -> list[NDArray[Any]]:
    """Return each image as (H, W, C). Those of a list may differ in size."""
    if isinstance(images, (list, tuple)):
        items = list(map(to_array, images))
        if all(item.ndim == len(axes.replace("N", "")) for item in items):
            return [_reorder_axes(item, axes.replace("N", ""), "HWC") for item in items]
    return list(_reorder_axes(to_array(images), axes, "NHWC"))


def _reorder_axes(pixels: NDArray[Any], axes: str, target: str) -> NDArray[Any]:
    """Transpose from the `axes` order to the `target` order. Any but H and W may be missing."""
    if not (pixels.ndim == len(axes) == len(set(axes)) and set("HW") <= set(axes) <= set(target)):
        raise InputError(f"shape {pixels.shape} doesn't match dataformats={axes!r}")
    missing = "".join(axis for axis in target if axis not in axes)
    expanded = pixels.reshape(pixels.shape + (1,) * len(missing))
    return expanded.transpose([(axes + missing).index(axis) for axis in target])


def _infer_range(pixels: NDArray[Any], warn: media.WarnAboutKey) -> tuple[float, float] | None:
    """Return the `value_range` that covers `pixels`. torch would clip them to [0, 1]."""
    if pixels.dtype.kind not in "iuf" or pixels.dtype == np.uint8 or not pixels.size:
        return None
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite([low, high]).all():
        return _infer_range(pixels[np.isfinite(pixels)], warn)
    if low >= -OVERSHOOT and high <= 1 + OVERSHOOT:
        return 0, 1
    if low >= 0 and high <= 255 and pixels.dtype.kind != "f":
        return None
    warn("has values beyond [0, 1] (or [0, 255] for integers), so it is rescaled to its own range")
    return min(low, 0), max(high, 1)
