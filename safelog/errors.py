"""The errors and warnings that safelog raises."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import sys
import traceback
import warnings
from contextvars import ContextVar
from types import ModuleType
from typing import Iterator

PACKAGE_DIRECTORY = os.path.dirname(sys._getframe().f_code.co_filename) + os.sep
_COLLECTED: ContextVar[list[str]] = ContextVar("collected warnings")


class SafelogError(Exception):
    """The base of every error that safelog raises."""


class InputError(SafelogError, ValueError):
    """A value, an option or a file is not what was expected."""


class EmptyInputError(InputError):
    """There is nothing to show, as when no episode has finished yet. A logger only warns."""


class WriteError(SafelogError):
    """Some logged points never reached a sink."""


class MissingExtraError(SafelogError, ImportError):
    """A feature needs an optional dependency that is not installed, or is too old."""


class SafelogWarning(UserWarning):
    """A problem that needs attention, but does not stop the run."""


def warn(message: str) -> None:
    """Warn at the line that called into safelog."""
    if (collected := _COLLECTED.get(None)) is not None:
        collected.append(message)
        return
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())]
    outermost = max(depth for depth, file in enumerate(files) if file.startswith(PACKAGE_DIRECTORY))
    warnings.warn(message, SafelogWarning, stacklevel=min(outermost + 2, len(files)))


@contextlib.contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Collect this thread's warnings in a list instead of emitting them."""
    token = _COLLECTED.set([])
    try:
        yield _COLLECTED.get()
    finally:
        _COLLECTED.reset(token)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an error that names the `extra` to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{module} can't be imported ({error}). "
            f'In a checkout of safelog, run: pip install ".[{extra}]"'
        ) from error


def require_version(host: ModuleType, min_version: str) -> None:
    """Raise MissingExtraError if the version of `host` is lower than `min_version`."""
    if _parse_version(host.__version__) < _parse_version(min_version):
        raise MissingExtraError(
            f"safelog needs {host.__name__} {min_version} or later, "
            f"and {host.__version__} is installed"
        )


def _parse_version(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
