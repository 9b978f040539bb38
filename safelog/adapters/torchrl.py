"""A logger for TorchRL and BenchMARL."""

from __future__ import annotations

import os
from typing import Any, Mapping

from safelog.adapters.tensorboard.run_writer import RunWriter
from safelog.errors import import_extra
from safelog.system.files import StrPath

_host = import_extra("torchrl.record.loggers.common", "torchrl")
_Base: Any = _host.Logger
# These choose how the host's other loggers encode or send a video.
_IGNORED_VIDEO_OPTIONS = ("format", "video_format", "commit", "video_codec", "options")

_BENCHMARL_SETTINGS = (
    *("algorithm_name", "environment_name", "task_name", "model_name", "critic_model_name"),
    *("algorithm_config", "model_config", "critic_model_config"),
)


class Logger(_Base):  # type: ignore[misc]
    """Writes a run directory at `<log_dir>/<exp_name>`. A bad value only warns.

    Args:
        exp_name: The run's name.
        log_dir: The directory that holds the runs.
        config: The run's settings. `log_hparams` adds to them.
        resume: Pass True when you continue from a checkpoint.

    Example:
        >>> logger = Logger("ppo_seed1", "runs")
        >>> logger.log_scalar("reward", reward, step=frames)
    """

    def __init__(
        self, exp_name: str, log_dir: StrPath = "runs", *, config: Any = None, resume: bool = False
    ) -> None:
        self._config = config
        self._resume = resume
        super().__init__(exp_name, os.fspath(log_dir))
        self.log_dir: str = self.experiment.log_dir  # As the host's TensorBoard logger has it.

    def log_scalar(self, name: str, value: Any, step: Any = None) -> None:
        self.experiment.log({name: value}, step)

    def log_metrics(self, metrics: Any, step: Any = None, *, keys_sep: str = "/") -> Any:
        """Write a dict or a TensorDict as one row, and return its values as the host does."""
        values = _host._make_metrics_safe(metrics, keys_sep=keys_sep)
        self.experiment.log(values, step)
        return values

    def log_video(self, name: str, video: Any, step: Any = None, **options: Any) -> None:
        """Log (N, T, C, H, W), or anything that `safelog.Logger.log_video` takes."""
        options = {key: v for key, v in options.items() if key not in _IGNORED_VIDEO_OPTIONS}
        options.setdefault("fps", options.pop("video_fps", None))
        self.experiment.add_video(name, video, self.experiment.choose_step(name, step), **options)

    def log_hparams(self, cfg: Any) -> None:
        self.experiment.logger.log_config(cfg)

    def log_histogram(
        self, name: str, data: Any, *, step: Any = None, bins: Any = 64, walltime: Any = None
    ) -> None:
        step = self.experiment.choose_step(name, step)
        self.experiment.add_histogram(name, data, step, bins, walltime)

    def log_str(self, name: str, value: str, step: Any = None) -> None:
        self.experiment.logger.log_text(name, value, self.experiment.choose_step(name, step))

    def __repr__(self) -> str:
        return f"safelog.adapters.torchrl.Logger({self.log_dir!r})"

    def _checkpoint_state(self) -> dict[str, Any]:
        return {"next_steps": dict(self.experiment.next_steps)}

    def _load_checkpoint_state(self, state_dict: Mapping[str, Any]) -> None:
        """Restore the step counters, from this class's state or that of the host's CSVLogger."""
        if not state_dict:  # Keep the counters that `resume` has read from the files.
            return
        self.experiment.next_steps = {
            **{key: len(points) for key, points in state_dict.get("scalars", {}).items()},
            **state_dict.get("videos_counter", {}),
            **state_dict.get("text_counter", {}),
            **state_dict.get("next_steps", {}),
        }

    def _create_experiment(self) -> RunWriter:
        return RunWriter(os.path.join(self.log_dir, self.exp_name), self._config, self._resume)


def attach(experiment: Any) -> Logger:
    """Add a Logger to a BenchMARL experiment, with the settings that its own loggers were given.

    Args:
        experiment: A BenchMARL Experiment that has not been run yet.

    Returns:
        The logger, which writes to a directory within the experiment's own.

    Example:
        >>> attach(experiment)
        >>> experiment.run()
    """
    config = {
        "seed": experiment.seed,
        **{name: getattr(experiment, name) for name in _BENCHMARL_SETTINGS},
        "experiment_config": {**vars(experiment.config), "restore_file": None},
        "task_config": experiment.task.config,
    }
    is_restored = experiment.config.restore_file is not None
    logger = Logger(experiment.name, experiment.folder_name, config=config, resume=is_restored)
    experiment.logger.loggers.append(logger)
    return logger
