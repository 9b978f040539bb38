"""Logger: values in, checked records out to the sinks."""

from __future__ import annotations

import contextlib
import functools
import os
import time
import weakref
from typing import (
    TYPE_CHECKING,
    Any,
    Callable,
    Collection,
    Hashable,
    Iterable,
    Literal,
    Mapping,
    TypeVar,
)

from safelog import pickling
from safelog.config.serialization import merge_configs, serialize_config
from safelog.devices.pending_queue import PendingQueue
from safelog.devices.pending_value import PendingValue, resolve_value
from safelog.errors import EmptyInputError, InputError, SafelogError, WriteError, warn
from safelog.logger import media
from safelog.logger.dispatcher import Dispatcher
from safelog.logger.scalar_writer import RecordFactory, ScalarWriter
from safelog.logger.series import split_series
from safelog.records import Config, Media, Record, Resume, Scalars, Series, Sink
from safelog.sinks.defaults import open_sinks
from safelog.sinks.run_directory import RunDirectory
from safelog.system.files import StrPath
from safelog.system.signals import reraise_user_exception
from safelog.system.synchronization import ReentrantLock
from safelog.validation.arrays import to_column, to_real_array, to_steps
from safelog.validation.keys import to_key
from safelog.validation.policy import STRICT
from safelog.validation.reporter import Reporter, format_point
from safelog.validation.scalars import STEP_LIMIT, to_float
from safelog.validation.validator import CheckedValues, MetricValidator

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from safelog.video import GridOptions, VideoOptions

_Self = TypeVar("_Self", bound="Logger")
_MAX_UNPICKLED_LOGGERS = 16
_UNPICKLED_LOGGERS: dict[bytes, Logger] = {}
"""A pool pickles the logger with every task, and those copies share one set of files."""


