"""Reading JAX arrays without waiting for their computation."""

from __future__ import annotations

import sys
import traceback
from dataclasses import dataclass
from typing import Any, Callable

from safelog.devices.pending_value import PendingValue
from safelog.system.signals import suppress

_CALLBACK_MODULES = ("jax._src.callback", "jax._src.debugging")
_REAL_DTYPES = ("bool", "integral", "real floating")


@dataclass
class _JaxArrays(PendingValue):
    arrays: list[Any]
    """On-device copies, which survive if the originals are freed or donated."""
    convert: Callable[..., Any]

    def is_ready(self) -> bool:
        with suppress(Exception):  # The computation has failed, and `read` raises its error.
            return all(array.is_ready() for array in self.arrays)
        return True

    def read(self) -> Any:
        return self.convert(*self.arrays)


def is_computing(value: Any) -> bool:
    """Whether `value` is a JAX array of real numbers that is not yet computed."""
    jax = hasattr(value, "is_ready") and sys.modules.get("jax")
    if jax and isinstance(value, jax.Array):
        with suppress(Exception):  # A tracer, or a deleted array.
            return not value.is_ready() and jax.numpy.isdtype(value.dtype, _REAL_DTYPES)
    return False


def copy_arrays(arrays: list[Any], convert: Callable[..., Any]) -> PendingValue | None:
    """Return a PendingValue of `convert(*arrays)`, or None if JAX can't copy without waiting."""
    with suppress(Exception):
        # Unlike jnp.copy, this compiles nothing and doesn't queue behind other work.
        copies = sys.modules["jax"].device_put(arrays, may_alias=False)
        for copy in copies:
            copy.copy_to_host_async()
        return _JaxArrays(copies, convert)
    return None


def is_in_callback() -> bool:
    """Whether JAX has called this code, so that a computation is waiting for this thread."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") in _CALLBACK_MODULES for frame, _ in frames)
