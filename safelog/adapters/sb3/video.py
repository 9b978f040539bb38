"""VideoCallback."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, Callable, Sequence

import numpy as np
from stable_baselines3.common import vec_env
from stable_baselines3.common.callbacks import BaseCallback

from safelog import InputError, evaluation
from safelog.adapters.kit import HostLogger
from safelog.adapters.tensorboard import events
from safelog.sinks import Sink, VideoSink
from safelog.system.files import StrPath
from safelog.validation.scalars import describe_value, to_count
from safelog.video import EpochVideo, Recording

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from safelog.video import VideoOptions


_REBUILT_WRAPPERS = (vec_env.VecFrameStack, vec_env.VecTransposeImage, vec_env.VecNormalize)


class VideoCallback(BaseCallback):  # type: ignore[misc]
    """Records a grid of evaluation episodes, to TensorBoard and as an MP4 in `videos/`.

    It works with safelog's logger and with the host's, and doesn't affect training.

    Args:
        env: An environment, a VecEnv, or a function that makes one. It must not be the one that
            the model trains in. Frame stacking and VecNormalize are added as in training.
        every: The timesteps between two videos.
        episodes: The number of episodes per video.
        key: The video's name.
        seed: Episode `i` is reset with `seed + i`.
        deterministic: As for `model.predict`.
        directory: The parent directory of `videos`. By default it is the logger's.
        options: Those of `Logger.log_video`, such as `fps` and `columns`.

    Example:
        >>> model.learn(100_000, callback=VideoCallback(gym.make("CartPole-v1"), every=10_000))
    """

    def __init__(
        self,
        env: Any,
        every: int,
        episodes: int = 6,
        *,
        key: str = "eval/video",
        seed: int = 0,
        deterministic: bool = True,
        directory: StrPath | None = None,
        **options: Unpack[VideoOptions],
    ) -> None:
        super().__init__()
        if not (callable(env) or hasattr(env, "reset")):
            raise InputError(f"expected an environment or a function, got {describe_value(env)}")
        evaluation.prepare_rendering()
        self._env = env
        self._directory = directory
        self._every = to_count("every", every, 1)
        self._config = evaluation.RecordingConfig(episodes, options)
        self._seed = seed
        self._deterministic = deterministic
        self._video_logger = HostLogger()
        self._video = EpochVideo(
            self._video_logger, self._record_episodes, key=key, **self._config.options
        )
        self._can_render = False
        self._period = 0

    def _init_callback(self) -> None:
        with evaluation.preserve_training_state():
            self._env = _copy_wrappers(self.training_env, self._env)
            batch = _VecBatch(self._env)
            with evaluation.force_rgb_array_mode(batch.members):
                batch.reset(self._seed)
                self._can_render = evaluation.can_render(self._config, lambda: batch.render()[0])
        self._period = self.model.num_timesteps // self._every
        self._video_logger.remove_sinks()
        for sink in self._open_sinks() if self._can_render else ():
            self._video_logger.add_sink(sink)

    def _open_sinks(self) -> list[Sink]:
        writers = [out.writer for out in self.logger.output_formats if hasattr(out, "writer")]
        directory = self._directory or self.logger.get_dir() or "."
        return [VideoSink(directory, subfolder="videos"), *map(events.PreviewSink, writers)]

    def _on_step(self) -> bool:
        previous_period = self._period
        self._period = self.num_timesteps // self._every
        if self._can_render and self._period > previous_period:
            self._video(0, step=self.num_timesteps)
            self._video_logger.close()
        return True

    def _record_episodes(self) -> Recording:
        batch = _VecBatch(self._env)
        with evaluation.preserve_training_state() as snapshot:
            snapshot.save_objects(self.model)
            _share_normalization(self.training_env, self._env, snapshot)
            with evaluation.force_rgb_array_mode(batch.members):
                return evaluation.record_episodes(
                    batch, self._create_policy, self._config, self._seed
                )

    def _create_policy(self) -> Callable[[Any], Any]:
        state = None
        episode_starts = np.ones(self._env.num_envs, bool)
        predict = self.model.predict
        accepts_masks = "action_masks" in inspect.signature(predict).parameters  # MaskablePPO.

        def select_action(observation: Any) -> Any:
            nonlocal state, episode_starts
            masks = [np.stack(self._env.env_method("action_masks"))] if accepts_masks else []
            action, state = predict(observation, state, episode_starts, self._deterministic, *masks)
            episode_starts = np.zeros_like(episode_starts)
            return action

        return select_action


class _VecBatch:
    shows_last_frame = False

    def __init__(self, env: Any) -> None:
        self.members: list[Any] = getattr(env.unwrapped, "envs", [])
        self.size: int = env.num_envs
        self.fps: float | None = env.get_attr("metadata", [0])[0].get("render_fps")
        self._env = env

    def reset(self, seed: int) -> Any:
        self._env.seed(seed)
        return self._env.reset()

    def step(self, action: Any) -> tuple[Any, Sequence[float], Sequence[bool], Any]:
        observation, rewards, dones, infos = self._env.step(action)
        return observation, rewards.tolist(), dones, infos

    def render(self) -> Sequence[Any]:
        return evaluation.split_frames(self._env.env_method("render"), self.size)


def _list_wrappers(env: Any, wrapper_class: type = vec_env.VecEnvWrapper) -> list[Any]:
    """Return the wrappers that are instances of `wrapper_class`, from the inside out."""
    if not isinstance(env, vec_env.VecEnvWrapper):
        return []
    inner = _list_wrappers(env.venv, wrapper_class)
    return [*inner, env] if isinstance(env, wrapper_class) else inner


def _copy_wrappers(training_env: Any, env: Any) -> Any:
    """Return `env` as a VecEnv that gives the policy the observations it was trained on."""
    if isinstance(env, type) or not hasattr(env, "reset"):
        env = env()
    if not isinstance(env, vec_env.VecEnv):
        env = vec_env.DummyVecEnv([lambda single=env: single])
    members = getattr(env.unwrapped, "envs", [])
    training_members = getattr(training_env.unwrapped, "envs", [])
    is_shared = any(a.unwrapped is b.unwrapped for a in members for b in training_members)
    if is_shared or env.unwrapped is training_env.unwrapped:
        raise InputError(
            "VideoCallback resets its environment, so env must not be the training one"
        )
    while isinstance(env, _REBUILT_WRAPPERS) and _list_wrappers(training_env, type(env)):
        env = env.venv  # It is added again below, in the order of `training_env`.
    for wrapper in _list_wrappers(training_env):
        if _list_wrappers(env, type(wrapper)):
            continue
        if isinstance(wrapper, vec_env.VecFrameStack):
            stack = wrapper.stacked_obs
            env = vec_env.VecFrameStack(env, stack.n_stack, _find_channels_order(stack))
        elif isinstance(wrapper, vec_env.VecTransposeImage):
            env = vec_env.VecTransposeImage(env, wrapper.skip)
        elif isinstance(wrapper, vec_env.VecNormalize):
            keys = wrapper.norm_obs_keys
            env = vec_env.VecNormalize(env, norm_obs=wrapper.norm_obs, norm_obs_keys=keys)
    return env


def _find_channels_order(stack: Any) -> Any:
    if parts := getattr(stack, "sub_stacked_observations", None):
        return {name: _find_channels_order(part) for name, part in parts.items()}
    return "first" if stack.channels_first else "last"


def _share_normalization(training_env: Any, env: Any, snapshot: evaluation.StateSnapshot) -> None:
    sources = _list_wrappers(training_env, vec_env.VecNormalize)
    for source, target in zip(sources, _list_wrappers(env, vec_env.VecNormalize)):
        snapshot.save_objects(target)
        names = {"obs_rms", "clip_obs", "epsilon"} & vars(source).keys()
        vars(target).update({name: vars(source)[name] for name in names})
        target.training = target.norm_reward = False
