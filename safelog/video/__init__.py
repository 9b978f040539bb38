"""Episodes of unequal length as one grid: an array, an MP4 or a GIF."""

from safelog.video.episode_recorder import EpisodeRecorder
from safelog.video.epoch import EpochVideo
from safelog.video.options import GridOptions, VideoOptions
from safelog.video.output import grid, write
from safelog.video.pixels import PixelRules as PixelRules
from safelog.video.recording import Recording

__all__ = [
    "EpisodeRecorder",
    "EpochVideo",
    "GridOptions",
    "Recording",
    "VideoOptions",
    "grid",
    "write",
]
