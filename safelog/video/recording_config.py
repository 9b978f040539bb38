"""The settings of a recording, which are checked before any episode is run."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np

from safelog.video.encode import to_frame_rate
from safelog.video.layout import Grid
from safelog.video.recording import Recording, apply_default_options


class RecordingConfig:
    """The number of episodes and the video options, checked at set-up.

    Attributes:
        options: The remaining options, for `log_video`.
    """

    def __init__(self, episodes: int, options: Mapping[str, Any]) -> None:
        self.options = dict(options)
        self._pixel_options = {
            n: self.options.pop(n) for n in ("layout", "value_range") if n in options
        }
        self._episode_count = len(Recording(episodes, **self._pixel_options))
        sample = Recording(episodes)
        for episode in range(episodes):
            sample.add_frame(episode, np.zeros((2, 2, 3), np.uint8))
        fps, grid_options = apply_default_options(sample, {"scale": 1, **self.options})
        to_frame_rate(fps)
        Grid(sample, **grid_options)

    def create_recording(self, fps: float | None = None, episode_count: int = 0) -> Recording:
        return Recording(episode_count or self._episode_count, fps, **self._pixel_options)
