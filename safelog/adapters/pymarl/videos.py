"""Videos of test episodes, recorded with a separate runner and environment."""

from __future__ import annotations

import copy
import functools
import importlib
from types import SimpleNamespace
from typing import Any, Callable

from safelog import evaluation, to_float
from safelog.validation.scalars import to_count
from safelog.video import EpochVideo, Recording


class Recorder:
    """Hooks the host's runner, whose environments may be in other processes."""

    def __init__(
        self, runner: Any, config: evaluation.RecordingConfig, frame: Callable[[Any], Any] | None
    ) -> None:
        self._runner = runner
        self._config = config
        self._render_frame = frame or evaluation.render_innermost
        self._video_runner: Any = None
        env_args = copy.deepcopy(runner.args.env_args)
        self._arg_overrides = {"env_args": env_args, "batch_size_run": 1, "render": False}
        self._interval_count = 0
        self._last_step: int | None = None
        self._on_frame: Callable[[], object] = lambda: None

    def attach(self, logger: Any, every: int, key: str) -> None:
        """Record at every `every`-th test interval from now on, if the environment renders."""
        period = to_count("every", every, 1)
        video = EpochVideo(logger, self._record_episodes, period, key=key, **self._config.options)
        evaluation.prepare_rendering()
        with evaluation.preserve_training_state():
            if not evaluation.can_render(
                self._config, self._create_video_runner, "For custom rendering, pass frame=."
            ):
                return
        runner = self._runner
        host_run = runner.run
        host_close = runner.close_env

        def run(test_mode: bool = False, **kwargs: Any) -> Any:
            if test_mode and runner.t_env != self._last_step:
                video(self._interval_count, step=runner.t_env)
                self._interval_count += 1
                self._last_step = runner.t_env
            return host_run(test_mode=test_mode, **kwargs)

        def close_env() -> None:
            host_close()
            self._video_runner.close_env()

        runner.run = run
        runner.close_env = close_env

    def _create_video_runner(self) -> Any:
        """Create an episode runner that logs nothing, and return its first frame."""
        args = copy.copy(self._runner.args)
        vars(args).update(self._arg_overrides)
        runners = importlib.import_module(type(self._runner).__module__.rpartition(".")[0])
        null_logger = SimpleNamespace(log_stat=lambda *args, **kwargs: None)
        self._video_runner = runners.REGISTRY["episode"](args=args, logger=null_logger)
        env = self._video_runner.env
        env.reset = self._add_frame_hook(env.reset)
        env.step = self._add_frame_hook(env.step)
        env.reset()
        return self._render_frame(env)

    def _add_frame_hook(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def call_with_hook(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            self._on_frame()
            return result

        return call_with_hook

    def _record_frame(self, recording: Recording, index: int) -> None:
        recording.add_frame(index, self._render_frame(self._video_runner.env))

    def _record_episodes(self) -> Recording:
        runner = self._runner
        video_runner = self._video_runner
        scheme, groups, *_ = runner.new_batch.args
        preprocess = runner.new_batch.keywords["preprocess"]
        # The host adds to its `args` after it creates the runner.
        vars(video_runner.args).update({**vars(runner.args), **self._arg_overrides})
        video_runner.setup(scheme=scheme, groups=groups, preprocess=preprocess, mac=runner.mac)
        video_runner.t_env = runner.t_env
        layers = evaluation.list_layers(video_runner.env)
        rates = [getattr(layer, "metadata", {}).get("render_fps") for layer in layers]
        recording = self._config.create_recording(next(filter(None, rates), None))
        with evaluation.preserve_training_state() as snapshot:
            snapshot.save_objects(runner.mac, getattr(runner.mac, "action_selector", None))
            for index in range(len(recording)):
                self._on_frame = functools.partial(self._record_frame, recording, index)
                batch = video_runner.run(test_mode=True)
                recording.returns[index] = to_float(batch["reward"].sum())
                recording.lengths[index] = video_runner.t
        return recording
