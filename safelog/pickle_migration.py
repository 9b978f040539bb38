"""Loading the pickles of 0.1.0 and 0.2.0, which name their modules and private attributes."""

from __future__ import annotations

import functools
import sys
from types import ModuleType, SimpleNamespace
from typing import Any, Callable

from safelog import pickling
from safelog.aggregate.reducers import Summary
from safelog.logger import Logger


class _SinkGroup:
    """Held the file sinks of a sacred run's worker."""

    _sinks: list[Any]


def _restore_logger(
    logger_class: type[Logger], identity: bytes, sinks: list[Any], on_error: str, config: Any = ()
) -> Any:
    flat_sinks = []
    for sink in sinks:
        flat_sinks += sink._sinks if isinstance(sink, _SinkGroup) else [sink]
    return logger_class._create_unpickled(identity, flat_sinks, on_error, dict(config))


# For each name in an old pickle, its replacement or the path of a class to import.
_REPLACEMENTS: dict[str, Any] = {
    # 0.1.0
    "safelog.aggregate._Batch": type("_Batch", (dict,), {}),
    "safelog.claim.Claim": SimpleNamespace,
    "safelog.errors.KeyWarnings": SimpleNamespace,
    "safelog.logger._worker_logger": functools.partial(_restore_logger, Logger),
    "safelog.reducers.Summary": SimpleNamespace,
    "safelog.reporter.Reporter": SimpleNamespace,
    "safelog.sinks.sacred._WorkerFiles": _SinkGroup,
    # 0.2.0
    "safelog.adapters.kit.events.Curve": "safelog.adapters.tensorboard.events:Curve",
    "safelog.adapters.kit.events.DiscardingSink": "safelog.sinks.null:NullSink",
    "safelog.adapters.kit.pictures._ThinnedVideoSink": "safelog.sinks.video:FallbackVideoSink",
    "safelog.logger.workers.unpickle_logger": _restore_logger,
    "safelog.sinks.absent.AbsentSink": "safelog.sinks.null:UnavailableSink",
    "safelog.sinks.manifest.ManifestSink": "safelog.sinks.run_directory:RunDirectory",
    "safelog.sinks.sacred._SinkGroup": _SinkGroup,
    "safelog.system.claim.Claim": SimpleNamespace,
    "safelog.system.process.ProcessLocal": "safelog.system.synchronization:ReentrantLock",
}

# For each class, the old and the current names of its attributes.
_RENAMED_ATTRIBUTES = {
    "ConsoleSink": {"_interval": "interval", "_is_silent": "is_silent"},
    "History": {"_positions": "_axis_steps"},
    "_Row": {"settled": "axis_steps"},
    "RowSink": {"_newline": "newline"},
    "RunDirectory": {
        "folder": "path",
        "_config": "config",
        "_initial_config": "initial_config",
        "_replaces_config": "replaces_config",
    },
    "TensorBoardSink": {"_suffix": "filename_suffix"},
    "UnavailableSink": {"_reason": "reason"},
    "VideoSink": {"_subfolder": "subdirectory"},
}


def register_migrations() -> None:
    pickling.STATE_MIGRATIONS["Aggregator"] = _migrate_aggregator
    pickling.STATE_MIGRATIONS["DirectorySink"] = _migrate_directory_sink
    pickling.STATE_MIGRATIONS["RunWriter"] = _migrate_run_writer
    pickling.STATE_MIGRATIONS["SummaryWriter"] = _migrate_summary_writer
    for class_name, new_names in _RENAMED_ATTRIBUTES.items():
        pickling.STATE_MIGRATIONS[class_name] = functools.partial(_rename_attributes, new_names)
    for path in _REPLACEMENTS:
        # The module is either gone, or one that `import safelog` has loaded.
        module_name = path.rpartition(".")[0]
        module = sys.modules.setdefault(module_name, ModuleType(module_name))
        vars(module)["__getattr__"] = _create_attribute_getter(module_name)


def _create_attribute_getter(module_name: str) -> Callable[[str], Any]:
    def get_replacement(name: str) -> Any:
        replacement = _REPLACEMENTS.get(f"{module_name}.{name}")
        if replacement is None:
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
        return pickling.import_class(replacement) if isinstance(replacement, str) else replacement

    return get_replacement


def _rename_attributes(new_names: dict[str, str], state: dict[str, Any]) -> dict[str, Any]:
    return {new_names.get(name, name): value for name, value in state.items()}


def _migrate_directory_sink(state: dict[str, Any]) -> dict[str, Any]:
    if "_claim" in state:
        state["_parent"] = (str(state.pop("_claim")._directory), state.pop("_name"), None)
    return state


def _migrate_summary_writer(state: dict[str, Any]) -> dict[str, Any]:
    if "_event_directory" not in state:
        state["_event_directory"] = state.pop("_file_writer")._folder
    return state


def _migrate_run_writer(state: dict[str, Any]) -> dict[str, Any]:
    if "_counts" in state:
        state["next_steps"] = {key: next(count) for key, count in state.pop("_counts").items()}
    return state


def _migrate_aggregator(state: dict[str, Any]) -> dict[str, Any]:
    if "_batch" in state:
        state = _migrate_aggregator_from_0_1(state)
    if "_totals" in state:
        calls = [tuple(call[:2]) for call in state.pop("_calls")]
        state["_contents"] = (state.pop("_reduce"), state.pop("_totals"), calls, False)
    return state


def _migrate_aggregator_from_0_1(state: dict[str, Any]) -> dict[str, Any]:
    """An entry of `reduce` matched only its exact key then, so the other summaries are means."""
    fields = ("count", *Summary._fields[1:])
    totals = {key: [vars(s)[f] for f in fields] for key, s in state.pop("_summaries").items()}
    outputs = {key: list(reducers) for key, reducers in state.pop("_outputs").items()}
    weights = state.pop("_weights")
    calls = [
        ({key: value}, weights.get(key, {}).get(index, 1))
        for key, values in state.pop("_batch").items()
        for index, value in enumerate(values)
    ]
    reduce = {**dict.fromkeys(totals, "mean"), **outputs}
    return {**state, "_reduce": reduce, "_totals": totals, "_calls": calls}
