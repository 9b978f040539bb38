"""Splitting the input into episodes and frames, and validating each frame."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any, Iterable, Iterator, Mapping, Sized

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import EmptyInputError, InputError
from safelog.system.signals import iterate_user_items
from safelog.validation.scalars import describe_value, is_instance, to_array
from safelog.video.pixels import CHANNEL_COUNTS, PixelRules
from safelog.video.spool import Spool

MAX_EPISODES = 4096
_CHUNK_ELEMENTS = 1 << 17
"""Small frames are converted many at a time, in chunks that stay in the processor's cache."""


@dataclass
class Episode:
    height: int
    width: int
    length: int | None
    """None for a generator that has not been read yet."""
    frames: Iterator[NDArray[np.uint8]]
    """RGB frames, each valid until the next is requested."""


def read_episodes(source: Any, rules: PixelRules, joins_steps: bool) -> list[Episode | None]:
    """Return the episodes of a clip, a batch, or a list or generator. None is an empty one.

    With `joins_steps`, episodes that all have one frame are treated as the steps of one clip.
    Some environments, such as MPE's, render each step as a list of one frame.
    """
    source = _convert_array_like(source)
    if rules.is_time_major:
        source = _transpose_steps(source)
    elif _is_numeric_array(source):
        source = _split_array(source, rules)
    elif not _is_sequence(source):
        raise InputError(f"expected frames or episodes, got {describe_value(source)}")
    else:
        first, items = _peek_first(iterate_user_items(source))
        source = source if isinstance(source, Sized) else items
        if first is not _MISSING and _is_frame(_convert_array_like(first), rules):
            source = [source]
    return _read_each_episode(source, rules, joins_steps and not rules.is_time_major)


def split_images(source: Any, rules: PixelRules) -> list[list[Any]]:
    """Return one image, or a batch of them, as episodes of one frame."""
    source = _convert_array_like(source)
    if _is_numeric_array(source):
        is_batch = source.ndim > len(rules.layout or "HWC")
    else:
        is_batch = _is_sequence(source)
    return [[image] for image in iterate_user_items(source)] if is_batch else [[source]]


_MISSING = object()


def _peek_first(items: Iterator[Any]) -> tuple[Any, Iterator[Any]]:
    first = next(items, _MISSING)
    return first, items if first is _MISSING else itertools.chain([first], items)


def _is_numeric_array(item: object) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind != "O"


def _is_pil_image(item: object) -> bool:
    return is_instance(item, "PIL.Image", "Image")


def _is_sequence(item: object) -> bool:
    return isinstance(item, Iterable) and not isinstance(item, (str, bytes, Mapping))


def _convert_array_like(item: Any) -> Any:
    return to_array(item) if hasattr(item, "__array__") and not _is_pil_image(item) else item


def _is_frame(item: Any, rules: PixelRules) -> bool:
    if not _is_numeric_array(item):
        return not _is_sequence(item)
    if item.shape == (0,):
        return False  # An empty episode, as np.array([]) gives.
    if rules.layout:
        return bool(item.ndim <= len(rules.layout))
    has_channels = item.ndim == 3 and not {item.shape[0], item.shape[2]}.isdisjoint(CHANNEL_COUNTS)
    return item.ndim < 3 or has_channels


def _split_array(array: NDArray[Any], rules: PixelRules) -> Any:
    if array.shape[:1] == (0,):
        return []
    if _is_frame(array, rules):
        raise InputError(
            f"an array of shape {array.shape} looks like one frame; pass a list of frames, or "
            "layout='HW' if it is a grayscale clip"
        )
    clip_axes = len(rules.layout or "HWC") + 1
    if array.ndim > clip_axes + 1:
        raise InputError(f"expected at most {clip_axes + 1} axes, got shape {array.shape}")
    return array if array.ndim > clip_axes else [array]


def _transpose_steps(steps: Any) -> Any:
    """Convert steps, each with one frame from every environment, to episodes."""
    if isinstance(steps, np.ndarray) and steps.ndim > 3:
        return steps.swapaxes(0, 1)
    is_sized = isinstance(steps, (list, tuple)) and all(hasattr(step, "__len__") for step in steps)
    if not is_sized or len(set(map(len, steps))) > 1:
        raise InputError("a TN layout takes an array, or a list of steps with equally many frames")
    return list(zip(*steps))


