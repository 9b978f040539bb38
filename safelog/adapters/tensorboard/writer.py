"""SummaryWriter, with the methods that use safelog's validation."""

from __future__ import annotations

import itertools
import operator
import os
import socket
import time
from array import array
from typing import TYPE_CHECKING, Any, Mapping, Sequence, TypeVar

from safelog.adapters.kit import HostLogger, shared_logger
from safelog.adapters.tensorboard import events, figures
from safelog.adapters.tensorboard.delegation import DelegatedMethods
from safelog.adapters.tensorboard.file_writer import FileWriter
from safelog.adapters.tensorboard.x_methods import TensorboardXMethods
from safelog.errors import InputError
from safelog.formats.summaries import RawEvent, encode_purge_event
from safelog.pickling import Picklable
from safelog.records import Scalars
from safelog.sinks.null import NullSink
from safelog.sinks.tensorboard import Subrun, TensorBoardSink
from safelog.sinks.video import FallbackVideoSink, VideoSink
from safelog.system.files import StrPath, check_local_path
from safelog.validation.scalars import truncate_step
from safelog.video import Recording

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from safelog.video import GridOptions


_Self = TypeVar("_Self", bound="SummaryWriter")
_MAGNITUDES = list(itertools.accumulate([1e-12] + [1.1] * 773, operator.mul))
_DEFAULT_BINS = [*(-edge for edge in reversed(_MAGNITUDES)), 0, *_MAGNITUDES]


