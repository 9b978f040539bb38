"""The options of a grid and of a video, for `help()`, editors and type checkers."""

from __future__ import annotations

from typing import Any, Literal, Sequence, TypedDict


class GridOptions(TypedDict, total=False):
    """How episodes are laid out. Every function that makes a grid takes these as keywords.

    Attributes:
        rows: The number of rows. With neither this nor `columns`, the grid is near-square.
        columns: The number of columns.
        order: "row" (the default) fills the grid row by row, and "column" column by column.
        border: The pixels around each tile. By default there are none.
        border_color: A grey level or an (R, G, B), from 0 to 255. By default it is white.
        captions: A string or a number for each episode, shown above its tile.
        scale: The integer factor by which each pixel is enlarged.
        min_length: The minimum frame count of the grid, even if every episode ends sooner.
        layout: The order of a frame's axes, if its shape is ambiguous: "HWC", "CHW" or "HW",
            alone or after "T", "NT" or "TN".
        value_range: The values for black and white, if not 0 and 1 (floats) or 0 and 255.
    """

    rows: int | None
    columns: int | None
    order: Literal["row", "column"]
    border: int
    border_color: int | Sequence[int]
    captions: Any
    scale: int
    min_length: int
    layout: str | None
    value_range: tuple[float, float] | None


class VideoOptions(GridOptions, total=False):
    """The options of a grid, and the frame rate.

    Attributes:
        fps: Frames per second. By default it is the environment's for `play`, and else 30.
    """

    fps: float | None
