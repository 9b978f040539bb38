"""rlkit's logger, statistics and video dump."""

from safelog.adapters.rlkit.logger import install
from safelog.adapters.rlkit.stats import create_stats_ordered_dict
from safelog.adapters.rlkit.video import dump_video

__all__ = ["create_stats_ordered_dict", "dump_video", "install"]
