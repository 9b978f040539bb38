"""Reporting bad input by key and step. Each warning is given only once."""

from __future__ import annotations

from collections import Counter
from math import isfinite
from typing import Hashable, Mapping

from safelog.errors import InputError, warn

_MAX_SHOWN_KEY_LENGTH = 200


class Reporter:
    """Raises or warns as `on_error` says, and remembers what it has warned about."""

    def __init__(self, on_error: str = "warn") -> None:
        if on_error not in ("raise", "warn"):
            raise InputError(f"expected 'raise' or 'warn' as on_error, got {on_error!r}")
        self.on_error = on_error
        self.refused: Counter[str] = Counter()
        self._reported_counts: Counter[str] = Counter()
        self._warned_topics: set[Hashable] = set()

    def report_errors(self, errors: Mapping[str, str], step: object = None) -> None:
        """Raise or warn for the keys whose values were not logged."""
        if errors and self.on_error == "raise":
            lines = [_format_error(key, message, step) for key, message in errors.items()]
            raise InputError("\n".join(lines)) from None
        for key, message in errors.items():
            self.warn_of_error(key, message, step)

    def warn_of_error(self, key: str, message: str, step: object = None) -> None:
        """Report a refused value by a warning, as is needed once the logging call has returned."""
        self.refused[key] += 1
        self.warn_once(key, _format_error(key, message, step))

    def report_refused_counts(self) -> None:
        """Warn of how many values of each key were refused since the last such warning."""
        counts = self.refused - self._reported_counts
        self._reported_counts = self.refused.copy()
        if counts:
            items = (f"{count:,} of {format_point(key, None)}" for key, count in counts.items())
            warn(f"some values were refused, and are not in the log: {', '.join(items)}")

    def warn_about_key(self, key: str, step: object, message: str) -> None:
        """Warn once for each key and `message`, which continues a sentence after the key."""
        self.warn_once((key, message), f"{format_point(key, step)} {message}")

    def warn_of_non_finite(self, values: Mapping[str, float], step: int) -> None:
        for key, value in values.items():
            if not isfinite(value):
                message = f"is {value}. It is logged, and so are any later ones."
                self.warn_once((key, "is not finite"), f"{format_point(key, step)} {message}")

    def warn_once(self, topic: Hashable, message: str) -> None:
        if topic not in self._warned_topics:
            self._warned_topics.add(topic)
            warn(message)


def format_point(key: str, step: object) -> str:
    if len(key) > _MAX_SHOWN_KEY_LENGTH:
        key = key[:_MAX_SHOWN_KEY_LENGTH] + "..."
    return f"{key!r} at step {step}" if isinstance(step, int) else repr(key)


def _format_error(key: str, message: str, step: object) -> str:
    return f"can't log {format_point(key, step)}: {message}"
