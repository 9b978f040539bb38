"""Locks and thread operations that an exception from a signal handler cannot leave half done.

Python can run a handler between the acquisition in `with lock:` and the start of the block that
releases it (3.14), or between the end of that block and the release (3.8). A context manager
cannot close that gap, so `ReentrantLock` takes the critical section as a function.
"""

from __future__ import annotations

import _thread
import functools
import queue
import threading
from typing import Any, Callable, TypeVar, cast

from safelog.system import process
from safelog.system.signals import reraise_user_exception

_Result = TypeVar("_Result")
_Method = TypeVar("_Method", bound=Callable[..., Any])


class ReentrantLock:
    """A reentrant lock. In a forked child and in an unpickled copy, it starts unlocked."""

    def __init__(self) -> None:
        self._after_fork()
        process.notify_after_fork(self)

    def call(self, function: Callable[..., _Result], *args: Any) -> _Result:
        """Return `function(*args)`, called with the lock held."""
        lock = self._lock
        if lock._is_owned():
            return function(*args)
        try:
            with lock:
                return function(*args)
        except BaseException:
            # No other call may precede the release, since a second signal could be pending.
            try:
                lock.release()
            except RuntimeError as error:  # The `with` statement has released the lock.
                reraise_user_exception(error)
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        return ReentrantLock, ()

    def _after_fork(self) -> None:
        self._lock: Any = threading.RLock()


def synchronized(method: _Method) -> _Method:
    """Make a method hold `self.lock`, a `ReentrantLock`, while it runs."""

    @functools.wraps(method)
    def call_with_lock(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        function = functools.partial(method, **kwargs) if kwargs else method
        return self.lock.call(function, self, *args)

    return cast(_Method, call_with_lock)


def call_without_signals(function: Callable[[], object]) -> None:
    """Call `function` on a temporary thread, where no signal handler runs, and wait for it.

    Use it for `Thread.start`, `Thread.join` and `Event.set`, whose internal locks have the same
    gap. An interrupt ends only the wait: `function` still runs to completion.
    """
    errors: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def run_function() -> None:
        function()
        errors.put(None)

    def capture_error(target: Callable[[], None]) -> None:
        try:
            target()
        except Exception as error:
            reraise_user_exception(error)
            errors.put(error)

    # `Thread.start` has the gap too. A low-level thread can call it, but not `Thread.join`, which
    # would leave a dummy thread in `threading.enumerate()`.
    thread = threading.Thread(target=capture_error, args=(run_function,), daemon=True)
    _thread.start_new_thread(capture_error, (thread.start,))
    if error := errors.get():
        raise error
