"""Gymnasium: evaluation episodes as a video, and the episodes that a step has finished."""

from safelog.adapters.gymnasium.episodes import finished_episodes, play

__all__ = ["finished_episodes", "play"]
