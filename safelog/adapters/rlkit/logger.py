"""Patching rlkit's global logger in place, since its modules import it by name."""

from __future__ import annotations

import copy
import importlib
import re
from pathlib import Path
from typing import Any

import numpy as np

from safelog.adapters import kit
from safelog.adapters.rlkit.stats import flatten_numbers
from safelog.formats import step_columns
from safelog.system.signals import suppress
from safelog.system.synchronization import ReentrantLock, synchronized
from safelog.validation.nested import to_cell

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,399}")
_FLOAT = re.compile(r"-?(?:[0-9]+\.[0-9]+|[0-9](?:\.[0-9]+)?e[-+][0-9]{2,3}|inf|nan)")
_PATCHED_METHODS = (
    "record_tabular",
    "record_tabular_misc_stat",
    "dump_tabular",
    "log",
    "_add_output",
    "_remove_output",
    "reset",
)


def install(logger: Any = None, *, step_key: str | None = None) -> None:
    """Make rlkit's logger safe. Call it before or after `setup_logger`.

    TensorBoard's files go beside progress.csv.

    Args:
        logger: By default it is `rlkit.core.logger`.
        step_key: The key that holds the step. By default the count of exploration steps, or else
            a count of dumps.

    Example:
        >>> safelog.adapters.rlkit.install()
    """
    logger = logger or importlib.import_module("rlkit.core").logger
    if "_safelog" not in vars(logger):
        logger._safelog = _Patch(logger)
        for name in _PATCHED_METHODS:
            setattr(logger, name, getattr(logger._safelog, name))
    logger._safelog.step_key = step_key
    logger._safelog.sync_outputs(reopen=True)


class _Patch:
    """Methods that replace the host's, and delegate to the originals where those are safe."""

    def __init__(self, logger: Any) -> None:
        self._logger = logger
        self._host = {name: getattr(logger, name) for name in _PATCHED_METHODS}
        self.lock = ReentrantLock()
        self.step_key: str | None = None
        self._files: dict[str, tuple[kit.ProgressCsv, kit.ProgressEvents]] = {}

    def record_tabular(self, key: object, val: Any) -> None:
        # A float32 is not converted, since it prints with fewer digits.
        cell = val if type(val) is float or isinstance(val, np.floating) else to_cell(val)
        self.lock.call(self._host["record_tabular"], key, cell)

    def record_tabular_misc_stat(self, key: str, values: Any, placement: str = "back") -> None:
        self._host["record_tabular_misc_stat"](key, flatten_numbers(values), placement)

    @synchronized
    def dump_tabular(self, *args: Any, **kwargs: Any) -> None:
        # The row is removed before it is written, so that an interrupt can't duplicate it.
        printer = copy.copy(self._logger)
        printer._tabular, self._logger._tabular = self._logger._tabular, []
        printer._tabular_fds = {}
        if row := {key: _parse_cell(text) for key, text in printer._tabular}:
            for table, events in list(self._files.values()):
                table.write_row(row)
                events.write_row(row)
        type(printer).dump_tabular(printer, *args, **kwargs)

    def log(self, *args: Any, **kwargs: Any) -> None:
        with kit.suppress_print_errors():
            self._host["log"](*args, **kwargs)

    def reset(self) -> None:
        self._host["reset"]()
        self.sync_outputs()

    def _add_output(self, file_name: str, arr: Any, fds: Any, mode: str = "a") -> None:
        self._host["_add_output"](file_name, arr, fds, "a")  # Never "w": reopening appends.
        self.sync_outputs()

    def _remove_output(self, file_name: str, arr: Any, fds: Any) -> None:
        self._host["_remove_output"](file_name, arr, fds)
        self.sync_outputs()

    @synchronized
    def sync_outputs(self, reopen: bool = False) -> None:
        """Keep a CSV file and a TensorBoard run open for each CSV that the host lists."""
        host_files = self._logger._tabular_fds
        for name in self._files.keys() - host_files.keys():
            for file in self._files.pop(name):
                file.close()
        for name in host_files.keys() - ([] if reopen else self._files.keys()):
            with suppress(OSError):  # Write-once storage rejects the unused handle at close.
                host_files[name].close()  # Windows can't replace an open file.
            table = kit.ProgressCsv(name, b"\r\n")
            path = Path(name)
            if path.stem == "progress":
                table.record_start()
                directory = str(path.parent)
            else:  # Another table, such as a pretraining phase's, has its own steps.
                directory = str(path.parent / f"{path.stem}_tb")
            steps = self.step_key, step_columns.RLKIT, table.initial_row_count
            self._files[name] = table, kit.ProgressEvents(directory, *steps)


def _parse_cell(text: str) -> Any:
    """Return the number that the host formatted as `text`, or `text` if it isn't a number."""
    if _FLOAT.fullmatch(text):
        number = float(text)
        return number if "e" in text or repr(number) == text else text
    if _INTEGER.fullmatch(text):
        return int(text)
    return {"True": True, "False": False}.get(text, text)
