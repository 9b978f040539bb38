"""Collecting suspect runs, with the reason why each was flagged."""

from __future__ import annotations

from safelog.errors import warn
from safelog.results.loading.names import join_names
from safelog.results.loading.run import Run
from safelog.system.terminal import to_printable


class Flags:
    def __init__(self) -> None:
        self._runs_by_reason: dict[str, dict[str, None]] = {}
        self._quiet_reasons: set[str] = set()
        self.keys: dict[tuple[str, str], set[str]] = {}
        """The keys that a (run, reason) flag applies to, if it doesn't apply to all keys."""

    def add(self, run: Run | str, reason: str, *, is_quiet: bool = False, key: str = "") -> None:
        """Flag a run, or a method or a task by its name. A quiet flag gives no warning."""
        name = run if isinstance(run, str) else run.name
        self._runs_by_reason.setdefault(reason, {})[name] = None
        if key:
            self.keys.setdefault((name, reason), set()).add(key)
        if is_quiet:
            self._quiet_reasons.add(reason)

    def emit_warnings(self) -> list[tuple[str, str]]:
        """Warn once for each reason, and return every run and reason."""
        for reason, names in self._runs_by_reason.items():
            if reason not in self._quiet_reasons:
                warn(to_printable(f"{reason}: {join_names(list(names), 5, ' and {} more')}"))
        self._quiet_reasons.update(self._runs_by_reason)
        return [(name, reason) for reason, names in self._runs_by_reason.items() for name in names]
