"""The interface of a value that a device is still computing."""

from __future__ import annotations

from typing import Any


class PendingValue:
    """A copy of a value as it was at the logging call. Each device backend has a subclass."""

    __slots__ = ()

    def is_ready(self) -> bool:
        """Whether `read` returns or raises without waiting. Any thread may call this."""
        raise NotImplementedError

    def read(self) -> Any:
        """Wait for the value and return it, or raise InputError if its computation has failed."""
        raise NotImplementedError


def is_ready(value: object) -> bool:
    return not isinstance(value, PendingValue) or value.is_ready()


def resolve_value(value: Any) -> Any:
    """Return `value`, or the result of a PendingValue."""
    return value.read() if isinstance(value, PendingValue) else value
