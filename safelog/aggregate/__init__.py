"""Reducing values and episodes, also across ranks."""

from safelog.aggregate.aggregator import Aggregator
from safelog.aggregate.episode_tracker import EpisodeTracker

__all__ = ["Aggregator", "EpisodeTracker"]
