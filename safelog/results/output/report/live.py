"""The page's data for a directory whose runs are still growing."""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
import time
from pathlib import Path
from typing import Any

from safelog.errors import collect_warnings
from safelog.results.analysis.alignment import MAX_STEPS
from safelog.results.analysis.scoring import Scoring
from safelog.results.analysis.statistics import Estimator
from safelog.results.grouping.selection import Selection
from safelog.results.output.report.content import ReportContent
from safelog.results.output.report.videos import is_video_under
from safelog.system.terminal import to_printable

_IDLE_FACTOR = 4
"""After reading, wait this many times as long. Reading then takes at most a fifth of the time."""


class LiveReport:
    """Reads the runs again only when a file has changed. It can be shared between threads."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = threading.Lock()
        self._content: ReportContent | None = None
        self._videos: dict[str, Path] = {}
        self._version = ""
        self._next_poll_time = 0.0

    def describe_page(self, key: str) -> dict[str, Any]:
        """Return the page's data, with the tables and curves of this key, or else of the first."""
        with self._lock, collect_warnings():
            content = self._refresh_content()
            names = list(map(to_printable, content.keys))
            chosen = names.index(key) if key in names else 0
            details = {str(chosen): content.describe_key(content.keys[chosen], MAX_STEPS)}
            sources = {file: f"video?id={name}" for name, file in self._videos.items()}
            overview = content.describe_overview(None, sources)
            return {**overview, "details": details, "omitted": [], "version": self._version}

    def find_video(self, name: str) -> Path | None:
        """Return a video's path, if the page lists it and it is still under the directory."""
        file = self._videos.get(name)
        return file if file and is_video_under(file, self._directory) else None

    def _refresh_content(self) -> ReportContent:
        start = time.monotonic()
        if self._content is None or start >= self._next_poll_time:
            version = self._compute_version()
            if self._content is None or version != self._version:
                content = ReportContent(self._directory, None, Selection(), Scoring(), Estimator())
                files = [file for clips in content.videos for file in clips.files.values()]
                allowed = [file for file in files if is_video_under(file, self._directory)]
                self._videos = {hashlib.sha256(bytes(f)).hexdigest()[:24]: f for f in allowed}
                self._content = content
                self._version = version
            self._next_poll_time = time.monotonic() + _IDLE_FACTOR * (time.monotonic() - start)
        return self._content

    def _compute_version(self) -> str:
        """Return a digest of every file's name, size and time."""
        digest = hashlib.sha256()
        seen = set()
        for parent, children, names in os.walk(self._directory, followlinks=True):
            if os.path.realpath(parent) in seen:
                children.clear()
                continue
            seen.add(os.path.realpath(parent))
            for path in (os.path.join(parent, name) for name in names):
                with contextlib.suppress(OSError):
                    stat = os.stat(path)
                    digest.update(ascii((path, stat.st_size, stat.st_mtime_ns)).encode())
        return digest.hexdigest()
