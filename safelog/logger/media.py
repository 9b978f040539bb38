"""Checking and encoding data other than scalars into records."""

from __future__ import annotations

import contextlib
import io
import numbers
import tempfile
from pathlib import Path
from typing import Any, Callable, Tuple

import numpy as np

from safelog.config.text_masking import mask_logged_text
from safelog.errors import EmptyInputError, InputError
from safelog.records import Histogram, Image, Record, Text, Video
from safelog.system.signals import reraise_user_exception
from safelog.validation.scalars import describe_value, to_array

MAX_BINS = 100_000

KeyStepTime = Tuple[str, int, float]
WarnAboutKey = Callable[[str], None]
"""Takes a message on what was repaired or omitted, such as "has NaN pixels"."""
RecordBuilder = Callable[[KeyStepTime, WarnAboutKey], Record]


def create_text_record(text: object, header: KeyStepTime, warn_about_key: WarnAboutKey) -> Text:
    if not isinstance(text, str):
        raise InputError(f"expected a string, got {describe_value(text)}")
    return Text(*header, mask_logged_text(text).encode(errors="backslashreplace").decode())


def create_image_record(
    image: object, options: Any, header: KeyStepTime, warn_about_key: WarnAboutKey
) -> Image:
    from safelog.video.output import to_still_image

    return create_png_record(to_still_image(image, warn_about_key, **options), header)


def create_png_record(pixels: Any, header: KeyStepTime) -> Image:
    """Encode uint8 RGB or RGBA."""
    import PIL.Image

    png = io.BytesIO()
    PIL.Image.fromarray(pixels).save(png, "PNG", compress_level=3)
    return Image(*header, png.getvalue(), *pixels.shape[:2])


def create_video_record(
    episodes: object,
    options: dict[str, Any],
    file_formats: frozenset[str],
    cleanup: contextlib.ExitStack,
    header: KeyStepTime,
    warn_about_key: WarnAboutKey,
) -> Video:
    """Read the episodes once, and encode them in `file_formats`. `cleanup` removes the MP4."""
    from safelog.video.encode import encode
    from safelog.video.layout import Grid
    from safelog.video.recording import apply_default_options

    mp4 = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="safelog-")), "video.mp4")
    fps, options = apply_default_options(episodes, options)
    gif = encode(Grid(episodes, warn_about_key, **options), mp4, file_formats, fps)
    return Video(*header, mp4 if mp4.exists() else None, gif)


def create_histogram_record(
    values: object,
    bins: Any,
    max_bins: int | None,
    header: KeyStepTime,
    warn_about_key: WarnAboutKey,
) -> Histogram:
    """Return the histogram of the finite values."""
    array = to_array(values)
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected real numbers, got {describe_value(array)}")
    # Sorted, the non-finite values lie at the ends and each bucket is one search.
    ordered = np.sort(array, axis=None).astype(np.float64, copy=False)
    finite = ordered[ordered.searchsorted(-np.inf, "right") : ordered.searchsorted(np.inf)]
    if not finite.size:
        raise EmptyInputError("expected finite values, got none")
    if finite.size < ordered.size:
        warn_about_key("has NaN or infinite values, which its histogram leaves out")
    edges = _compute_edges(finite, bins)
    if max_bins is not None and len(edges) - 1 > max_bins:
        edges = np.append(edges[: -1 : (len(edges) - 1) // max_bins], edges[-1])
    counts = np.diff(finite.searchsorted(edges[:-1]), append=finite.size)
    first, last = np.flatnonzero(counts)[[0, -1]]
    with np.errstate(over="ignore", invalid="ignore"):
        statistics = [float(m) for m in (finite[0], finite[-1], finite.sum(), finite.dot(finite))]
    return Histogram(
        *header, edges[first : last + 2].tolist(), counts[first : last + 1].tolist(), *statistics
    )


def _compute_edges(ordered: Any, bins: Any) -> Any:
    """Return bucket edges that include every value, from `bins` as numpy understands it."""
    low, high = ordered[0], ordered[-1]
    if isinstance(bins, numbers.Integral):
        if not 0 < int(bins) <= MAX_BINS:
            raise InputError(f"expected 1 to {MAX_BINS:,} bins, got {bins}")
        margin = 0.5 if low == high else 0.0
        edges = 2 * np.linspace((low - margin) / 2, (high + margin) / 2, int(bins) + 1)
    else:
        try:
            edges = np.histogram_bin_edges(ordered, bins).astype(np.float64)
        except (ValueError, TypeError, MemoryError) as error:
            reraise_user_exception(error)
            raise InputError(f"can't make bins from {describe_value(bins)}: {error}") from error
    below = [low] if low < edges[0] else []
    above = [high] if high > edges[-1] else []
    return np.concatenate([below, edges, above])
