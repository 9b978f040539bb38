"""EpisodeRecorder: videos from the environments that are being trained in."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable

from safelog.errors import InputError, warn
from safelog.system.native_libraries import import_triton_before_opengl
from safelog.system.signals import reraise_user_exception
from safelog.validation.arrays import to_real_array
from safelog.validation.reporter import Reporter
from safelog.validation.scalars import describe_value, to_count, to_step
from safelog.video.batch_frames import split_frames
from safelog.video.epoch import VideoLogger

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from safelog.video import VideoOptions
    from safelog.video.recording_config import RecordingConfig


class EpisodeRecorder:
    """Logs a grid of whole episodes from a vector environment that resets inside `step`.

    Between recordings, `update` only compares two integers. A failed video never stops training.

    Args:
        logger: Anything with `log_video(key, episodes, step)`.
        key: The video's name.
        every: A recording starts at each multiple of this many steps, unless one is in progress.
        episodes: How many environments, from the first, each show their next whole episode.
        max_length: The most calls of `update` that a clip, or the wait for its start, may take.
        options: Those of `Logger.log_video`, such as `fps` and `columns`.

    Example:
        >>> recorder = EpisodeRecorder(logger, "train/video", every=1_000_000)
        >>> recorder.update(env.render, dones, step)
    """

    def __init__(
        self,
        logger: VideoLogger,
        key: str,
        every: int,
        episodes: int = 4,
        *,
        max_length: int = 100_000,
        **options: Unpack[VideoOptions],
    ) -> None:
        from safelog.video.recording_config import RecordingConfig  # It loads the encoder.

        if not hasattr(logger, "log_video"):
            raise InputError(f"expected a logger with log_video, got {describe_value(logger)}")
        self._logger = logger
        self._key = key
        self._period = to_count("every", every, 1)
        self._episode_count = to_count("episodes", episodes, 1)
        self._max_length = to_count("max_length", max_length, 1)
        self._config = RecordingConfig(episodes, options)
        self._reporter = Reporter()
        self._due_step: int | None = None
        self._capture: _Capture | None = None
        import_triton_before_opengl()

    def update(self, render: Callable[[], Any], dones: Any, step: Any) -> None:
        """Call it after each step of the environments.

        Args:
            render: Returns a frame for each environment, as an array, a tensor or a list, or else
                one image of all environments. It is called only while an episode is recorded.
            dones: An array of shape (N,) that is true where this step has ended an episode.
            step: The count of steps so far. Pass a Python int, since a CUDA tensor makes it wait.

        Example:
            >>> recorder.update(env.render, terminated | truncated, step)
        """
        if type(step) is not int:
            step = to_step(step)
        if self._capture is None:
            if self._due_step is None:
                _check_arguments(render, dones)
                self._due_step = step + -step % self._period
            if step < self._due_step:
                return
            self._capture = _Capture(self._config, min(self._episode_count, len(dones)), step)
        capture = self._capture
        try:
            if capture.add_step(render, dones, self._max_length):
                self._finish_capture(step)
                options = {"captions": None, **self._config.options}
                self._logger.log_video(self._key, capture.recording, capture.step, **options)
        except Exception as error:
            reraise_user_exception(error)
            self._finish_capture(step)
            reason = f"{type(error).__name__}: {error}"
            self._reporter.warn_once(reason, f"no video {self._key!r} at step {step}: {reason}")

    def __getstate__(self) -> dict[str, Any]:
        """A recording that is in progress starts again in the copy."""
        return {**vars(self), "_capture": None}

    def _finish_capture(self, step: int) -> None:
        self._capture = None
        self._due_step = step + self._period - step % self._period


class _Capture:
    """One grid in progress. Each environment waits for a reset, is recorded, and then finishes."""

    def __init__(self, config: RecordingConfig, episode_count: int, step: int) -> None:
        self.recording = config.create_recording(episode_count=episode_count)
        self.step = step
        self._waiting = set(range(episode_count))
        self._active: set[int] = set()
        self._update_count = 0

    def add_step(self, render: Callable[[], Any], dones: Any, max_length: int) -> bool:
        """Return whether the grid is complete."""
        self._update_count += 1
        for index, is_done in enumerate(to_real_array(dones[: len(self.recording)]).ravel()):
            if index in self._waiting and is_done:
                self._waiting.remove(index)
                self._active.add(index)
            elif is_done:
                self._active.discard(index)
            elif index in self._active and self.recording.lengths[index] >= max_length:
                self._active.remove(index)
                warn(f"a recorded episode was truncated after max_length={max_length} frames")
        if self._waiting and self._update_count >= max_length:
            raise InputError(f"no episode started within max_length={max_length} steps")
        if self._active:
            self._add_frames(split_frames(render(), len(dones)), len(dones))
        return not (self._waiting or self._active)

    def _add_frames(self, frames: Any, environment_count: int) -> None:
        is_shared = len(frames) < environment_count
        if is_shared:  # The one clip lasts for the first environment's episode.
            self._waiting &= {0}
            self._active &= {0}
        for index in self._active:
            self.recording.lengths[index] += 1
            if is_shared:
                self.recording.add_shared_frame(frames[0])
            else:
                self.recording.add_frame(index, frames[index])


def _check_arguments(render: object, dones: Any) -> None:
    if not callable(render):
        raise InputError(f"expected a function as render, got {describe_value(render)}")
    shape = tuple(dones.shape if hasattr(dones, "shape") else to_real_array(dones).shape)
    if not (shape and shape[0] and shape[1:] in ((), (1,))):
        raise InputError(f"expected dones of shape (N,), got {describe_value(dones)}")