class SummaryWriter(DelegatedMethods, TensorboardXMethods, Picklable):
    """Takes the calls of torch's SummaryWriter. A bad value warns once for its tag.

    The methods have torch's arguments, and their keyword-only arguments are tensorboardX's.

    Args:
        log_dir: The directory for the event files. By default it is `runs/<time>_<host><comment>`.
        comment: The suffix of that default name.
        purge_step: TensorBoard hides earlier points from this step on, as after a crash.
        max_queue, flush_secs: Not used, since each call is saved before it returns.
        filename_suffix: Added to the end of each event file's name.
        logdir: tensorboardX's name for `log_dir`.
        write_to_disk: If False, nothing is written.
        comet_config: It must be None or disabled, since nothing is forwarded to Comet.

    Example:
        >>> with SummaryWriter("runs/ppo") as writer:
        ...     writer.add_scalar("loss", loss, step)
    """

    _records_start = True

    def __init__(
        self,
        log_dir: StrPath | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
        *,
        logdir: StrPath | None = None,
        write_to_disk: bool = True,
        comet_config: Mapping[str, Any] | None = None,
    ) -> None:
        if comet_config and not comet_config.get("disabled", False):
            raise InputError("safelog can't forward to Comet; omit comet_config")
        default_name = f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        self.log_dir = self.logdir = log_dir or logdir or os.path.join("runs", default_name)
        check_local_path(self.log_dir)
        self.purge_step = None
        self.max_queue = max_queue
        self.flush_secs = flush_secs
        self.filename_suffix = filename_suffix
        self.default_bins = list(_DEFAULT_BINS)
        self._write_to_disk = write_to_disk
        self._curves = {}
        self._safelog, directory = self._open()
        self._event_directory = str(directory)
        self.file_writer: FileWriter | None = None
        self.all_writers: dict[str, FileWriter] | None = None
        self._get_file_writer()
        if purge_step is not None:
            event = RawEvent(encode_purge_event(truncate_step(purge_step), time.time()))
            for _ in range(2):  # TensorBoard's Python server ignores the first one.
                self._safelog.write(event)

    def get_logdir(self) -> StrPath:
        """Return the directory that the writer was given."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: Any = None,
        new_style: bool = False,
        double_precision: bool = False,
        *,
        display_name: str = "",
        summary_description: str = "",
    ) -> None:
        """Log one number, from Python, numpy, torch or JAX."""
        record_factory: Any = Scalars
        if new_style or display_name or summary_description:
            bits = (64 if double_precision else 32) if new_style else 0
            record_factory = events.create_styled_factory(bits, display_name, summary_description)
        self._safelog.log_scalars({tag: scalar_value}, global_step, walltime, record_factory)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Any = None,
        walltime: Any = None,
    ) -> None:
        """Log several curves on one chart, each as a run in a subdirectory."""
        walltime = time.time() if walltime is None else walltime
        for tag, value in tag_scalar_dict.items():
            names = (str(main_tag), str(tag))
            if names not in self._curves:
                chart = self._clean_tag(names[0])
                subdirectory = self._format_subdirectory(*names)
                curve = events.Curve("/".join(names), chart, subdirectory, array("d"))
                self._curves.setdefault(names, curve)
            events.log_curve(self._safelog, self._curves[names], value, global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Mapping[str, list[Any]] | None = None,
        run_name: str | None = None,
        global_step: Any = None,
        *,
        name: str | None = None,
    ) -> None:
        """Log hyperparameters and final scores as a row of TensorBoard's hparams table."""
        if not (isinstance(hparam_dict, Mapping) and isinstance(metric_dict, Mapping)):
            raise TypeError("hparam_dict and metric_dict should be dictionaries")
        name = str(run_name or name or time.time())
        if os.path.isabs(name):  # A common way to keep the row in the run's own directory.
            name = os.path.relpath(name, self.log_dir).replace(os.sep, "/")
        table = hparam_dict, metric_dict, hparam_domain_discrete
        events.log_hparams(self._safelog, *table, global_step, name)
        scores = {self._clean_tag(key): score for key, score in metric_dict.items()}
        self._safelog.log_scalars(
            scores, global_step, None, lambda *fields: Subrun(name, Scalars(*fields))
        )

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: Any = None,
        max_bins: int | None = None,
    ) -> None:
        """Log the distribution of an array's finite values."""
        if isinstance(bins, str) and bins == "tensorflow":
            bins = self.default_bins
        options = {"bins": bins, "max_bins": max_bins, "wall_time": walltime}
        self._safelog.log_histogram(self._clean_tag(tag), values, global_step, **options)

    def add_histogram_raw(
        self,
        tag: str,
        min: Any,
        max: Any,
        num: Any,
        sum: Any,
        sum_squares: Any,
        bucket_limits: Sequence[Any],
        bucket_counts: Sequence[Any],
        global_step: Any = None,
        walltime: Any = None,
    ) -> None:
        """Log a histogram whose buckets you have counted yourself."""
        totals = {"min": min, "max": max, "num": num, "sum": sum, "sum_squares": sum_squares}
        buckets = bucket_limits, bucket_counts
        events.log_raw_histogram(self._safelog, tag, global_step, walltime, *buckets, **totals)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: Any = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log one image, whose axes `dataformats` names."""
        tag = self._clean_tag(tag)
        self._safelog.log_images(tag, img_tensor, global_step, walltime, dataformats)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: Any = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Log a batch of images as a grid."""
        SummaryWriter.add_image(self, tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: Any = None,
        close: bool = True,
        walltime: Any = None,
    ) -> None:
        """Log a matplotlib figure, or a list of them, as an image."""
        if isinstance(figure, list):
            batch = [figures.render_figure(item, close).transpose(2, 0, 1) for item in figure]
            self.add_image(tag, batch, global_step, walltime, dataformats="NCHW")
        else:
            image = figures.render_figure(figure, close).transpose(2, 0, 1)
            self.add_image(tag, image, global_step, walltime, dataformats="CHW")

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Any = None,
        fps: float = 4,
        walltime: Any = None,
        *,
        dataformats: str = "NTCHW",
        **options: Unpack[GridOptions],
    ) -> None:
        """Log (N, T, C, H, W), or anything that `Logger.log_video` takes, with its options."""
        if not self._write_to_disk:
            return
        # A recording's own frame rate overrides torch's default.
        merged = {**options, "fps": None if isinstance(vid_tensor, Recording) and fps == 4 else fps}
        if self._safelog.stores.isdisjoint({"mp4", *FallbackVideoSink.stores}):
            sink = FallbackVideoSink(self._event_directory, subfolder="videos")
            self._safelog.replace_sink(VideoSink, lambda: sink)
        self._safelog.log_clips(
            self._clean_tag(tag), vid_tensor, global_step, walltime, dataformats, merged
        )

    def add_text(
        self, tag: str, text_string: str, global_step: Any = None, walltime: Any = None
    ) -> None:
        """Log a string, which TensorBoard shows as Markdown."""
        self._safelog.log_text(f"{tag}/text_summary", text_string, global_step, wall_time=walltime)

    def flush(self) -> None:
        """Wait until every event is in its file. Like torch's, it doesn't sync the disk."""
        self._safelog.drain()

    def close(self) -> None:
        """Release the files. As with torch, a later call opens a new one."""
        self._safelog.close()
        self.file_writer = self.all_writers = None

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        curves = {names: tuple(curve) for names, curve in list(self._curves.items())}
        return {**vars(self), "_curves": curves, "file_writer": None, "all_writers": None}

    def _restore_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state, file_writer=None)
        self._curves = {names: events.Curve(*fields) for names, fields in self._curves.items()}
        self._get_file_writer()

    def _open(self) -> tuple[HostLogger, StrPath]:
        if not self._write_to_disk:
            return HostLogger(sinks=[NullSink()]), self.log_dir
        suffix = self.filename_suffix
        logger, sink = shared_logger(self.log_dir, TensorBoardSink, filename_suffix=suffix)
        if self._records_start:
            logger.record_start(sink)
        return logger, sink.folder

    def _clean_tag(self, tag: str) -> str:
        return tag

    def _format_subdirectory(self, main_tag: str, tag: str) -> str:
        return f"{main_tag.replace('/', '_')}_{tag}"

    def _get_file_writer(self) -> FileWriter:
        file_writer = self.file_writer or FileWriter(self._safelog, self._event_directory)
        self.file_writer = file_writer
        self.all_writers = {self._event_directory: file_writer}
        return file_writer
