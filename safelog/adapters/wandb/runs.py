"""Run: what `wandb.init` returns."""

from __future__ import annotations

import json
import os
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Mapping, TypeVar

from safelog import InputError
from safelog.adapters.kit import HostLogger, open_run
from safelog.adapters.wandb.axes import Definitions, Metric
from safelog.adapters.wandb.history import History
from safelog.adapters.wandb.mappings import SavedDict
from safelog.adapters.wandb.media import Media
from safelog.adapters.wandb.service import ServiceMethods
from safelog.adapters.wandb.summaries import Summary, SummarySink
from safelog.adapters.wandb.values import KeyTypes, split_values
from safelog.config.serialization import to_logged_json
from safelog.formats import jsonl, manifest
from safelog.pickling import Picklable
from safelog.sinks.documents import Document, DocumentSink
from safelog.sinks.null import NullSink
from safelog.system import inheritance
from safelog.system.signals import suppress
from safelog.validation.nested import to_builtin

RUN_FILE = "wandb-run.json"
_SUMMARY_FILE = "wandb-summary.json"
_METADATA_NAMES = ("id", "name", "project", "entity", "group", "job_type", "tags", "notes")

_Self = TypeVar("_Self", bound="Run")


class Run(ServiceMethods, Picklable):
    """One run directory, with the methods of W&B's Run. An invalid value only causes a warning.

    Attributes:
        dir: The run directory.
        config: Its settings. Entries are attributes too, and each change is saved.
        summary: Each key's last value, and the entries that you assign.
        resumed: Whether it continues the run of an earlier job.
    """

    url = project_url = sweep_url = sweep_id = None
    offline = True

    def __init__(
        self, folder: Path | None, details: dict[str, Any], config: dict[str, Any], resumed: bool
    ) -> None:
        """If `folder` is None, nothing is written."""
        stored = read_json(folder / RUN_FILE) if folder else {}
        metadata = {name: details.get(name) or stored.get(name) for name in _METADATA_NAMES}
        vars(self).update(metadata, tags=tuple(metadata["tags"] or ()))
        self.resumed = resumed
        self.disabled = folder is None
        self.start_time = time.time()
        self.is_finished = False
        self.pid = None if inheritance.is_reimporting_main() else os.getpid()
        self.settings = SimpleNamespace(mode="offline" if folder else "disabled")
        if folder:
            config = {**(manifest.read_manifest(folder) or {}).get("config", {}), **config}
            self._logger, directory = open_run(folder, config, resumed)
            self._logger.add_sink(DocumentSink(directory))
            self.dir = os.fspath(directory)
        else:
            self._logger = HostLogger(sinks=[NullSink()])
            self.dir = tempfile.gettempdir()
        self._definitions = Definitions(stored.get("metrics", {}))
        self._key_types = KeyTypes(**stored.get("key_types", {}))
        self._history = History(self._logger, self._definitions)
        self.config = SavedDict(config, self._logger.log_config)
        self.summary = Summary(self._save_summary, lambda: self._history.last_step)
        sink = SummarySink(self.summary, self._definitions, self._key_types)
        self._logger.add_sink(sink)
        if folder and resumed:
            self._restore_history(Path(self.dir), sink)
        self.starting_step = self.step
        self._save_metadata()

    @property
    def step(self) -> int:
        """The step of the uncommitted row, or else of the next one."""
        return self._history.step

    @property
    def path(self) -> str:
        return "/".join(filter(None, [vars(self)[name] for name in ("entity", "project", "id")]))

    @property
    def sync_dir(self) -> str:
        return self.dir

    @property
    def config_static(self) -> SavedDict:
        return SavedDict(self.config)

    def log(self, data: Mapping[str, Any], step: Any = None, commit: bool | None = None) -> None:
        """Write numbers, strings and media.

        Args:
            data: The values by key. Nested keys are joined with a dot.
            step: By default the step counts calls.
            commit: Whether to end the row and increment the step. True by default without `step`.
        """
        numbers, others, list_keys = split_values(data, self._logger)
        if step is not None and type(step) is not int:
            try:
                step = self._logger.read_step(step, ["_step"])
            except InputError as error:
                self._logger.refuse_values(dict.fromkeys([*numbers, *others], str(error)))
                return
        may_have_new_types = list_keys or not self._key_types.logged_keys.issuperset(numbers)
        if may_have_new_types and self._key_types.update(numbers, list_keys):
            self._save_metadata()
        step = self._history.add(numbers, step, commit)
        for key, value in others.items():
            key_step = self._history.choose_step(key, step)
            if isinstance(value, Media):
                value.log_to(self._logger, key, key_step)
                dict.pop(self.summary, key, None)
            else:
                # torch's suffix for text, so that a stray "n/a" doesn't collide with a scalar key.
                self._logger.log_text(f"{key}/text_summary", value, key_step)
                dict.__setitem__(self.summary, key, value)

    def define_metric(
        self,
        name: str,
        step_metric: str | Metric | None = None,
        step_sync: bool | None = None,
        hidden: bool | None = None,
        summary: str | None = None,
        goal: str | None = None,
        overwrite: bool | None = None,
    ) -> Metric:
        """Take the step of a key, or of all that match `prefix*`, from the key `step_metric`.

        `summary` lists the key's summary statistics: min, max, mean, first, last or none.
        """
        axis = step_metric.name if isinstance(step_metric, Metric) else step_metric
        if summary:
            summary = summary.replace("best", "max" if goal == "maximize" else "min")
        metric = self._definitions.add(Metric(name, axis, summary), bool(overwrite))
        self._history.restore_axis_steps(self.summary)
        self._save_metadata()
        return metric

    def finish(self, exit_code: int | None = None, quiet: bool | None = None) -> None:
        """Commit the current row, save the summary and release the files."""
        if not self.is_finished:
            self.is_finished = True
            self._logger.wait_for_pending_values()
            self._history.commit_row()
            self._logger.log_config(self.config)  # For changes within a nested entry.
            self._save_metadata()
            self._save_summary({})
            self._logger.close(f"exit code {exit_code}" if exit_code else "")

    def get_url(self) -> None:
        """Return None, since a run has no web page."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in _METADATA_NAMES:
            self._save_metadata()

    def _restore_state(self, state: dict[str, Any]) -> None:
        vars(self).update({"_key_types": KeyTypes(), **state})  # 0.2.0's pickles lack it.

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self.finish()

    def _restore_history(self, directory: Path, sink: SummarySink) -> None:
        """Replay metrics.jsonl over the saved summary, which is stale after a kill."""
        summary = read_json(directory / _SUMMARY_FILE)
        self._history.step = summary.pop("_step", -1) + 1
        for key, value in summary.items():
            self._set_summary_entry(
                key, float(value) if value in jsonl.NON_FINITE_STRINGS else value
            )
        for record in jsonl.read_scalars(directory):
            self._key_types.logged_keys.update(record.values)
            sink.write(record)
            if record.step >= self.step and None in self._definitions.group_by_axis(record.values):
                self._history.step = record.step + 1
        self._history.restore_axis_steps(self.summary)

    def _save_metadata(self) -> None:
        metadata = {name: vars(self)[name] for name in _METADATA_NAMES}
        metadata.update(metrics=self._definitions.to_json(), key_types=self._key_types.to_json())
        self._write_json(RUN_FILE, metadata)

    def _set_summary_entry(self, key: str, value: Any) -> None:
        entry = to_builtin(value)
        dict.__setitem__(self.summary, key, SavedDict(entry) if type(entry) is dict else entry)

    def _save_summary(self, changes: dict[str, Any]) -> None:
        for key, value in changes.items():
            if isinstance(value, Media):
                dict.pop(self.summary, key).log_to(self._logger, key, self.step)
            else:
                self._set_summary_entry(key, value)
        self._write_json(_SUMMARY_FILE, {**self.summary, "_step": self._history.last_step})

    def _write_json(self, name: str, data: dict[str, Any]) -> None:
        text = json.dumps(to_logged_json(data), indent=2)
        self._logger.write(Document(name, text.encode() + b"\n"))


def read_json(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(path.read_bytes()))
    return {}
