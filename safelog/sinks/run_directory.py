"""The sink that writes a run directory's manifest."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from safelog.config.serialization import flatten_config, list_differences, merge_configs
from safelog.errors import InputError, SafelogError, warn
from safelog.formats import manifest
from safelog.records import Config, Record
from safelog.sinks.folder import DirectorySink
from safelog.sinks.run_record import RunRecord
from safelog.system import process
from safelog.system.append_file import LogFile, open_log_file
from safelog.system.files import StrPath
from safelog.system.signals import suppress


class RunDirectory(DirectorySink[LogFile]):
    """Writes safelog.json, after checking that the directory is not another experiment's."""

    stores = frozenset({"config"})
    is_reentrant = False
    takes_series = True
    failure = ""
    """The failure that the host has reported, if any."""
    initial_config: dict[str, Any] | None = None
    _first_logged: dict[str, Any] | None = None
    _last_config: dict[str, Any] | None = None
    replaces_config = False
    _was_synced = False
    _record: RunRecord | None = None

    def __init__(self, directory: StrPath, config: dict[str, Any], resume: bool) -> None:
        super().__init__(directory, manifest.NAME)
        self.config = self.initial_config = config
        if self._is_replica:
            self.path = self._directory_lock.directory
            return
        target = self._directory_lock.get_preferred_directory()
        stored = ({} if resume else manifest.read_manifest(target)) or {"config": {}}
        initial = stored.get("initial_config", stored["config"])
        self._expected_entries = flatten_config(stored["config"])
        if initial and config:
            self._check_equal(initial, config)
        else:
            self._check_entries(flatten_config(config))
        self._expected_entries.update(stored.get("first_logged", {}))
        for name in flatten_config(config).keys() - stored.get("first_logged", {}).keys():
            self._expected_entries.pop(name, None)
        self.path = self._directory_lock.acquire()
        self._first_logged = {}
        self._record = RunRecord(resume)
        self.replaces_config = bool(config) and (resume or self.path != target)
        process.notify_after_fork(self)
        self._open()
        if resume and self.path != target:
            warn(f"{target} still has a live writer, so this one can't resume it: see {self.path}")

    def check_logged_config(self, config: dict[str, Any]) -> None:
        """Raise if the first value that this job logs for an entry is not an earlier job's first.

        Later values may differ, since a restarted job can get further than the earlier one did.
        """
        if self._first_logged is not None:
            new = {k: v for k, v in flatten_config(config).items() if k not in self._first_logged}
            self._check_entries(new)
            self._first_logged.update(new)

    def write(self, record: Record) -> None:
        if isinstance(record, Config) and record.values != self.config:
            self.config = record.values
            output, self._output = self._output, None
            if output:
                output.close()  # Windows can't replace an open file.
        if self._output is None:
            self._open()

    def flush(self) -> None:
        self._was_synced = True
        super().flush()

    def close(self) -> None:
        self.record_end()
        super().close()

    def record_end(self) -> None:
        if self._record and self._output and self._directory_lock.is_held():
            self._record.end(self.failure)
            self._output.close()
            with suppress(SafelogError, OSError):  # The end status is optional.
                self._output = self._open_in(self._directory_lock.directory)
                if self._was_synced:
                    self._output.sync()
            self._record.clear_end_status()

    def _after_fork(self) -> None:
        """The child's logger still holds this object, but the run is the parent's."""
        self._first_logged = None
        self._record = None

    def _open(self) -> LogFile:
        if self._last_config is not None and not self._directory_lock.is_held():  # It was released.
            self.path = self._directory_lock.reacquire(self._has_same_config)
        return super()._open()

    def _has_same_config(self, directory: Path) -> bool:
        stored = manifest.read_manifest(directory)
        return not (stored and list_differences(stored["config"], self._last_config or {}))

    def _open_in(self, directory: Path) -> LogFile:
        stored = manifest.read_manifest(directory) or {"config": {}}
        old = stored["config"]
        earlier = stored.get("earlier_configs")
        first_logged = {**stored.get("first_logged", {}), **(self._first_logged or {})}
        if self.replaces_config:
            new = self.config
            first_logged = self._first_logged or {}
            if self._last_config is None and list_differences(merge_configs(new, old), new):
                earlier = [*(earlier or []), old]
        elif first_logged and self.config is self.initial_config:
            new = merge_configs(self.config, old)  # Keep the values that an earlier job logged.
        else:
            new = merge_configs(old, self.config)
        initial = self.initial_config or stored.get("initial_config", old)
        record = self._record or RunRecord()
        manifest.update_manifest(
            directory,
            config=new,
            initial_config=None if initial == new else initial,
            first_logged=first_logged or None,
            earlier_configs=earlier,
            **record.build_entries(directory, self._directory_lock.role, stored),
        )
        self._last_config = new
        return open_log_file(directory / manifest.NAME)

    def _check_entries(self, entries: dict[str, Any]) -> None:
        common = {name: value for name, value in entries.items() if name in self._expected_entries}
        self._check_equal({name: self._expected_entries[name] for name in common}, common)

    def _check_equal(self, stored: dict[str, Any], config: dict[str, Any]) -> None:
        if changes := list_differences(stored, config):
            directory = self._directory_lock.get_preferred_directory()
            raise InputError(
                f"{directory} holds a run with another config: {'; '.join(changes)}. "
                "Choose a new directory, or pass resume=True to continue that run."
            )
