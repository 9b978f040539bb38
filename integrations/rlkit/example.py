"""rlkit's statistics and video dump on a toy task. Neither needs rlkit itself."""

from __future__ import annotations

from typing import Any

import numpy as np

from safelog.adapters.rlkit import create_stats_ordered_dict, dump_video

SIZE = 48
rng = np.random.default_rng(0)
lengths = []


def draw_dot(position: Any) -> Any:
    """Return a dot as a flat image, in the order that rlkit stores them."""
    distance = np.linalg.norm(np.mgrid[:SIZE, :SIZE].T - position, axis=-1)
    return np.where(distance < 4, np.reshape([1, 0.6, 0.1], (3, 1, 1)), 0.15).ravel()


def collect_rollout(env: Any, policy: Any, max_path_length: int, render: bool) -> dict[str, Any]:
    start, goal = rng.uniform(4, SIZE - 4, size=(2, 2))
    lengths.append(rng.integers(5, max_path_length + 2))
    return {
        "full_observations": [
            {"image_desired_goal": draw_dot(goal), "image_observation": draw_dot(position)}
            for position in np.linspace(start, goal, lengths[-1])
        ]
    }


dump_video(None, None, "runs/rlkit/video.mp4", collect_rollout, 2, 3, 1, horizon=30, imsize=SIZE)
print(create_stats_ordered_dict("path length", lengths))
