"""The one function that safelog's pickles name, so that they outlive changes to its modules.

A pickle holds a class id and plain data. Never rename `create_object`, or reuse an id.
"""

from __future__ import annotations

import importlib
from typing import Any, Callable

_CLASS_PATHS = {
    "aggregator": "safelog.aggregate.aggregator:Aggregator",
    "episode_tracker": "safelog.aggregate.episode_tracker:EpisodeTracker",
    "logger": "safelog.logger.logger:Logger",
    "adapter_logger": "safelog.adapters.kit.host_logger:AdapterLogger",
    "host_logger": "safelog.adapters.kit.host_logger:HostLogger",
    "averaging_logger": "safelog.adapters.kit.host_logger:AveragingLogger",
    "console_sink": "safelog.sinks.console:ConsoleSink",
    "csv_sink": "safelog.sinks.csv:CsvSink",
    "document_sink": "safelog.sinks.documents:DocumentSink",
    "jsonl_sink": "safelog.sinks.jsonl:JsonlSink",
    "lines_sink": "safelog.sinks.rows:LinesSink",
    "null_sink": "safelog.sinks.null:NullSink",
    "row_sink": "safelog.sinks.rows:RowSink",
    "run_directory": "safelog.sinks.run_directory:RunDirectory",
    "tensorboard_sink": "safelog.sinks.tensorboard:TensorBoardSink",
    "unavailable_sink": "safelog.sinks.null:UnavailableSink",
    "summary_writer": "safelog.adapters.tensorboard.writer:SummaryWriter",
    "x_summary_writer": "safelog.adapters.tensorboard.x_writer:SummaryWriter",
    "skrl_summary_writer": "safelog.adapters.tensorboard.skrl_writer:SummaryWriter",
    "sb3_summary_writer": "safelog.adapters.sb3.formats:_Writer",
    "run_writer": "safelog.adapters.tensorboard.run_writer:RunWriter",
    "fallback_video_sink": "safelog.sinks.video:FallbackVideoSink",
    "video_sink": "safelog.sinks.video:VideoSink",
    "pymarl_logger": "safelog.adapters.pymarl.logger:Logger",
    "pymarl2_logger": "safelog.adapters.pymarl.logger:Pymarl2Logger",
    "pymarl_points": "safelog.adapters.pymarl.stats:Points",
    "pymarl_sacred_output": "safelog.adapters.pymarl.sacred_output:SacredOutput",
    "wandb_definitions": "safelog.adapters.wandb.axes:Definitions",
    "wandb_history": "safelog.adapters.wandb.history:History",
    "wandb_key_types": "safelog.adapters.wandb.values:KeyTypes",
    "wandb_metric": "safelog.adapters.wandb.axes:Metric",
    "wandb_row": "safelog.adapters.wandb.history:_Row",
    "wandb_run": "safelog.adapters.wandb.runs:Run",
    "wandb_saved_dict": "safelog.adapters.wandb.mappings:SavedDict",
}
_CLASS_IDS = {path: class_id for class_id, path in _CLASS_PATHS.items()}

STATE_MIGRATIONS: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {}
"""By class name, the function that upgrades an older release's state and leaves others alone."""


class Picklable:
    """Pickles as its class id, or as its class if a user has defined that, and its state."""

    @classmethod
    def _create_unpickled(cls, *args: Any) -> Any:
        return object.__new__(cls)

    def __reduce__(self) -> tuple[Any, ...]:
        return create_object, (get_class_id(type(self)) or type(self),), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return dict(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        for base in reversed(type(self).__mro__):
            if base.__module__.startswith("safelog.") and base.__name__ in STATE_MIGRATIONS:
                state = STATE_MIGRATIONS[base.__name__](dict(state))
        self._restore_state(dict(state))

    def _restore_state(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)


def create_object(class_id: str | type[Picklable], *args: Any) -> Any:
    object_class = import_class(_CLASS_PATHS[class_id]) if isinstance(class_id, str) else class_id
    return object_class._create_unpickled(*args)


def get_class_id(object_class: type) -> str | None:
    return _CLASS_IDS.get(f"{object_class.__module__}:{object_class.__qualname__}")


def import_class(path: str) -> Any:
    module_name, _, class_name = path.partition(":")
    return getattr(importlib.import_module(module_name), class_name)