def _read_each_episode(sources: Any, rules: PixelRules, joins_steps: bool) -> list[Episode | None]:
    """Generators are read sequentially, never interleaved: they may share one environment."""
    count = len(sources) if isinstance(sources, Sized) else None
    spool = Spool()
    episodes: list[Episode | None] = []
    shapes = set()
    for index, source in enumerate(sources):
        episode = _read_episode(source, index, rules)
        if episode:
            if count is None or (episode.length is None and index + 1 < count):
                episode.length, episode.frames = spool.buffer_frames(episode.frames)
            shapes.add((episode.length, episode.height, episode.width))
            joins_steps = joins_steps and episode.length == 1 and len(shapes) == 1
        episodes.append(episode)
        if max(index + 1, count or 0) > MAX_EPISODES and not (joins_steps and shapes):
            raise InputError(f"a grid has at most {MAX_EPISODES:,} episodes")
    nonempty = [episode for episode in episodes if episode]
    if not nonempty:
        raise EmptyInputError("expected frames or episodes, got none")
    if len(nonempty) < len(episodes):
        rules.warn_once("has episodes with no frames, which are omitted")
    if joins_steps:
        frames = itertools.chain.from_iterable(step.frames for step in nonempty)
        return [Episode(nonempty[0].height, nonempty[0].width, len(nonempty), frames)]
    return episodes


def _read_episode(source: Any, index: int, rules: PixelRules) -> Episode | None:
    try:
        source = _convert_array_like(source)
    except InputError as error:
        raise InputError(f"episode {index}: {error}") from error
    if not _is_sequence(source) or getattr(source, "ndim", 1) == 0:
        raise InputError(f"episode {index}: expected frames, got {describe_value(source)}")
    first, frames = _peek_first(_iterate_frames(source, index, rules))
    if first is _MISSING:
        return None
    length = len(source) if isinstance(source, Sized) else None
    return Episode(first.shape[0], first.shape[1], length, frames)


def _iterate_frames(source: Any, index: int, rules: PixelRules) -> Iterator[NDArray[np.uint8]]:
    is_chunked = _is_numeric_array(source)
    if is_chunked:
        stride = max(1, _CHUNK_ELEMENTS * len(source) // max(1, source.size))
        chunks: Iterator[Any] = (source[i : i + stride] for i in range(0, len(source), stride))
    else:
        chunks = iterate_user_items(source)
    frame_count = 0
    size = None
    for chunk in chunks:
        try:
            frames = rules.to_rgb(chunk) if is_chunked else read_frame(chunk, rules)
            size = size or frames.shape[1:3]
            if frames.shape[1:3] != size:
                raise InputError(
                    f"expected height and width {size}, as in frame 0, got {frames.shape[1:3]}"
                )
        except InputError as error:
            frame_index = frame_count + getattr(error, "offset", 0)  # Set on a FrameError.
            raise InputError(f"episode {index}, frame {frame_index}: {error}") from None
        frame_count += len(frames)
        yield from frames


def read_frame(frame: Any, rules: PixelRules) -> NDArray[np.uint8]:
    """Return one frame as (1, H, W, 3)."""
    if frame is None:
        raise InputError(
            "expected a frame, got None; check that the environment has render_mode='rgb_array'"
        )
    if _is_pil_image(frame):
        if frame.mode[0] in "IF":  # Deeper than 8 bits, so the range rule applies.
            return rules.to_rgb(np.asarray(frame)[None])
        mode = "RGB" if frame.mode == "RGB" and "transparency" not in frame.info else "RGBA"
        return PixelRules("HWC").to_rgb(np.asarray(frame.convert(mode))[None])
    array = to_array(frame)
    if not array.ndim:
        raise InputError(f"expected a frame, got {describe_value(frame)}")
    is_wrapped = array.ndim == 4 and len(array) == 1  # A step with a single frame.
    return rules.to_rgb(array if is_wrapped else array[None])
