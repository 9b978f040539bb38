"""Telling a batch of frames from one image that shows all environments."""

from __future__ import annotations

from typing import Any, Sequence

from safelog.errors import InputError
from safelog.validation.scalars import describe_value
from safelog.video.pixels import CHANNEL_COUNTS


def split_frames(rendered: Any, environment_count: int) -> Sequence[Any]:
    """Return a frame for each environment, or one frame. Nothing is copied from a device."""
    if hasattr(rendered, "shape"):
        if _is_one_image(rendered, environment_count):
            return [rendered]
    elif not isinstance(rendered, (list, tuple)):
        return [rendered]
    if len(rendered) not in (1, environment_count):
        raise InputError(
            f"expected render() to return one image, or one for each of {environment_count} "
            f"environments, got {describe_value(rendered)}"
        )
    frames: Sequence[Any] = rendered
    return frames


def _is_one_image(array: Any, environment_count: int) -> bool:
    if array.ndim != 3:
        return bool(array.ndim < 3 and str(array.dtype) != "object")
    if array.shape[2] in CHANNEL_COUNTS or len(array) != environment_count:
        return True
    if environment_count == 3:
        raise InputError(
            f"render() returned the shape {tuple(array.shape)}, which is either one CHW image or "
            "a grey image for each of 3 environments; return (H, W, C) or (N, H, W, C)"
        )
    return False
