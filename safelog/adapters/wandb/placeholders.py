"""Placeholders for the names of W&B that safelog doesn't implement."""

from __future__ import annotations

from typing import Any, Callable, NoReturn

from safelog import SafelogError
from safelog.validation.reporter import Reporter

_REPORTER = Reporter()


class Error(SafelogError):
    """A call that this module doesn't support."""


def warn_once(topic: str, message: str) -> None:
    _REPORTER.warn_once(topic, message)


def warn_skipped(name: str) -> None:
    """Warn that `name` does nothing. One warning covers all skipped calls."""
    warn_once(
        "upload",
        f"wandb.{name} is skipped, as are later calls that only matter to W&B's service: safelog "
        "uploads nothing, and files are not copied",
    )


def raise_unsupported(name: str) -> NoReturn:
    raise Error(
        f"wandb.{name} needs W&B's service or client, which safelog doesn't use. Run a sweep as a "
        "loop over wandb.init, read results with safelog.read, and load files from their own paths"
    )


class Placeholder:
    """A function, class or submodule. Calling it, or any name within it, calls `handle(name)`."""

    def __init__(self, name: str, handle: Callable[[str], None]) -> None:
        self._name = name
        self._handle = handle

    def __call__(self, *_args: Any, **_kwargs: Any) -> None:
        self._handle(self._name)

    def __getattr__(self, name: str) -> Placeholder:
        if name.startswith("_"):
            raise AttributeError(name)
        return Placeholder(f"{self._name}.{name}", self._handle)


def add_placeholders(
    owner: Any, prefix: str, *, skipped: str = "", unsupported: str = "", unset: str = ""
) -> None:
    """Add attributes to a class or a module. Names are separated by whitespace.

    Args:
        owner: The class or module.
        prefix: What precedes each name in messages, such as "Table.".
        skipped: Calls that only have an effect in W&B. They warn once and return None.
        unsupported: Calls whose result a program needs. They raise `Error`.
        unset: Values that W&B's service assigns. They are None.
    """
    for name in skipped.split():
        setattr(owner, name, Placeholder(prefix + name, warn_skipped))
    for name in unsupported.split():
        setattr(owner, name, Placeholder(prefix + name, raise_unsupported))
    for name in unset.split():
        setattr(owner, name, None)
