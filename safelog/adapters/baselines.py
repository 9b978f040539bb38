"""OpenAI baselines' logger module, or a project's own copy of it."""

from __future__ import annotations

import copy
import importlib
import os
import re
from typing import AbstractSet, Any, Mapping

from safelog.adapters import kit
from safelog.formats import step_columns
from safelog.validation.nested import to_cell

_FILE_NAMES = {"csv": "progress{}.csv", "json": "progress{}.json", "log": "log{}.txt"}


def install(module: Any = None, *, step_key: str | None = None) -> None:
    """Make baselines' logger safe, now and after every later `configure`.

    With any file format, TensorBoard events are also written to the subdirectory `tb`.

    Args:
        module: By default it is `baselines.logger`. It may be your project's own copy.
        step_key: The key that holds the step. By default a known step key, or else the row count.

    Example:
        >>> safelog.adapters.baselines.install(logger)
    """
    module = module or importlib.import_module("baselines.logger")
    if hasattr(module, "_safelog"):
        module._safelog.step_key = step_key
        return
    module._safelog = patch = _Patch(module, step_key)
    patch.patch_module()
    for logger in {module.Logger.CURRENT, module.Logger.DEFAULT} - {None}:
        patch.patch_existing_logger(logger)


class _Patch:
    def __init__(self, module: Any, step_key: str | None) -> None:
        self.step_key = step_key
        self._module = module
        self._host_make_format = module.make_output_format
        # The host picks writers by isinstance, and each copy of it has its own classes.
        self._writer_class = type("SafeWriter", (_Writer, module.KVWriter), {})
        self._table_class = type("SafeTable", (_Table, module.HumanOutputFormat), {})

    def patch_module(self) -> None:
        logger_class = self._module.Logger
        host_init = logger_class.__init__
        host_dumpkvs = logger_class.dumpkvs
        host_close = logger_class.close

        def initialize_logger(logger: Any, *args: Any, **kwargs: Any) -> None:
            host_init(logger, *args, **kwargs)
            self._attach_outputs(logger)

        def logkv_mean(logger: Any, key: str, val: Any) -> None:
            # The host's code reads its table directly, so no value may still be on a device.
            logger._safelog.record_mean(key, to_cell(val))

        def dump_row(logger: Any) -> Any:
            clone = copy.copy(logger)
            clone.name2val, clone.name2cnt, _ = logger._safelog.take_row()
            return host_dumpkvs(clone)

        def close(logger: Any) -> None:
            host_close(logger)
            if hasattr(logger, "_safelog"):
                logger._safelog.reporter.report_refused_counts()

        logger_class.__init__ = initialize_logger
        logger_class.close = close
        logger_class.dumpkvs = lambda logger: logger._safelog.lock.call(dump_row, logger)
        logger_class.logkv = lambda logger, key, val: logger._safelog.record(key, to_cell(val))
        logger_class.logkv_mean = logkv_mean
        self._module.make_output_format = self._make_format

    def patch_existing_logger(self, logger: Any) -> None:
        """Replace the writers of a logger that was configured before `install`."""
        for index, writer in enumerate(logger.output_formats):
            file = getattr(writer, "file", None)
            directory, name = os.path.split(str(getattr(file, "name", "")))
            for file_type, pattern in _FILE_NAMES.items():
                if match := re.fullmatch(pattern.format("(.*)"), name):
                    writer.close()
                    logger.output_formats[index] = self._make_format(file_type, directory, match[1])
            if name == "<stdout>" and type(writer) is self._module.HumanOutputFormat:
                writer.__class__ = self._table_class
        logger.name2val.update({key: to_cell(value) for key, value in logger.name2val.items()})
        self._attach_outputs(logger)

    def _make_format(self, format: str, ev_dir: str, log_suffix: str = "") -> Any:
        if format == "tensorboard":
            return self._writer_class(None, ev_dir, log_suffix)  # Opened once the CSV is known.
        if format not in _FILE_NAMES:
            writer = self._host_make_format(format, ev_dir, log_suffix)
            if type(writer) is self._module.HumanOutputFormat:
                writer.__class__ = self._table_class
            return writer
        path = os.path.join(ev_dir, _FILE_NAMES[format].format(log_suffix))
        if format == "log":
            table: Any = object.__new__(self._table_class)
            vars(table).update(file=kit.TextLog(path), own_file=True)
            table.log_location = ev_dir, log_suffix
            return table
        file = kit.ProgressCsv(path) if format == "csv" else kit.ProgressJson(path)
        return self._writer_class(file, ev_dir, log_suffix)

    def _attach_outputs(self, logger: Any) -> None:
        """Attach a recorder to the logger, and a TensorBoard writer if it has any file."""
        logger._safelog = kit.Recorder(logger.name2val, logger.name2cnt)
        writers = [writer for writer in logger.output_formats if hasattr(writer, "log_location")]
        if not writers or any(isinstance(writer.file, kit.ProgressEvents) for writer in writers):
            return
        for writer in writers:
            _, suffix = writer.log_location
            if writer.file and not suffix:  # The files with a suffix belong to other ranks.
                writer.file.record_start()
                break
        events = next((writer for writer in writers if writer.file is None), None)
        if events is None:
            events = self._writer_class(None, *writers[0].log_location)
            logger.output_formats = [*logger.output_formats, events]
        row_count = max(getattr(writer.file, "initial_row_count", 0) for writer in writers)
        directory, suffix = events.log_location
        path = os.path.join(directory, f"tb{suffix}")
        events.file = kit.ProgressEvents(path, self.step_key, step_columns.BASELINES, row_count + 1)


class _Writer:
    def __init__(self, file: Any, directory: str, suffix: str) -> None:
        self.file = file
        self.log_location = directory, suffix

    def writekvs(self, kvs: Mapping[str, Any]) -> None:
        self.file.write_row(dict(kvs))

    def close(self) -> None:
        self.file.close()


class _Table:
    """Fixes the host's table where it would raise, or truncate two keys to the same text."""

    _checked_keys: AbstractSet[str] = frozenset()

    def writekvs(self, kvs: Mapping[str, Any]) -> None:
        host: Any = super()
        if not kvs.keys() <= self._checked_keys:
            keys = self._checked_keys = set(kvs)
            if len(set(map(host._truncate, keys))) < len(keys):
                self._truncate = lambda text: text if text in keys else host._truncate(text)
        printable = {k: str(v) if hasattr(v, "shape") else v for k, v in kvs.items()}
        with kit.suppress_print_errors():
            host.writekvs(printable)
