"""The run metadata in safelog.json: the run's id, and each start and how it ended."""

from __future__ import annotations

import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

from safelog.config.serialization import serialize_config
from safelog.errors import InputError
from safelog.formats import manifest
from safelog.system.directory_lock import DirectoryLock
from safelog.system.provenance import describe_process
from safelog.system.signals import suppress

MAX_STARTS = 100


class RunRecord:
    """One start of a run."""

    def __init__(self, is_resume: bool = False) -> None:
        self.start: dict[str, Any] = {"time": time.time(), "resume": is_resume}
        self._id = os.urandom(16).hex()

    def build_entries(self, directory: Path, role: str, stored: dict[str, Any]) -> dict[str, Any]:
        """Return the manifest's entries with this start among them."""
        entries = {"id": stored.get("id", self._id), "role": role}
        if role != "main":
            with suppress(InputError, OSError):
                entries["part_of"] = (manifest.read_manifest(directory.parent) or {}).get("id")
        if role == "worker":  # Workers may restart in every epoch.
            return entries
        if "command" not in self.start:
            self.start.update(serialize_config(describe_process()))
        starts = [s for s in manifest.list_starts(stored) if s["time"] != self.start["time"]]
        del starts[1 : max(1, len(starts) + 2 - MAX_STARTS)]
        return {**entries, "starts": [*starts, self.start]}

    def end(self, failure: str = "") -> None:
        """An end is clean unless the host reports `failure`, or an exception is propagating."""
        error = sys.exc_info()[1]
        if not (error or threading.main_thread().is_alive() or hasattr(sys, "ps1")):
            error = getattr(sys, "last_value", None)  # The program is exiting, perhaps due to it.
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            failure = type(error).__name__
        self.clear_end_status()
        self.start.update({"error": failure} if failure else {"end": time.time()})

    def clear_end_status(self) -> None:
        """Remove the end status, since a logger that was released may log again."""
        self.start = {name: v for name, v in self.start.items() if name not in ("end", "error")}


class HostRunRecord(RunRecord):
    """For a host's directory. It keeps no lock, so that a Logger can share the directory."""

    def __init__(self, directory: Path, role: str, is_resume: bool = False) -> None:
        super().__init__(is_resume)
        self._directory = directory
        self._role = role
        self._pid = os.getpid()
        self._write_manifest()

    def end(self, failure: str = "") -> None:
        if os.getpid() == self._pid:
            super().end(failure)
            self._write_manifest()

    def end_unless_closed(self) -> None:
        if "end" not in self.start and "error" not in self.start:
            self.end()

    def _write_manifest(self) -> None:
        """Errors are ignored. A Logger that has locked the directory writes its own record."""
        lock = DirectoryLock(self._directory, manifest.NAME)
        with suppress(InputError, OSError):
            if self._directory.is_dir() and lock.try_acquire():
                stored = manifest.read_manifest(self._directory) or {}
                entries = self.build_entries(self._directory, self._role, stored)
                manifest.update_manifest(self._directory, **entries)
        lock.release()
