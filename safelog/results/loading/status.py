"""Whether a run is still running, and if not, how it ended."""

from __future__ import annotations

import contextlib
import math
import socket
import time
from pathlib import Path
from typing import Any

from safelog.formats import manifest
from safelog.results.loading.run_files import RunFiles
from safelog.system import segments
from safelog.system.locks import is_lock_held

_SACRED_END_STATES = {
    "COMPLETED": "finished",
    "FAILED": "failed",
    "INTERRUPTED": "failed",
    "TIMEOUT": "failed",
}
_ACTIVITY_TIMEOUT_SECONDS = 300
"""If no lock can be checked, a run counts as running for this long after its last write."""


def read_status(run: RunFiles, stored: dict[str, Any]) -> str:
    """Return sacred's status (pymarl leaves it at RUNNING), or else ENDED, ERROR or ""."""
    from safelog.results.loading.readers.config_files import read_config_file

    directory = run.directory if run.role in ("", "continuation") else run.owner or run.directory
    if status := stored.get("status") or read_config_file(directory / "run.json").get("status"):
        return str(status)
    start = (manifest.list_starts(stored) or [{}])[-1]
    if "end" in start:
        return "ENDED"
    return "ERROR" if "error" in start else ""


def get_state(run: RunFiles, stored: dict[str, Any], status: str) -> str:
    """Return "running", "finished", "failed" or "dead", or "" if the state is unknown."""
    directories = list(filter(None, [run.directory, run.event_directory]))
    if status in _SACRED_END_STATES:
        return _SACRED_END_STATES[status]
    if any(map(is_lock_held, directories)):
        return "running"
    start = (manifest.list_starts(stored) or [{}])[-1]
    if "end" in start or "error" in start:
        return "finished" if "end" in start else "failed"
    # A network mount may not show another machine's locks.
    if start.get("host") != socket.gethostname():
        last_write = _find_last_write([*run.paths, run.directory / "run.json"])
        if time.time() - last_write < _ACTIVITY_TIMEOUT_SECONDS:
            return "running"
    return "dead" if start or status == "RUNNING" else ""


def _find_last_write(paths: list[Path]) -> float:
    times = [0.0]
    for path in paths:
        with contextlib.suppress(OSError):
            times.append(segments.stat_joined(path)[1])
    return max(times)


def compute_age(run: RunFiles, last_time: float) -> float:
    """Return the seconds since the last point, or since the last write if points have no times."""
    if not last_time > 0:
        last_time = _find_last_write(run.paths) or math.nan
    return float(time.time() - last_time)


def format_age(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return "-" if math.isnan(seconds) else f"{max(seconds, 0):.0f} s"
