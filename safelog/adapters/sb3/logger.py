"""The host's Logger, with values captured at the call."""

from __future__ import annotations

import datetime
import os
import tempfile
from typing import Any, Iterable

from stable_baselines3.common import logger as host

from safelog.adapters.kit import Recorder
from safelog.adapters.sb3.formats import make_output_format
from safelog.system.files import StrPath
from safelog.system.process import get_rank
from safelog.system.signals import reraise_user_exception


def configure(
    folder: StrPath | None = None,
    format_strings: Iterable[str] | None = None,
    *,
    resume: bool = False,
) -> Logger:
    """Return a logger as the host's `configure` does, with the same defaults and files.

    Args:
        folder: The output directory. By default it is $SB3_LOGDIR, or else a temporary one.
        format_strings: Any of "stdout", "log", "csv", "json" and "tensorboard".
        resume: Whether training continues from a checkpoint. Each key's new points then supersede
            its older ones from the same step on, wherever safelog reads the directory.

    Returns:
        The logger, for `model.set_logger`.

    Example:
        >>> model.set_logger(configure("runs/ppo", ["stdout", "csv", "tensorboard"]))
    """
    if folder is None:
        default_name = datetime.datetime.now().strftime("SB3-%Y-%m-%d-%H-%M-%S-%f")
        folder = os.environ.get("SB3_LOGDIR", os.path.join(tempfile.gettempdir(), default_name))
    path = os.fspath(folder)
    os.makedirs(path, exist_ok=True)
    if format_strings is None:
        format_strings = os.environ.get("SB3_LOG_FORMAT", "stdout,log,csv").split(",")
    names = [name for name in format_strings if name and not (name == "stdout" and get_rank())]
    logger = Logger(path, [make_output_format(name, path) for name in names])
    for output in logger.output_formats:
        file = getattr(output, "file", output)
        if hasattr(file, "record_start"):
            file.record_start(resume)
            break
    if names not in ([], ["stdout"]):
        logger.log(f"Logging to {path}")
    return logger


class Logger(Recorder, host.Logger):  # type: ignore[misc]
    """Any scalar becomes a Python number, and an array a copy, when it is recorded."""

    def __init__(self, folder: str | None, output_formats: list[Any]) -> None:
        Recorder.__init__(self)
        host.Logger.__init__(self, folder, output_formats)

    def dump(self, step: int = 0) -> None:
        """Write to every format, and only then raise the first error that any of them raised."""
        if self.level == host.DISABLED:
            return
        if self.pending.entries_by_key:
            self.pending.wait()
        self.lock.call(self._write_row, step)

    def close(self) -> None:
        super().close()
        self.reporter.report_refused_counts()

    def _write_row(self, step: int) -> None:
        values, _, excluded = self.take_row()
        if excluded.keys() != values.keys():  # The host's formats require the same keys.
            excluded = {key: excluded.get(key, ("",)) for key in values}
        errors = []
        for output in self.output_formats:
            if isinstance(output, host.KVWriter):
                try:
                    output.write(values, excluded, step)
                except Exception as error:
                    reraise_user_exception(error)
                    errors.append(error)
        if errors:
            raise errors[0]
