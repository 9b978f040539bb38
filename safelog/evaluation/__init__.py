"""Running evaluation episodes for a video, without changing the training around them."""

from safelog.evaluation.episode_statistics import find_episodes
from safelog.evaluation.rendering import (
    force_rgb_array_mode,
    list_layers,
    prepare_rendering,
    render_innermost,
)
from safelog.evaluation.rollout import MAX_STEPS, can_render, record_episodes
from safelog.evaluation.state_isolation import StateSnapshot, preserve_training_state
from safelog.video.batch_frames import split_frames
from safelog.video.recording_config import RecordingConfig

__all__ = [
    "MAX_STEPS",
    "RecordingConfig",
    "StateSnapshot",
    "can_render",
    "find_episodes",
    "force_rgb_array_mode",
    "list_layers",
    "prepare_rendering",
    "preserve_training_state",
    "record_episodes",
    "render_innermost",
    "split_frames",
]
