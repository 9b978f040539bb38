"""A host's progress files, shared within the process and written through a Logger."""

from __future__ import annotations

import json
from typing import Any, Mapping, Sequence

from safelog.adapters.kit.host_logger import shared_logger
from safelog.config.data_masking import mask_logged_data
from safelog.config.text_masking import mask_logged_text
from safelog.errors import InputError
from safelog.sinks.rows import Lines, LinesSink, Row, RowSink
from safelog.sinks.tensorboard import TensorBoardSink
from safelog.validation.nested import to_python
from safelog.validation.scalars import to_step

_TEXT_TYPES = frozenset({str, dict, list, tuple})


def _to_serializable(value: Any) -> Any:
    converted = to_python(value)
    return str(value) if converted is value else converted


_JSON_ENCODER = json.JSONEncoder(default=_to_serializable)


def _mask_row(row: Mapping[str, Any]) -> Any:
    return row if _TEXT_TYPES.isdisjoint(map(type, row.values())) else mask_logged_data(dict(row))


class HostFile:
    def __init__(self, path: str, sink_class: type, **options: Any) -> None:
        self.name = path
        self._logger, self._sink = shared_logger(path, sink_class, **options)

    def record_start(self, is_resume: bool = False) -> None:
        """Record the run's start in safelog.json. Call it on only one file per directory."""
        self._logger.record_start(self._sink, is_resume)

    def close(self) -> None:
        self._logger.close()


class ProgressCsv(HostFile):
    def __init__(self, path: str, newline: bytes = b"\n") -> None:
        super().__init__(path, RowSink, newline=newline)
        self.initial_row_count: int = self._sink.initial_row_count

    def write_row(self, row: dict[str, Any]) -> None:
        """Write `row`, which the caller must not mutate afterwards."""
        if row:
            self._logger.write(Row(_mask_row(row)))


class ProgressJson(HostFile):
    def __init__(self, path: str) -> None:
        super().__init__(path, LinesSink)

    def write_row(self, row: Mapping[str, Any]) -> None:
        self._logger.write(Lines(_JSON_ENCODER.encode(_mask_row(row)) + "\n", len(row)))


class TextLog(HostFile):
    """Replaces the file to which the host's own code prints its tables."""

    def __init__(self, path: str) -> None:
        super().__init__(path, LinesSink)
        self._buffer: list[str] = []

    def write(self, text: str) -> None:
        self._buffer.append(text)

    def flush(self) -> None:
        chunks, self._buffer = self._buffer, []
        self._logger.write(Lines(mask_logged_text("".join(chunks))))


class ProgressEvents(HostFile):
    """TensorBoard for a host that passes no step.

    The step is read from `step_key`, else from one of `default_keys`, else it is the row index.
    """

    def __init__(
        self, directory: str, step_key: str | None, default_keys: Sequence[str], row_index: int
    ) -> None:
        super().__init__(directory, TensorBoardSink)
        self._step_key = step_key
        self._candidate_keys = default_keys if step_key is None else [step_key]
        self._row_index = row_index
        self._last_step: int | None = None

    def write_row(self, row: Mapping[str, Any]) -> None:
        numbers = {key: cell for key, cell in row.items() if isinstance(cell, (float, int))}
        self._logger.log(numbers, self._read_step(row))

    def _read_step(self, row: Mapping[str, Any]) -> int:
        self._row_index += 1
        for key in filter(row.__contains__, self._candidate_keys):
            try:
                self._last_step = to_step(row[key])
                self._candidate_keys = [key]
                break
            except InputError:
                self._logger.warn_about_key(key, "is not a whole number, so it can't be the step")
        if self._last_step is not None:  # A row that lacks the key reuses the last step.
            return self._last_step
        if self._step_key is not None:
            message = "has not been recorded, so the step is the row index"
            self._logger.warn_about_key(self._step_key, message)
        return self._row_index - 1
