"""Distinguishing the user's exceptions from safelog's own failures.

A signal handler can raise any exception on any line, and so can a generator of frames. The
type doesn't show where an exception came from, but the traceback does. So every `except` that a
logging call can reach starts with `reraise_user_exception`, and `suppress` replaces contextlib's.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import traceback
from types import FrameType
from typing import Any, Iterable, Iterator, TypeVar

from safelog.errors import PACKAGE_DIRECTORY

_Item = TypeVar("_Item")


def reraise_user_exception(error: BaseException) -> None:
    """Raise `error` again if it came from a signal handler or from `iterate_user_items`."""
    codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    if iterate_user_items.__code__ in codes or is_from_signal_handler(error):
        raise error


def is_from_signal_handler(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(map(_is_signal_handler, frames))


def iterate_user_items(items: Iterable[_Item]) -> Iterator[_Item]:
    """Iterate over the user's generator, in a frame that marks its exceptions as the user's."""
    for item in items:  # noqa: UP028 (`yield from` would close the user's generator.)
        yield item


class suppress(contextlib.suppress):
    """Like contextlib's, but it propagates the user's exceptions."""

    def __exit__(self, error_type: Any, error: Any, trace: Any) -> bool:
        if error is not None:
            reraise_user_exception(error)
        return super().__exit__(error_type, error, trace)


def _is_signal_handler(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_filename.startswith(PACKAGE_DIRECTORY):
        return False
    # A handler is given a signal's number and then a frame, perhaps in `*args`.
    arguments: list[object] = []
    for value in map(frame.f_locals.get, code.co_varnames[: code.co_argcount + 1]):
        arguments.extend(value if type(value) is tuple else [value])
    for number, interrupted_frame in zip(arguments, arguments[1:]):
        is_signal_number = type(number) is int and 0 < number < _signal.NSIG
        if is_signal_number and type(interrupted_frame) is FrameType:
            return True
    # It may have deleted its arguments, but then it is most likely still installed.
    # The wrappers in `signal` catch ValueError, which would swallow that of a second handler.
    handlers = map(_signal.getsignal, _signal.valid_signals())
    return any(getattr(getattr(h, "func", h), "__code__", None) is code for h in handlers)
