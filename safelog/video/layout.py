"""Laying episodes out as tiles of one image."""

from __future__ import annotations

import itertools
import math
from typing import Any, Callable, Iterator, Sized

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError
from safelog.validation.scalars import describe_value, to_count
from safelog.video.captions import draw_caption, get_caption_height, read_captions
from safelog.video.episodes import Episode, read_episodes
from safelog.video.pixels import PixelRules

# The limits of H.264's highest level, beyond which players may not open the file.
MAX_SIDE = 8192
MAX_PIXELS = 35_000_000


class Grid:
    """The frames of a grid, made one at a time on one reused canvas. It can be read once.

    Its keyword arguments are those of GridOptions.

    Args:
        episodes: One clip, a batch, a list of episodes, or generators of frames.
        notice: Called with each message about repaired or omitted input, instead of `warn`.
        joins_steps: Whether episodes that all have one frame may be the steps of one clip.
    """

    def __init__(
        self,
        episodes: object,
        notice: Callable[[str], None] | None = None,
        joins_steps: bool = True,
        /,
        *,
        rows: int | None = None,
        columns: int | None = None,
        order: str = "row",
        border: int = 0,
        border_color: Any = 255,
        captions: Any = None,
        scale: int = 1,
        min_length: int = 1,
        layout: str | None = None,
        value_range: tuple[float, float] | None = None,
        **unknown: object,
    ) -> None:
        if unknown:
            option_names = ", ".join(Grid.__init__.__kwdefaults__ or ())
            raise InputError(
                f"there is no option {next(iter(unknown))!r} here; there are {option_names}, "
                "and for a video fps"
            )
        if order not in ("row", "column"):
            raise InputError(f"expected order='row' or 'column', got {describe_value(order)}")
        rows = None if rows is None else to_count("rows", rows, 1)
        columns = None if columns is None else to_count("columns", columns, 1)
        border = to_count("border", border, 0)
        color = _parse_color(border_color)
        self._scale = to_count("scale", scale, 1)
        self._min_length = to_count("min_length", min_length, 1)
        has_captions = isinstance(captions, Sized) and not isinstance(captions, str)
        if str(layout).upper().startswith("NT") or (has_captions and len(captions) > 1):
            joins_steps = False  # The options imply separate episodes.
        all_episodes = read_episodes(episodes, PixelRules(layout, value_range, notice), joins_steps)
        texts = [] if captions is None else read_captions(captions, len(all_episodes))
        texts = list(itertools.compress(texts, all_episodes))
        self._episodes = [episode for episode in all_episodes if episode]

        rows, columns = _compute_grid_shape(len(self._episodes), rows, columns)
        inner_width = self._scale * max(episode.width for episode in self._episodes)
        inner_height = self._scale * max(episode.height for episode in self._episodes)
        caption_height = get_caption_height(inner_width) if texts else 0
        cell_height = caption_height + inner_height + 2 * border
        cell_width = inner_width + 2 * border
        self.height = rows * cell_height
        self.width = columns * cell_width
        _check_size(self.height, self.width)

        self._canvas = np.zeros((self.height, self.width, 3), np.uint8)
        self._tiles = []
        for index, episode in enumerate(self._episodes):
            row, column = divmod(index, columns) if order == "row" else divmod(index, rows)[::-1]
            cell = self._canvas[row * cell_height :, column * cell_width :]
            interior = _draw_border(cell[:cell_height, :cell_width], border, color)
            if texts:
                interior[:caption_height] = draw_caption(texts[index], inner_width)
            self._tiles.append(self._get_centered_view(interior[caption_height:], episode))

    @property
    def length(self) -> int | None:
        """The number of frames, or None if it depends on an unread generator."""
        lengths = [episode.length for episode in self._episodes if episode.length]
        return max(self._min_length, *lengths) if len(lengths) == len(self._episodes) else None

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        active = [(tile, episode.frames) for tile, episode in zip(self._tiles, self._episodes)]
        scale = self._scale
        for frame_index in itertools.count():
            still_active = []
            for tile, frames in active:
                frame = next(frames, None)
                if frame is None:
                    tile >>= 1  # The last frame stays, dimmed.
                else:
                    tile[...] = frame if scale == 1 else frame.repeat(scale, 1).repeat(scale, 0)
                    still_active.append((tile, frames))
            active = still_active
            if not active and frame_index >= self._min_length:
                return
            yield self._canvas

    def _get_centered_view(self, area: NDArray[np.uint8], episode: Episode) -> NDArray[np.uint8]:
        height = episode.height * self._scale
        width = episode.width * self._scale
        top = (area.shape[0] - height) // 2
        left = (area.shape[1] - width) // 2
        return area[top : top + height, left : left + width]


def _compute_grid_shape(count: int, rows: int | None, columns: int | None) -> tuple[int, int]:
    columns = columns or math.ceil(count / rows if rows else math.sqrt(count))
    rows = rows or math.ceil(count / columns)
    if rows * columns < count:
        raise InputError(
            f"rows={rows} * columns={columns} is less than the episode count {count}; "
            "omit `rows` or `columns`"
        )
    return rows, columns


def _check_size(height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        raise InputError(
            f"the grid would be {width} by {height} pixels, and the limit is {MAX_SIDE} per side "
            f"and {MAX_PIXELS:,} in total; pass fewer episodes or smaller frames"
        )


def _draw_border(cell: NDArray[np.uint8], border: int, color: list[int]) -> NDArray[np.uint8]:
    """Return the interior of the cell."""
    if border:
        cell[:border] = cell[-border:] = cell[:, :border] = cell[:, -border:] = color
    return cell[border : len(cell) - border, border : cell.shape[1] - border]


def _parse_color(color: Any) -> list[int]:
    levels = np.asarray(color)
    is_valid = levels.shape in ((), (3,)) and levels.dtype.kind in "iu"
    if not (is_valid and 0 <= levels.min() <= levels.max() <= 255):
        raise InputError(f"expected border_color as 1 or 3 integers in [0, 255], got {color!r}")
    return [int(level) for level in np.broadcast_to(levels, 3)]
