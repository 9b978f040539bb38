"""Output formats. Each subclasses the host's own, since the host and its users use isinstance."""

from __future__ import annotations

import io
import os
import sys
from typing import Any, Mapping

import numpy as np
from stable_baselines3.common import logger as host

from safelog.adapters import kit
from safelog.adapters.tensorboard import events
from safelog.adapters.tensorboard.writer import SummaryWriter
from safelog.errors import InputError
from safelog.system.signals import reraise_user_exception

_MEDIA_TYPES = (host.Video, host.Figure, host.Image, host.HParam)
_NUMBER_TYPES = frozenset({float, int})
_Values = Mapping[str, Any]


def make_output_format(_format: str, log_dir: str, log_suffix: str = "") -> Any:
    if _format == "stdout":
        return HumanOutputFormat(sys.stdout)
    if _format == "log":
        return HumanOutputFormat(kit.TextLog(os.path.join(log_dir, f"log{log_suffix}.txt")))
    if _format == "json":
        return JSONOutputFormat(os.path.join(log_dir, f"progress{log_suffix}.json"))
    if _format == "csv":
        return CSVOutputFormat(os.path.join(log_dir, f"progress{log_suffix}.csv"))
    if _format == "tensorboard":
        return TensorBoardOutputFormat(log_dir)
    raise InputError(f"expected stdout, log, json, csv or tensorboard as a format, got {_format!r}")


def _filter_row(key_values: _Values, key_excluded: _Values, format_name: str) -> dict[str, Any]:
    row = dict(key_values)
    for key, excluded in key_excluded.items():
        if excluded and format_name in excluded:
            row.pop(key, None)
    return row


class HumanOutputFormat(host.HumanOutputFormat):  # type: ignore[misc]
    """The host's table, widened where it would truncate two keys to the same text."""

    def __init__(self, filename_or_file: Any, max_length: int = 36) -> None:
        is_text_log = isinstance(filename_or_file, kit.TextLog)  # Version 2.0 would reject it.
        super().__init__(io.StringIO() if is_text_log else filename_or_file, max_length)
        if is_text_log:
            self.file = filename_or_file
            self.own_file = True

    def write(self, key_values: _Values, key_excluded: _Values, step: int = 0) -> None:
        with kit.suppress_print_errors():
            try:
                super().write(key_values, key_excluded, step)
            except ValueError as error:
                reraise_user_exception(error)
                self.max_length = 3 + max(map(len, key_values))
                super().write(key_values, key_excluded, step)

    def write_sequence(self, sequence: list[str]) -> None:
        with kit.suppress_print_errors():
            super().write_sequence(sequence)


class _RowFormat:
    _format: str
    file: Any

    def write(self, key_values: _Values, key_excluded: _Values, step: int = 0) -> None:
        row = _filter_row(key_values, key_excluded, self._format)
        media = []
        if not _NUMBER_TYPES.issuperset(map(type, row.values())):
            media = [row.pop(key) for key in list(row) if isinstance(row[key], _MEDIA_TYPES)]
        self.file.write_row(row)
        if media:
            raise host.FormatUnsupportedError([self._format], type(media[0]).__name__.lower())


class JSONOutputFormat(_RowFormat, host.JSONOutputFormat):  # type: ignore[misc]
    _format = "json"

    def __init__(self, filename: str) -> None:
        self.file = kit.ProgressJson(filename)


class CSVOutputFormat(_RowFormat, host.CSVOutputFormat):  # type: ignore[misc]
    _format = "csv"

    def __init__(self, filename: str) -> None:
        self.file = kit.ProgressCsv(filename)


class _Writer(SummaryWriter):
    _records_start = False  # `configure` records it, once for all formats.


class TensorBoardOutputFormat(host.TensorBoardOutputFormat):  # type: ignore[misc]
    def __init__(self, folder: str) -> None:
        self.writer = _Writer(folder)

    def record_start(self, is_resume: bool) -> None:
        logger: Any = self.writer._safelog
        logger.record_start(logger.sinks[0], is_resume)

    def write(self, key_values: _Values, key_excluded: _Values, step: int = 0) -> None:
        row = _filter_row(key_values, key_excluded, "tensorboard")
        numbers = {k: v for k, v in row.items() if isinstance(v, (float, int, np.number, np.bool_))}
        self.writer._safelog.log(numbers, step)
        for key in sorted(row.keys() - numbers.keys()):
            self._write_non_scalar(key, row[key], step)

    def _write_non_scalar(self, key: str, value: Any, step: int) -> None:
        if isinstance(value, str):
            self.writer.add_text(key, value, step)
        elif isinstance(value, host.Video):
            self.writer.add_video(key, value.frames, step, value.fps)
        elif isinstance(value, host.Figure):
            self.writer.add_figure(key, value.figure, step, close=value.close)
        elif isinstance(value, host.Image):
            self.writer.add_image(key, value.image, step, dataformats=value.dataformats)
        elif isinstance(value, host.HParam):
            events.log_hparams(self.writer._safelog, value.hparam_dict, value.metric_dict)
        elif hasattr(value, "shape"):
            self.writer.add_histogram(key, value, step)
