"""HostLogger: a Logger that behaves as the hosts' own loggers do."""

from __future__ import annotations

import contextlib
import functools
import os
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, Collection, Hashable, Mapping

from safelog.logger import Logger
from safelog.sinks.console import ConsoleSink
from safelog.sinks.folder import DirectorySink
from safelog.sinks.run_record import HostRunRecord
from safelog.system import writer_client
from safelog.system.files import StrPath
from safelog.system.inheritance import is_reimporting_main
from safelog.system.signals import reraise_user_exception
from safelog.system.synchronization import ReentrantLock
from safelog.validation.nested import to_mean
from safelog.validation.policy import PERMISSIVE
from safelog.validation.reporter import Reporter
from safelog.validation.scalars import truncate_step
from safelog.validation.step_overflow import tag_32_bit_steps

if TYPE_CHECKING:
    from safelog.array_type import NDArray


class AdapterLogger(Logger):
    """A strict Logger, with the additional methods that adapters need."""

    log_scalars = Logger._log_scalars
    log_media = Logger._log_media
    read_step = Logger._read_step

    def read_steps(self, steps: Any, keys: Collection[Hashable]) -> NDArray[Any]:
        """Return a 1-D array of steps for `keys` as int64, with any overflow corrected."""
        return self._scalar_writer.step_unwrapper.unwrap_steps(steps, keys)

    def share_overflow_warning(self, other: AdapterLogger) -> None:
        """Emit at most one step overflow warning for this logger and `other` together."""
        self._scalar_writer.step_unwrapper.reporter = other._scalar_writer.step_unwrapper.reporter

    def wait_for_pending_values(self) -> None:
        self._pending.wait()

    def refuse_values(self, errors: Mapping[str, str], step: object = None) -> None:
        """Report values that the adapter can't translate, with a reason for each key."""
        self._reporter.report_errors(errors, step)

    def warn_about_key(self, key: str, message: str) -> None:
        """Warn once for each key and `message`, which continues a sentence after the key."""
        self._reporter.warn_about_key(key, None, message)

    def report_refused_counts(self) -> None:
        self._reporter.report_refused_counts()

    def remove_sinks(self, sink_class: type = object) -> None:
        for sink in self.sinks:
            if isinstance(sink, sink_class):
                self.remove_sink(sink)


class HostLogger(AdapterLogger):
    """A Logger for adapters, which is as permissive as the loggers that they replace.

    A bad value only warns, a missing step is 0, a fractional step is rounded toward zero, and
    logging can continue after `close`. An array is logged as its mean.
    """

    _policy = PERMISSIVE
    _run_record: HostRunRecord | None = None
    _end_finalizer: weakref.finalize[[], HostLogger] | None = None

    def __init__(self, directory: StrPath | None = None, **options: Any) -> None:
        """Take the arguments of Logger. With no directory and no sinks, it prints nothing."""
        options.setdefault("on_error", "warn")
        if directory is None:
            options.setdefault("sinks", [])
        super().__init__(directory, **options)
        weakref.finalize(self, self._reporter.report_refused_counts)  # Many hosts never close.

    def close(self, failure: str = "") -> None:
        """Release the files, and report how many values were refused. A `failure` is recorded."""
        if self._run_directory:
            self._run_directory.failure = failure
        self.release()
        if self._run_record:
            self._run_record.end(failure)
        self.report_refused_counts()

    def drain(self) -> None:
        """Wait until every point is in its file, as a host's `flush` does. Nothing is synced."""
        self._pending.wait()
        if writer_client.is_in_use() or self._dispatcher.has_failing_sink:
            self._lock.call(self._dispatcher.drain_sinks)

    def log_images(
        self, key: str, images: Any, step: Any, wall_time: Any, axes: str, value_range: Any = None
    ) -> None:
        """Log an array whose `axes` are named as in torch, such as "NCHW", or a list of images."""
        from safelog.logger.host_media import create_image_grid_record

        build = functools.partial(create_image_grid_record, images, axes, value_range)
        self.log_media("image", key, step, wall_time, build)

    def log_clips(
        self, key: str, clips: Any, step: Any, wall_time: Any, axes: str, options: dict[str, Any]
    ) -> None:
        """Log an array whose `axes` are named as in torch, or anything that `log_video` takes."""
        from safelog.logger.host_media import create_clips_record

        with contextlib.ExitStack() as cleanup:
            arguments = (clips, axes, options, self.stores, cleanup)
            build = functools.partial(create_clips_record, *arguments)
            self.log_media("video", key, step, wall_time, build)

    def log_video_file(self, key: str, file: Path, step: Any) -> None:
        from safelog.logger.host_media import create_video_file_record

        with contextlib.ExitStack() as cleanup:
            build = functools.partial(create_video_file_record, file, self.stores, cleanup)
            self.log_media("video", key, step, None, build)

    def record_start(self, sink: DirectorySink[Any], is_resume: bool = False) -> None:
        """Record in a safelog.json beside the sink's files how the run started, and later ended."""
        if is_reimporting_main():
            return
        directory, role = sink.place
        self._run_record = HostRunRecord(directory, role, is_resume)
        if self._end_finalizer:
            self._end_finalizer.detach()
        self._end_finalizer = weakref.finalize(self, self._run_record.end_unless_closed)


class AveragingLogger(HostLogger):
    """For hosts that accept a vector as a scalar, and show its mean.

    These hosts store each value during the call, so logging blocks on the device.
    """

    _policy = PERMISSIVE._replace(read_value=to_mean, read_step=tag_32_bit_steps(truncate_step))


_LOGGERS: weakref.WeakValueDictionary[str, HostLogger] = weakref.WeakValueDictionary()
_LOGGERS_LOCK = ReentrantLock()
_PRINT_REPORTER = Reporter()


def open_run(
    directory: StrPath, config: object = None, resume: bool = False
) -> tuple[HostLogger, Path]:
    """Return a logger that doesn't print, and the directory that it has locked."""
    logger = HostLogger(directory, config=config, resume=resume)
    logger.remove_sinks(ConsoleSink)
    assert logger._run_directory
    return logger, logger._run_directory.path


def shared_logger(path: StrPath, kind: type, **options: Any) -> tuple[HostLogger, Any]:
    """Return the logger that all writers of `path` in this process share, and its new sink.

    Hosts reopen a path without closing it. The sink is `kind(path, **options)`.
    """
    logger = _LOGGERS_LOCK.call(_LOGGERS.setdefault, os.path.realpath(path), HostLogger())
    return logger, logger.replace_sink(kind, lambda: kind(path, **options))


class suppress_print_errors:
    """Warn when a host's print fails: on a full disk, a closed pipe, or in a signal handler."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> bool:
        # The host raises NotImplementedError for an unsupported value, and that must propagate.
        if not isinstance(error, (OSError, RuntimeError)) or isinstance(error, NotImplementedError):
            return False
        reraise_user_exception(error)
        message = f"can't print the host's text: {error}. The run continues."
        _PRINT_REPORTER.warn_once(message, message)
        return True
