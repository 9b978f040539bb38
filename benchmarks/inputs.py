"""Seeded inputs."""

from __future__ import annotations

import functools
from typing import Any, Callable, Dict, List

import numpy as np
import torch

Rows = List[Dict[str, Any]]


def _make_jax_scalar(value: float) -> Any:
    import jax.numpy

    return jax.numpy.float32(value).block_until_ready()


VALUE_TYPES: dict[str, Callable[[float], Any]] = {
    "floats": float,
    "numpy": np.float32,
    "tensors": torch.tensor,
    "ints": lambda value: int(1000 * value),
    "JAX": _make_jax_scalar,
}


def make_rows(point_count: int, key_count: int = 20, value_type: str = "floats") -> Rows:
    row_count = point_count // key_count
    values = np.random.default_rng(0).normal(size=(min(row_count, 200), key_count)).tolist()
    distinct = [
        {f"train/metric_{k}": VALUE_TYPES[value_type](v) for k, v in enumerate(row)}
        for row in values
    ]
    return [distinct[step % len(distinct)] for step in range(row_count)]


def make_rows_with_new_keys(count: int) -> Rows:
    return [{f"task_{step}/metric_{k}": step / 7 for k in range(5)} for step in range(count)]


def make_input_shapes(point_count: int) -> dict[str, Rows]:
    """Return 20 keys of each value type, then inputs of other shapes."""
    return {
        **{
            f"20 {value_type}": make_rows(point_count, value_type=value_type)
            for value_type in VALUE_TYPES
        },
        "1 key": make_rows(point_count // 4, key_count=1),
        "2,000 keys": make_rows(point_count, key_count=2000),
        "new keys every call": make_rows_with_new_keys(300),
    }


@functools.lru_cache(maxsize=1)
def record_atari_episodes(game: str) -> list[Any]:
    """16 episodes of random play, of up to 200 frames of 210 by 160."""
    import ale_py
    import gymnasium

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    environment = gymnasium.make(f"ale_py:ALE/{game}-v5")
    episodes = []
    for seed in range(16):
        frames = [environment.reset(seed=seed)[0]]
        is_done = False
        environment.action_space.seed(seed)
        while len(frames) < 200 - 3 * seed and not is_done:
            frame, _, is_done, _, _ = environment.step(environment.action_space.sample())
            frames.append(frame)
        episodes.append(np.stack(frames))
    return episodes


def make_scrolling_clips(count: int, length: int, height: int, width: int) -> Any:
    """Gradients that scroll, with a block that moves: (N, T, H, W, 3)."""
    y, x = np.mgrid[:height, :width]
    image = np.stack([x * 255 // width, y * 255 // height, (x + y) % 256], -1).astype(np.uint8)
    clips = np.empty((count, length, height, width, 3), np.uint8)
    for index, step in np.ndindex(count, length):
        clips[index, step] = np.roll(image, 2 * step + 5 * index, axis=1)
        clips[index, step, step % height :, index % width :][: height // 4, : width // 4] = 255
    return clips