class Logger:
    """Writes numbers, videos and other data. Each call is saved before it returns.

    It can be shared between threads, called from a signal handler, used in a forked child, and
    pickled for a spawned one. Close it, or use it in a `with` block.

    Args:
        directory: The run's directory. It gets metrics.jsonl, TensorBoard's files, videos and the
            config. Values are also printed. With no directory and no sinks, that is all.
        sinks: Where to write, in place of those defaults. See `safelog.sinks`.
        config: The run's settings: a mapping, a namespace, a dataclass or a Hydra config.
        resume: Pass True to continue from a checkpoint. Each key's new points then replace its
            older ones from the same step on.
        on_error: "raise" makes a bad value raise InputError. "warn" gives one warning for each key.

    Example:
        >>> with Logger("runs/ppo/seed1", config={"lr": 3e-4, "seed": 1}) as logger:
        ...     logger.log({"loss": loss}, step)
    """

    _policy = STRICT

    def __init__(
        self,
        directory: StrPath | None = None,
        *,
        sinks: Iterable[Sink] | None = None,
        config: object = None,
        resume: bool = False,
        on_error: Literal["raise", "warn"] = "raise",
    ) -> None:
        reporter = Reporter(on_error)
        stored_config = {} if config is None else self._serialize_config(config)
        if hasattr(sinks, "write"):
            raise InputError("expected a list of sinks, got one sink; write sinks=[sink]")
        run_directory = None
        if directory is not None:
            run_directory = RunDirectory(directory, stored_config, resume)
        self._create_components(
            open_sinks(run_directory, sinks), reporter, stored_config, run_directory
        )
        self._is_resume = resume
        for record in self._list_initial_records():
            self.write(record)

    @property
    def refused(self) -> dict[str, int]:
        """How many values of each key were refused with a warning."""
        return dict(self._reporter.refused)

    @property
    def sinks(self) -> list[Sink]:
        return self._dispatcher.sinks

    @property
    def stores(self) -> frozenset[str]:
        """The types of data that at least one sink keeps."""
        return self._dispatcher.stores

    def log(self, metrics: Mapping[Any, Any], step: Any, *, wall_time: float | None = None) -> None:
        """Write numbers. If some are bad, the good ones are written before the error is raised.

        Args:
            metrics: Maps each key to one number: from Python, numpy, torch or JAX, on any device.
                Nested mappings give keys such as `train/loss`.
            step: A whole number, such as the count of environment steps.
            wall_time: The time in seconds since 1970. By default it is now.

        Example:
            >>> logger.log({"loss": loss, "eval": {"return": 21.5}}, step=1000)
        """
        self._log_scalars(metrics, step, wall_time)

    def log_series(
        self, metrics: Mapping[Any, Any], steps: Any, *, wall_time: float | None = None
    ) -> None:
        """Write many steps at once, much faster than a loop of `log` calls.

        Args:
            metrics: Maps each key to a 1-D array or a list, as long as `steps`.
            steps: A 1-D array of whole numbers.
            wall_time: The time in seconds since 1970. By default it is now.

        Example:
            >>> logger.log_series({"loss": losses}, steps=2048 * np.arange(len(losses)))
        """
        try:
            raw_steps = to_real_array(steps)
            step_count = len(to_steps(raw_steps))
            timestamp = _read_time(wall_time)
        except InputError as error:
            self._reporter.report_errors({"steps": str(error)})
            return
        checked = self._validator.validate_arrays(metrics, lambda _, v: to_column(v, step_count))
        self._pending.wait()  # Each key's values stay in order.
        unwrapper = self._scalar_writer.step_unwrapper
        steps = unwrapper.unwrap_steps(raw_steps, checked.values)
        for series in split_series(checked.values, steps, timestamp, self._reporter):
            self.write(series)
        unwrapper.report_overflow()
        checked.report_to(self._reporter)

    def log_config(self, config: object) -> None:
        """Add entries to the run's config, or change them. Nested mappings are merged.

        Args:
            config: A mapping, a namespace, a dataclass or a Hydra config. Secrets are masked.

        Raises:
            InputError: Without `resume`, an earlier job in this directory stored another value.

        Example:
            >>> logger.log_config({"env": {"observation_size": 17}})
        """
        self._lock.call(self._merge_config, self._serialize_config(config))

    def log_video(
        self,
        key: str,
        value: object,
        step: Any,
        *,
        wall_time: float | None = None,
        **options: Unpack[VideoOptions],
    ) -> None:
        """Write episodes side by side, as an MP4 and as a preview in TensorBoard.

        Args:
            key: The name under which it is shown.
            value: What `play` returns, one clip, a batch, or a list or generator of episodes. An
                episode is an array, or a list or generator of frames.
            step: A whole number, such as the count of environment steps.
            wall_time: The time in seconds since 1970. By default it is now.
            fps: The frames a second. By default it is the environment's for `play`, and else 30.
            rows, columns: The grid's shape. By default it is near-square.
            order: "row" or "column": the direction in which the grid is filled.
            border, border_color: The pixels around each tile, and their grey level or (R, G, B).
            captions: A string or a number for each episode.
            scale: A whole number by which each pixel is enlarged.
            min_length: The fewest frames that the grid has.
            layout: "HWC", "CHW" or "HW", if the shape of a frame leaves that open.
            value_range: The values for black and white, if not 0 and 1 (floats) or 0 and 255.

        Example:
            >>> logger.log_video("eval", episodes, step, fps=20, captions=returns)
        """
        with contextlib.ExitStack() as cleanup:
            build = functools.partial(
                media.create_video_record, value, {**options}, self.stores, cleanup
            )
            self._log_media("video", key, step, wall_time, build)

    def log_image(
        self,
        key: str,
        value: object,
        step: Any,
        *,
        wall_time: float | None = None,
        **options: Unpack[GridOptions],
    ) -> None:
        """Write one image, or a batch of images as a grid.

        Args:
            key: The name under which it is shown.
            value: An array, a tensor or a PIL image, or a batch or list of those.
            step: A whole number, such as the count of environment steps.
            wall_time: The time in seconds since 1970. By default it is now.
            options: Those of `log_video` other than `fps`, such as `layout` and `value_range`.

        Example:
            >>> logger.log_image("observation", observation, step, layout="CHW")
        """
        build = functools.partial(media.create_image_record, value, options)
        self._log_media("image", key, step, wall_time, build)

    def log_histogram(
        self,
        key: str,
        value: object,
        step: Any,
        *,
        bins: Any = 64,
        max_bins: int | None = None,
        wall_time: float | None = None,
    ) -> None:
        """Write the distribution of an array's values. NaN and infinite ones are left out.

        Args:
            key: The name under which it is shown.
            value: An array or a tensor of any shape.
            step: A whole number, such as the count of environment steps.
            bins: A number of bins, their edges, or one of numpy's rules such as "auto".
            max_bins: If there are more bins than this, neighbours are merged.
            wall_time: The time in seconds since 1970. By default it is now.

        Example:
            >>> logger.log_histogram("advantages", advantages, step)
        """
        build = functools.partial(media.create_histogram_record, value, bins, max_bins)
        self._log_media("histogram", key, step, wall_time, build)

    def log_text(self, key: str, value: str, step: Any, *, wall_time: float | None = None) -> None:
        """Write a string, which TensorBoard shows as Markdown.

        Args:
            key: The name under which it is shown.
            value: The text.
            step: A whole number, such as the count of environment steps.
            wall_time: The time in seconds since 1970. By default it is now.

        Example:
            >>> logger.log_text("notes", "Switched to the hard level.", step)
        """
        self._log_media(
            "text", key, step, wall_time, functools.partial(media.create_text_record, value)
        )

    def add_sink(self, sink: Sink) -> None:
        """Send later records to one more sink. It first gets the config.

        Args:
            sink: Any object with `write(record)` and `close()`.

        Example:
            >>> logger.add_sink(safelog.sinks.CsvSink("runs/ppo/progress.csv"))
        """
        self._lock.call(lambda: self._dispatcher.add_sink(sink, self._list_initial_records()))

    def remove_sink(self, sink: Sink) -> None:
        """Close a sink and send it no more. It warns if some scalars never reached that sink.

        Args:
            sink: One of `logger.sinks`.

        Example:
            >>> logger.remove_sink(sink)
        """
        self._pending.wait()
        self._lock.call(self._dispatcher.remove_sink, sink)

    def replace_sink(self, kind: type, open_sink: Callable[[], Sink]) -> Any:
        """Put a new sink in place of an old one, or add it if there is no old one.

        The old sink is closed first, so the new one can have its directory. No point that another
        thread logs falls between the two.

        Args:
            kind: The old sink's class.
            open_sink: Makes the new sink. If it raises, the old one stays.

        Returns:
            The new sink.

        Example:
            >>> logger.replace_sink(CsvSink, lambda: CsvSink("runs/phase2.csv"))
        """
        self._pending.wait()
        replace = functools.partial(self._dispatcher.replace_sink, kind, open_sink)
        return self._lock.call(lambda: replace(self._list_initial_records()))

    def write(self, record: Record) -> None:
        """Send a finished record to the sinks, unchecked. This is for adapters.

        Args:
            record: One of the classes in `safelog.records`.

        Example:
            >>> logger.write(Scalars(step=1, time=time.time(), values={"loss": 0.5}))
        """
        if type(record) is Series:
            self._lock.call(self._dispatcher.write_series, record)
        else:
            self._lock.call(self._dispatcher.write_record, record)

    def flush(self) -> bool:
        """Wait until every point is in its file, and sync the files to disk.

        A kill loses nothing even without this. It is for power cuts, and before you copy the files.

        Returns:
            Whether every scalar so far is in its file. If not, there has been a warning, or the
            call came from a JAX callback or a signal handler and couldn't wait.

        Example:
            >>> logger.flush()
        """
        has_all_values = self._pending.wait()
        return self._lock.call(self._dispatcher.flush_sinks) and has_all_values

    def release(self) -> None:
        """Close the files for now. A later call opens them again. It warns where `close` raises."""
        self._pending.wait()
        self._lock.call(self._dispatcher.release_sinks)

    def close(self) -> None:
        """Write what is left and release the files.

        Raises:
            WriteError: Some scalars are not in their files.
        """
        while self._pending.wait():
            if self._lock.call(self._try_close_sinks):
                return
        raise SafelogError("can't close in a JAX callback while logged values are being computed")

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        try:
            self.close()
        except WriteError as error:
            if error_type is None:
                raise
            warn(str(error))  # Raising would replace the exception that is propagating.

    def __reduce__(self) -> tuple[Any, ...]:
        class_id = next(filter(None, map(pickling.get_class_id, type(self).__mro__)))
        sinks = self._dispatcher.create_worker_sinks()
        arguments = (class_id, self._identity, sinks, self._reporter.on_error, self._config)
        return pickling.create_object, arguments

    @classmethod
    def _create_unpickled(
        cls, identity: bytes, sinks: list[Sink], on_error: str, config: dict[str, Any]
    ) -> Logger:
        logger = _UNPICKLED_LOGGERS.pop(identity, None)
        if logger is None or logger._dispatcher.is_closed:
            logger = object.__new__(cls)
            logger._create_components(sinks, Reporter(on_error), config, run_directory=None)
        _UNPICKLED_LOGGERS[identity] = logger
        if len(_UNPICKLED_LOGGERS) > _MAX_UNPICKLED_LOGGERS:
            del _UNPICKLED_LOGGERS[next(iter(_UNPICKLED_LOGGERS))]
        return logger

    def _create_components(
        self,
        sinks: list[Sink],
        reporter: Reporter,
        config: dict[str, Any],
        run_directory: RunDirectory | None,
    ) -> None:
        self._reporter = reporter
        self._config = config
        self._run_directory = run_directory
        self._is_resume = False
        self._identity = os.urandom(16)
        self._lock = ReentrantLock()
        self._validator = MetricValidator(self._policy)
        self._dispatcher = Dispatcher(sinks)
        self._scalar_writer = ScalarWriter(self._dispatcher, self._lock, reporter)
        write_scalars = self._scalar_writer.write_scalars
        self._pending = PendingQueue(write_scalars, reporter.warn_of_error, self._lock)
        components = (self._pending, self._dispatcher, run_directory)
        self._finalizer = weakref.finalize(self, _flush_unclosed_logger, *components)

    def _log_scalars(
        self,
        metrics: Any,
        step: Any,
        wall_time: Any = None,
        record_factory: RecordFactory = Scalars,
    ) -> Record | None:
        """Return the record, or None if nothing was accepted or the values are pending."""
        values = self._validator.try_convert_scalars(metrics)
        is_plain_step = type(step) is int and 0 <= step < STEP_LIMIT
        if values and is_plain_step and wall_time is None and not self._pending.entries_by_key:
            return self._scalar_writer.write_scalars(values, step, time.time(), record_factory)

        checked = CheckedValues(values) if values else self._validator.validate_scalars(metrics)
        try:
            timestamp = _read_time(wall_time)
            step = step if is_plain_step else self._policy.read_step(step)
        except InputError as error:
            checked.refuse_all(error)
        record = None
        is_pending = checked.has_pending or isinstance(step, PendingValue)
        must_queue = is_pending or not self._pending.entries_by_key.keys().isdisjoint(
            checked.values
        )
        if checked.values and must_queue:
            self._pending.put(checked.values, step, timestamp, record_factory)
            self._pending.deliver_promptly()
        elif checked.values:
            record = self._scalar_writer.write_scalars(
                checked.values, step, timestamp, record_factory
            )
        if checked.errors or checked.warnings:
            checked.report_to(self._reporter, step)
        return record

    def _log_media(
        self, media_type: str, key: object, step: Any, wall_time: Any, build: media.RecordBuilder
    ) -> None:
        """Check the key and step, then write the record that `build` creates for them.

        It is built outside the lock, so that a long video blocks no other thread.
        """
        self._dispatcher.check_open()
        checked = CheckedValues({})
        try:
            key = self._validator.resolve_key(to_key(key), media_type, checked)
            step = self._read_step(step, [key])
            warn_about_key = functools.partial(self._reporter.warn_about_key, key, step)
            record = build((key, step, _read_time(wall_time)), warn_about_key)
        except EmptyInputError as error:
            reraise_user_exception(error)
            warn_about_key(f"is left out: {error}")
            if self._policy.is_permissive:
                self._reporter.refused[str(key)] += 1  # For the count at close.
        except InputError as error:
            reraise_user_exception(error)
            self._reporter.report_errors({str(key): str(error)}, step)
        except (OSError, WriteError) as error:
            reraise_user_exception(error)
            warn(f"could not write the {media_type} {format_point(str(key), step)}: {error}")
        else:
            self._validator.media_types[key] = media_type
            self.write(record)
            checked.report_to(self._reporter, step)
            if isinstance(record, Media) and self.stores.isdisjoint(record.kinds):
                warn_about_key(f"is not kept: no sink stores {media_type}s")

    def _read_step(self, value: Any, keys: Collection[Hashable]) -> int:
        """Return the step for `keys` as an int. It waits for a device, and corrects an overflow."""
        unwrapper = self._scalar_writer.step_unwrapper
        step = unwrapper.unwrap_step(resolve_value(self._policy.read_step(value)), keys)
        unwrapper.report_overflow()
        return step

    def _serialize_config(self, config: object) -> dict[str, Any]:
        return serialize_config(config, not self._policy.is_permissive)

    def _merge_config(self, entries: dict[str, Any]) -> None:
        if self._run_directory:
            self._run_directory.check_logged_config(entries)
        merged = merge_configs(self._config, entries)
        if merged != self._config:
            self._config = merged
            self.write(Config(merged))

    def _list_initial_records(self) -> list[Record]:
        records: list[Record] = []
        if self._config:
            records.append(Config(self._config))
        if self._is_resume:
            records.append(Resume())
        return records

    def _try_close_sinks(self) -> bool:
        """Return False, and close nothing, if another thread has logged a pending value."""
        if self._pending.entries_by_key:
            return False
        if not self._dispatcher.is_closed:
            self._finalizer.detach()
            self._dispatcher.close_sinks()
        return True


def _read_time(wall_time: Any) -> float:
    return time.time() if wall_time is None else to_float(wall_time)


def _flush_unclosed_logger(
    pending: PendingQueue, dispatcher: Dispatcher, run_directory: RunDirectory | None
) -> None:
    """Called when a logger that was not closed is discarded, or at exit."""
    pending.wait()
    pending.lock.call(dispatcher.flush_unclosed_sinks)
    if run_directory:
        pending.lock.call(run_directory.record_end)
