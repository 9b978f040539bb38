"""SafeFileObserver: FileStorageObserver's files, each written atomically."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
from pathlib import Path
from typing import Any, Callable

from sacred.dependencies import get_digest
from sacred.observers import FileStorageObserver

from safelog.adapters.sacred import serialization
from safelog.adapters.sacred.guard import RunGuard, find_calling_run
from safelog.config.text_masking import mask_logged_text
from safelog.errors import warn
from safelog.formats import jsonl, sacred_metrics
from safelog.sinks.sacred_journal import unwrap_observer
from safelog.sinks.sacred_metrics_file import MetricsFile
from safelog.system.append_file import open_log_file
from safelog.system.files import write_atomically
from safelog.system.signals import reraise_user_exception
from safelog.system.synchronization import ReentrantLock, synchronized

_OWN_FILES = {"run.json", "config.json", "info.json", "cout.txt", sacred_metrics.NAME}


class SafeFileObserver(FileStorageObserver):  # type: ignore[misc]
    """A FileStorageObserver whose files are always valid, and that recovers from a full disk.

    It takes FileStorageObserver's arguments.

    Example:
        >>> ex.observers.append(SafeFileObserver("runs/sacred"))
    """

    _metrics: MetricsFile | None

    def initialize(self, *args: Any, **kwargs: Any) -> None:
        super().initialize(*args, **kwargs)
        self._reset_state()

    def started_event(self, *args: Any, **kwargs: Any) -> Any:
        self._reset_state()
        if run := find_calling_run():
            RunGuard.get_or_create(run)
        return super().started_event(*args, **kwargs)

    @synchronized
    def log_metrics(self, metrics_by_name: Any, info: Any = None, _info: Any = None) -> None:
        self._metrics = self._metrics or MetricsFile(Path(self.dir))
        for name, series in serialization.get_series_by_name(metrics_by_name, info).items():
            columns = serialization.to_json_data({key: series[key] for key in ("steps", "values")})
            columns["timestamps"] = series["timestamps"]
            self._metrics.add(str(name), columns)
        if not isinstance(metrics_by_name, str):  # A QueueObserver's heartbeat comes next.
            self._save_metrics()

    def heartbeat_event(self, *args: Any, **kwargs: Any) -> None:
        self._save_metrics()
        super().heartbeat_event(*args, **kwargs)

    def artifact_event(self, name: str, *args: Any, **kwargs: Any) -> None:
        self._try_write(name, functools.partial(super().artifact_event, name, *args, **kwargs))

    def resource_event(self, filename: str) -> None:
        self._try_write(filename, functools.partial(super().resource_event, filename))

    def save_json(self, obj: Any, filename: str) -> None:
        if filename == "run.json" and not obj.get("heartbeat"):
            serialization.to_config_json(self.config)  # Registers secrets before config.json does.
        encode = functools.partial(serialization.encode_file, filename, obj)
        self._try_write(filename, lambda: self._replace_file(filename, encode()))

    def save_cout(self, rewrite: bool = False) -> None:
        """Append the new output with secrets masked, or with `rewrite` replace the whole file."""

        def write_output() -> None:
            text = self.cout
            # The previous heartbeat may have written part of a line, and so part of a secret.
            line_start = 1 + max(text.rfind(end, 0, self.cout_write_cursor) for end in "\r\n")
            written = _encode_output(text[line_start : self.cout_write_cursor])
            output = _encode_output(text[line_start:])
            if rewrite or not output.startswith(written):
                self._replace_file("cout.txt", _encode_output(text))
            else:
                with contextlib.closing(open_log_file(Path(self.dir, "cout.txt"))) as file:
                    file.append(output[len(written) :])
            self.cout_write_cursor: int = len(text)

        self._try_write("cout.txt", write_output)

    def mask_existing_files(self) -> None:
        """Replace the files that a plain FileStorageObserver has written for the current run."""
        if self.config is None:  # A QueueObserver has not delivered the start yet.
            return
        self.save_json(self.config, "config.json")
        self.save_json(self.run_entry, "run.json")
        self.save_cout(rewrite=True)
        if self.info:
            self.save_json(self.info, "info.json")

    def save_file(self, filename: str, target_name: str | None = None) -> None:
        # A queued run's source paths are relative to `base_dir`, not to the working directory.
        filename = os.path.join(self.run_entry["experiment"]["base_dir"], filename)
        target = Path(self.dir, target_name or os.path.basename(filename))
        if target.exists() and target.samefile(filename):
            return
        if target.parent == Path(self.dir) and target.name in (*_OWN_FILES, jsonl.NAME):
            raise FileExistsError(
                f"{target.name} is reserved for the run's own file; use another name"
            )
        _copy_atomically(filename, target)

    def find_or_save(self, filename: str, store_dir: Path) -> Any:
        """Copy the file atomically first, since sacred skips its own copy if one exists."""
        source = Path(filename)
        is_inside = Path(self.basedir).resolve() in source.resolve().parents
        stored = Path(store_dir, f"{source.stem}_{get_digest(filename)}{source.suffix}")
        if (getattr(self, "copy_artifacts", True) or not is_inside) and not stored.exists():
            _copy_atomically(filename, stored)
        return super().find_or_save(filename, store_dir)

    def _reset_state(self) -> None:
        self.lock = ReentrantLock()
        self._metrics = None
        self._failing_files: set[str] = set()

    def _replace_file(self, name: str, content: bytes) -> None:
        with write_atomically(Path(self.dir, name)) as temporary_path:
            temporary_path.write_bytes(content)

    def _save_metrics(self) -> None:
        if self._metrics:
            self._try_write(sacred_metrics.NAME, self._metrics.save)

    @synchronized
    def _try_write(self, name: str, write: Callable[[], object]) -> None:
        """Warn of a failed write, since sacred disables an observer that raises."""
        try:
            write()
            self._failing_files.discard(name)
        except OSError as error:
            reraise_user_exception(error)
            message = f"could not write {name!r} in {self.dir}: {error}"
            if name not in _OWN_FILES:
                warn(message)
                return
            already_reported = bool(self._failing_files)
            self._failing_files.add(name)
            if not already_reported:
                warn(f"{message}; the next heartbeat tries again")


_SAFE_CLASSES: dict[type, type] = {FileStorageObserver: SafeFileObserver}


def upgrade_file_observers(run: Any) -> None:
    """Change each file observer's class to a safe one, in place, since users keep references."""
    for observer in map(unwrap_observer, run.observers):
        if isinstance(observer, FileStorageObserver) and not isinstance(observer, SafeFileObserver):
            base = observer.__class__
            if base not in _SAFE_CLASSES:
                _SAFE_CLASSES[base] = type(base.__name__, (base, SafeFileObserver), {})
            SafeFileObserver._reset_state(observer)
            observer.__class__ = _SAFE_CLASSES[base]
            if run.status == "RUNNING":
                observer.mask_existing_files()


def _encode_output(text: str) -> bytes:
    return mask_logged_text(text).encode(errors="backslashreplace")


def _copy_atomically(source: str, target: Path) -> None:
    with write_atomically(target) as temporary_path:
        shutil.copyfile(source, temporary_path)
