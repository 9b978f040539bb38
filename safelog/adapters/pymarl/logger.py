"""The hosts' Logger classes."""

from __future__ import annotations

import logging
from collections import defaultdict
from typing import TYPE_CHECKING, Any, Callable, Mapping, MutableSequence

import numpy as np

from safelog.adapters.kit import AveragingLogger
from safelog.adapters.pymarl import wandb_run
from safelog.adapters.pymarl.sacred_output import SacredOutput
from safelog.adapters.pymarl.stats import Points
from safelog.pickling import Picklable
from safelog.records import Scalars
from safelog.sinks import TensorBoardSink, WandbSink
from safelog.sinks.sacred import ArtifactSink
from safelog.system import process
from safelog.system.files import StrPath
from safelog.system.terminal import to_printable
from safelog.validation.scalars import to_number

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from safelog.video import VideoOptions


class Logger(Picklable):
    """The logger of pymarl and epymarl. Values are read when logged; an invalid one only warns.

    Args:
        console_logger: The `logging` logger that prints the recent statistics.

    Example:
        >>> logger = Logger(_log)
        >>> logger.setup_sacred(_run)
        >>> logger.log_stat("loss", loss, t_env)
    """

    _precision: type[np.floating[Any]] = np.float64

    def __init__(self, console_logger: Any) -> None:
        self.console_logger = console_logger
        self.use_tb = self.use_sacred = self.use_wandb = self.use_hdf = False
        self.stats: defaultdict[str, MutableSequence[tuple[float, float]]] = defaultdict(Points)
        self._logger = AveragingLogger()
        self._sacred: SacredOutput | None = None

    def setup_tb(self, directory_name: StrPath) -> None:
        """Log to TensorBoard in `directory_name`, replacing any earlier directory."""
        sink = self._logger.replace_sink(TensorBoardSink, lambda: TensorBoardSink(directory_name))
        self._logger.record_start(sink)
        self.use_tb = True

    def setup_sacred(self, sacred_run_dict: Any) -> None:
        """Log to this sacred Run, and make its file observers safe."""
        self._sacred = SacredOutput(sacred_run_dict, self._logger)
        self._logger.replace_sink(ArtifactSink, lambda: ArtifactSink(sacred_run_dict))
        self.sacred_info = sacred_run_dict.info
        self.use_sacred = True
        self._logger.log_config(getattr(sacred_run_dict, "config", {}))

    def setup_wandb(
        self, config: Mapping[str, Any], team_name: str, project_name: str, mode: str
    ) -> None:
        """Start a run of Weights & Biases, in the same group as epymarl would."""
        self._logger.remove_sinks(WandbSink)
        self.wandb = wandb_run.start_run(config, team_name, project_name, mode)
        self.config_hash = wandb_run.hash_config(config)
        self._logger.add_sink(WandbSink(self.wandb))
        self.use_wandb = True
        self.console_logger.info(f"W&B run id: {self.wandb.id}")

    def log_stat(self, key: str, value: Any, t: Any, to_sacred: bool = True) -> None:
        """Log one number. For a vector, sacred receives the list and the other sinks the mean."""
        record = self._logger.log_scalars({key: value}, t)
        if isinstance(record, Scalars):
            if type(t) is not int:
                given_step = to_number(0 if t is None else t)
                t = given_step if given_step % 1 else record.step
            for name, number in record.values.items():
                self.stats[name].append((t, number))
            if self._sacred and to_sacred and self.use_sacred:
                self._sacred.add(record, value, t)

    def tb_logger(self, key: str, value: Any, t: Any) -> None:
        """Log a number to every output except the console and sacred."""
        self._logger.log({key: value}, t)

    def log_video(
        self, key: str, episodes: object, t: Any, **options: Unpack[VideoOptions]
    ) -> None:
        """Log episodes as one grid, to TensorBoard and as a sacred artifact.

        Args:
            key, episodes, options: As for `safelog.Logger.log_video`.
            t: The step.

        Example:
            >>> logger.log_video("test", episodes, t_env, fps=10)
        """
        self._logger.log_video(key, episodes, t, **options)

    def record_tests(
        self,
        runner: Any,
        episodes: int = 6,
        every: int = 1,
        frame: Callable[[Any], Any] | None = None,
        *,
        key: str = "test_video",
        **options: Unpack[VideoOptions],
    ) -> None:
        """From now on, log a grid of episodes whenever the runner starts its tests.

        The episodes run in a separate environment, and don't change the training state.

        Args:
            runner: The episode runner or the parallel runner.
            episodes: The number of episodes in each video.
            every: The number of test intervals between videos. The first interval is recorded.
            frame: Takes the host's environment and returns an image, instead of its `render`.
            key: The video's name.
            options: Those of `safelog.Logger.log_video`, such as `fps` and `columns`.

        Example:
            >>> logger.record_tests(runner)
        """
        from safelog.adapters.pymarl.videos import Recorder
        from safelog.evaluation import RecordingConfig

        Recorder(runner, RecordingConfig(episodes, options), frame).attach(self, every, key)

    def print_recent_stats(self) -> None:
        stats = {key: points for key, points in dict(self.stats).items() if points}
        latest_step = max((points[-1][0] for points in stats.values()), default=0)
        step, episode = stats.pop("episode", [(latest_step, None)])[-1]
        episode_text = "-"
        if episode is not None:
            episode_text = str(episode if episode % 1 else int(episode))
        text = f"Recent Stats | t_env: {step:>10} | Episode: {episode_text:>8}\n"
        for number, key in enumerate(sorted(stats), 1):
            window = 1 if key == "epsilon" else 5
            with np.errstate(all="ignore"):
                mean = np.array(
                    [value for _, value in stats[key][-window:]], self._precision
                ).mean()
            text += f"{to_printable(key) + ':':<25}{mean:>8.4f}" + ("\t" if number % 4 else "\n")
        if process.get_rank() == 0:
            self.console_logger.info(text)

    def finish(self) -> None:
        """Finish the W&B run, update sacred's files, and close the other files."""
        self._logger.remove_sinks(WandbSink)
        self._logger.close()
        if self._sacred:
            self._sacred.flush()
        if self.use_wandb:
            self.wandb.finish()

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker writes its own files, and has no access to sacred's or W&B's run."""
        return dict(vars(self), stats=dict(self.stats), sacred_info={}, wandb=None, use_wandb=False)

    def _restore_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state, stats=defaultdict(Points, state["stats"]))


class Pymarl2Logger(Logger):
    """pymarl2's logger, which averages in float32 and clears `stats` after printing."""

    _precision = np.float32

    def print_recent_stats(self) -> None:
        super().print_recent_stats()
        self.stats = defaultdict(Points)


def get_logger() -> logging.Logger:
    """Return the root logger, configured as in the hosts."""
    handler = logging.StreamHandler()
    pattern = "[%(levelname)s %(asctime)s] %(name)s %(message)s"
    handler.setFormatter(logging.Formatter(pattern, "%H:%M:%S"))
    root = logging.getLogger()
    root.handlers = [handler]
    root.setLevel(logging.DEBUG)
    return root


def safe_filename(name: object) -> str:
    """Replace characters that are invalid on Windows by `_`. epymarl's `run.py` imports this."""
    replacements = dict.fromkeys(b'"*/:<>?\\|', "_")
    return str(name).translate(replacements).rstrip(". ") or "_"
