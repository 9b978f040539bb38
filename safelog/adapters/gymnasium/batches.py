"""Gymnasium's single and vector environments, as implementations of `Batch`."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np

from safelog import InputError, arrays
from safelog.evaluation import split_frames
from safelog.system.signals import suppress
from safelog.validation.scalars import to_array


class SingleBatch:
    size = 1
    shows_last_frame = True

    def __init__(self, env: Any) -> None:
        self.members = [env]
        self.fps: float | None = getattr(env, "metadata", {}).get("render_fps")
        self._env = env

    def reset(self, seed: int) -> Any:
        return self._env.reset(seed=seed)[0]

    def step(self, action: Any) -> tuple[Any, Sequence[float], Sequence[bool], Any]:
        action = _convert_action(action, getattr(self._env, "action_space", None))
        observation, reward, terminated, truncated, info = self._env.step(action)
        # A multi-agent environment has a reward, and possibly a done flag, for each agent.
        done = bool(to_array(terminated).all() or to_array(truncated).all())
        return observation, [float(to_array(reward).sum())], [done], info

    def render(self) -> Sequence[Any]:
        return [self._env.render()]


class VectorBatch:
    def __init__(self, env: Any) -> None:
        unwrapped = getattr(env, "unwrapped", env)
        metadata = getattr(env, "metadata", {})
        self.members = [env, *getattr(unwrapped, "envs", ())]
        self.size = _count_environments(env)
        self.fps: float | None = metadata.get("render_fps")
        self._env = env
        # Version 0.29 names no mode and resets in the same step. Version 1.0 does so in the next.
        self._is_legacy_api = hasattr(env, "step_wait") and hasattr(env, "is_vector_env")
        mode = metadata.get("autoreset_mode", "SameStep" if self._is_legacy_api else "NextStep")
        self._mode = getattr(mode, "value", mode)
        self.shows_last_frame = self._mode != "SameStep"
        self._dones = np.zeros(self.size, bool)

    def reset(self, seed: int) -> Any:
        self._dones[:] = False
        return self._env.reset(seed=seed)[0]

    def step(self, action: Any) -> tuple[Any, Sequence[float], Sequence[bool], Any]:
        if self._mode == "Disabled" and self._dones.any():
            self._env.reset(options={"reset_mask": self._dones})
        action = _convert_action(action, getattr(self._env, "action_space", None))
        observation, rewards, terminated, truncated, info = self._env.step(action)
        # Any further axis is that of a multi-agent environment's agents.
        agent_dones = np.logical_or(to_array(terminated), to_array(truncated))
        self._dones = agent_dones.reshape(self.size, -1).all(axis=1)
        rewards = to_array(rewards).reshape(self.size, -1).sum(axis=1)
        if "final_info" in info:  # ManiSkill resets in the same step, and names no mode.
            self.shows_last_frame = False
        return observation, rewards.tolist(), self._dones.tolist(), info

    def render(self) -> Sequence[Any]:
        rendered = self._env.call("render") if self._is_legacy_api else self._env.render()
        return split_frames(rendered, self.size)


def create_batch(env: Any) -> SingleBatch | VectorBatch:
    has_vector_api = hasattr(getattr(env, "unwrapped", env), "single_action_space")
    return VectorBatch(env) if has_vector_api or _count_environments(env) > 1 else SingleBatch(env)


def _count_environments(env: Any) -> int:
    """A wrapper for single environments, as `gymnasium.make` adds, doesn't forward `num_envs`."""
    unwrapped = getattr(env, "unwrapped", env)
    return int(getattr(env, "num_envs", None) or getattr(unwrapped, "num_envs", None) or 1)


def _convert_action(action: Any, space: Any) -> Any:
    """Return a torch or JAX action as the numpy array or the int that `space` has."""
    parts = getattr(space, "spaces", None)
    if isinstance(parts, Mapping):
        return {name: _convert_action(part, parts[name]) for name, part in action.items()}
    if isinstance(parts, tuple):
        return tuple(map(_convert_action, action, parts))
    if type(action) is tuple and len(action) == 2 and action[1] is None:
        action = action[0]  # As Stable-Baselines3's `predict` returns it.
    if not (hasattr(action, "__array__") or type(action) is float):
        return action
    array, shape = to_array(action), getattr(space, "shape", None)
    if shape is not None:
        with suppress(InputError):  # The environment reports an invalid shape.
            array = arrays.conform(array, shape)
    return array.item() if shape == () and array.ndim == 0 else array
