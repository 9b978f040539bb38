"""Logging a video every `period` epochs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, Protocol

from safelog.errors import InputError, warn
from safelog.system.signals import is_from_signal_handler
from safelog.validation.scalars import describe_value, to_count, to_step

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from safelog.video import VideoOptions


class VideoLogger(Protocol):
    @property
    def log_video(self) -> Callable[..., object]: ...


class EpochVideo:
    """Call it at each epoch's end, as `video(epoch)` or from rlkit's `post_epoch_funcs`.

    A video that fails emits a warning, and never stops training.

    Args:
        logger: Anything with `log_video(key, episodes, step)`.
        episodes: A function of no arguments that returns the episodes to show.
        period: Epochs that are a multiple of this are recorded.
        key: The video's name.
        last_epoch: Recorded too. Under rlkit, it is `algorithm.num_epochs - 1` by default.
        options: Those of `Logger.log_video`, such as `fps` and `captions`.

    Example:
        >>> video = EpochVideo(logger, lambda: play(env, policy), period=10)
        >>> video(epoch, step=frames)
    """

    def __init__(
        self,
        logger: VideoLogger,
        episodes: Callable[[], object],
        period: int = 1,
        *,
        key: str = "video",
        last_epoch: int | None = None,
        **options: Unpack[VideoOptions],
    ) -> None:
        if not hasattr(logger, "log_video"):
            raise InputError(f"expected a logger with log_video, got {describe_value(logger)}")
        if not callable(episodes):
            raise InputError(f"expected a callable as episodes, got {describe_value(episodes)}")
        self._logger = logger
        self._episodes = episodes
        self._period = to_count("period", period, 1)
        self._key = key
        self._last_epoch = None if last_epoch is None else to_step(last_epoch)
        self._options = options

    def __call__(self, algorithm: Any = None, epoch: Any = None, *, step: Any = None) -> None:
        """Record if the epoch is due, at `step`, which by default is the epoch."""
        index = to_step(algorithm if epoch is None else epoch)
        last_epoch = self._last_epoch
        if last_epoch is None and hasattr(algorithm, "num_epochs"):
            last_epoch = algorithm.num_epochs - 1
        if index % self._period and index != last_epoch:
            return
        video_step = index if step is None else step
        try:
            self._logger.log_video(self._key, self._episodes(), video_step, **self._options)
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            location = f"epoch {index}" if step is None else f"step {step}"
            warn(f"no video {self._key!r} at {location}: {type(error).__name__}: {error}")
