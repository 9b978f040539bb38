"""Recording: the frames and returns of evaluation episodes, with default video options."""

from __future__ import annotations

import math
from typing import Any, Iterator

import numpy as np

from safelog.errors import EmptyInputError, InputError
from safelog.validation.scalars import to_count
from safelog.video.episodes import MAX_EPISODES, read_frame
from safelog.video.pixels import PixelRules
from safelog.video.spool import Clip, Spool

_GRID_SIDE = 1280
_MIN_TILE_SIDE = 192
_TINY_SIDE = 32
"""A smaller frame has about a pixel for each cell of a grid world."""
_TINY_FPS = 8
_DEFAULT_FPS = 30


class Recording:
    """Accepted wherever episodes are. It provides the default frame rate, captions and scale.

    Attributes:
        returns: The return of each episode.
        lengths: The steps of each episode. Its clip also has the frame of the reset.
    """

    def __init__(self, episodes: int, fps: float | None = None, **pixel_rules: Any) -> None:
        """`pixel_rules` are the options `layout` and `value_range`, for the added frames."""
        episodes = to_count("episodes", episodes, 1)
        if episodes > MAX_EPISODES:
            raise InputError(f"a grid has at most {MAX_EPISODES:,} episodes")
        self.returns = [0.0] * episodes
        self.lengths = [0] * episodes
        spool = Spool()
        self._clips = [Clip(spool) for _ in range(episodes)]
        self._fps = fps
        self._rules = PixelRules(**pixel_rules)
        self._rgb_rules = PixelRules(**{"layout": "HWC", **pixel_rules})
        self._has_failed = False
        self._max_side = _GRID_SIDE // math.ceil(math.sqrt(episodes))

    def add_shared_frame(self, frame: Any) -> None:
        """Store a frame that shows all environments. The recording then has one clip."""
        del self._clips[1:]
        self._max_side = _GRID_SIDE
        self.add_frame(0, frame)

    def add_frame(self, episode: int, frame: Any) -> None:
        """Store a copy of the frame, downscaled if the grid would be too large to play."""
        from PIL import Image

        is_rgb = getattr(frame, "shape", ())[2:] == (3,)  # Even a tiny world of 4 by 4 cells.
        pixels = read_frame(frame, self._rgb_rules if is_rgb else self._rules)[0]
        factor = math.ceil(max(pixels.shape[:2]) / self._max_side)
        if factor > 1:
            pixels = np.asarray(Image.fromarray(np.ascontiguousarray(pixels)).reduce(factor))
        clip = self._clips[episode]
        if clip.shape not in ((), pixels.shape):
            raise InputError(f"episode {episode}: frame size changed: {clip.shape}, {pixels.shape}")
        clip.append(pixels)

    def drop_frames(self) -> None:
        """Discard all frames after a render error, since the clips would be truncated."""
        self._clips = [Clip(Spool()) for _ in self._clips]
        self._has_failed = True

    def __len__(self) -> int:
        return len(self.returns)

    def __iter__(self) -> Iterator[Clip]:
        return iter(self._clips)

    def choose_options(self) -> dict[str, Any]:
        if self._has_failed:
            raise EmptyInputError("these episodes have no frames, since rendering failed")
        side = max(max(clip.shape[:2], default=1) for clip in self._clips)
        fps = self._fps or _DEFAULT_FPS
        has_clip_per_episode = len(self._clips) == len(self.returns)
        return {
            "fps": min(fps, _TINY_FPS) if side < _TINY_SIDE else fps,
            "scale": max(1, _MIN_TILE_SIDE // side),
            "captions": list(map(_format_return, self.returns)) if has_clip_per_episode else None,
            "border": 2,
            "border_color": 90,
            "layout": "NTHWC",
        }


def apply_default_options(
    episodes: object, options: dict[str, Any]
) -> tuple[float, dict[str, Any]]:
    """Return the frame rate and the grid's options, with a Recording's own as defaults."""
    defaults = episodes.choose_options() if isinstance(episodes, Recording) else {}
    merged = {**defaults, **options}
    fps = merged.pop("fps", None)
    return defaults.get("fps", _DEFAULT_FPS) if fps is None else fps, merged


def _format_return(number: float) -> str:
    return f"{number:,.0f}" if 100 <= abs(number) < 1e7 else f"{number:.3g}"
