"""Raise real signals at interruption points: where Python can run a signal handler."""

import functools
import gc
import itertools
import random
import signal
import sys


class PreemptionError(OSError, ValueError):
    """Subclasses the built-in exceptions that a broad `except` would catch by mistake."""


def raise_preemption_error():
    raise PreemptionError


def call_with_signal(call, on_signal, point_index):
    """Run `call` with a signal at interruption point `point_index`. Return whether it exists."""
    point_counter = itertools.count()
    received_signals = []

    def handle_signal(signal_number, frame):
        received_signals.append(signal_number)
        on_signal()

    def raise_signal_at_point(frame, event, argument):
        is_finalizer = any(f.f_code.co_name == "__del__" for f in _walk_stack(frame))
        if (
            event in ("call", "c_return")
            and not is_finalizer
            and next(point_counter) == point_index
        ):
            signal.raise_signal(signal.SIGUSR1)

    previous_handler = signal.signal(signal.SIGUSR1, handle_signal)
    try:
        gc.disable()  # Python discards an exception raised in a finalizer.
        sys.setprofile(raise_signal_at_point)
        call()
    finally:
        sys.setprofile(None)
        gc.enable()
        signal.signal(signal.SIGUSR1, previous_handler)
    return bool(received_signals)


def interrupt_at_each_point(call, prepare=lambda: None):
    """Interrupt `call(index)` at point `index`, for each index. Return the point count."""
    point_index = 0
    while True:
        prepare()
        try:
            was_signalled = call_with_signal(
                functools.partial(call, point_index), raise_preemption_error, point_index
            )
        except PreemptionError:
            point_index += 1
        else:
            assert not was_signalled, (
                f"the handler's exception was suppressed at point {point_index}"
            )
            return point_index


def interrupt_repeatedly(loop, count, check=lambda: None):
    """Run the infinite `loop` `count` times, and end it by a timer's signal at a random time."""
    rng = random.Random(0)
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(count):
            try:
                # The timer repeats, since Python discards an exception raised in a finalizer.
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 3e-4), 1)
                loop()
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
            check()
    finally:
        signal.signal(signal.SIGALRM, previous_handler)


def _walk_stack(frame):
    while frame:
        yield frame
        frame = frame.f_back
