"""The local directory in which a sacred run's points are saved at each call."""

from __future__ import annotations

import os
import sys
import time
import weakref
from pathlib import Path
from typing import Any

from safelog.config.serialization import serialize_config
from safelog.errors import InputError, warn
from safelog.formats import jsonl, manifest
from safelog.sinks.jsonl import JsonlSink
from safelog.sinks.run_record import HostRunRecord
from safelog.system.files import create_first_free_directory, generate_numbered_names, to_safe_name
from safelog.system.signals import reraise_user_exception, suppress
from safelog.system.terminal import to_printable

JOURNALED = "_safelog_journaled"
"""Set on a Run whose `log_scalar` already writes each point to metrics.jsonl."""
JOURNAL_DIRECTORY = "_safelog_journal_directory"
"""Set on a Run that has no file observer, once its journal has a directory."""
RUN_RECORD = "_safelog_record"
"""Set on a Run whose start and end are recorded in a safelog.json."""


def is_queued(observer: object) -> bool:
    return "_covered_observer" in vars(observer)


def unwrap_observer(observer: Any) -> Any:
    """Return the observer that does the work, which a QueueObserver wraps."""
    return observer._covered_observer if is_queued(observer) else observer


def get_run_directory(run: Any) -> Path | None:
    """Return the directory of the run's first file observer, or else that of its journal."""
    observer_class: Any = getattr(sys.modules.get("sacred.observers"), "FileStorageObserver", ())
    for observer in map(unwrap_observer, getattr(run, "observers", ())):
        if isinstance(observer, observer_class) and observer.dir:  # S3's `dir` is a bucket key.
            return Path(observer.dir).absolute()
    return getattr(run, JOURNAL_DIRECTORY, None)


def open_journal(run: Any) -> JsonlSink | None:
    """Return the sink for the run's metrics.jsonl, unless it has one or must not be observed."""
    if getattr(run, JOURNALED, False) or getattr(run, "unobserved", True):
        return None
    try:
        directory = get_run_directory(run) or _create_journal_directory(run)
        return JsonlSink(directory / jsonl.NAME)
    except OSError as error:
        reraise_user_exception(error)
        warn(
            f"can't create the run's journal ({error}), so a kill loses the points since sacred's "
            "last heartbeat; set SAFELOG_JOURNAL_DIR to a writable directory"
        )
        return None


def _create_journal_directory(run: Any) -> Path:
    root = Path(os.environ.get("SAFELOG_JOURNAL_DIR") or "runs/journals").expanduser().absolute()
    parent = root / to_safe_name(run.experiment_info["name"])
    name = time.strftime("%Y%m%d_%H%M%S") if run._id is None else to_safe_name(str(run._id))
    directory = create_first_free_directory(map(parent.joinpath, generate_numbered_names(name)))
    config = {}
    with suppress(InputError):  # The config is over the size limit.
        config = serialize_config(run.config)
    manifest.update_manifest(directory, config=config)
    setattr(run, JOURNAL_DIRECTORY, directory)
    record = HostRunRecord(directory, "main")
    setattr(run, RUN_RECORD, record)
    weakref.finalize(run, record.end_unless_closed)
    with suppress(OSError):
        print(f"safelog: this run's journal is in {to_printable(str(directory))}", file=sys.stderr)
    return directory
