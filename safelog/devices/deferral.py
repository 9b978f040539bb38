"""Choosing the backend for a value."""

from __future__ import annotations

from typing import Any, Callable

from safelog.devices import cuda_backend, jax_backend


def defer_if_pending(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wrap `convert` to return a PendingValue for a scalar that it would have to wait for.

    The result must go to a PendingQueue or be read at once, before the tensor can change.
    """

    def convert_or_defer(value: Any) -> Any:
        if getattr(value, "is_cuda", False) is True:
            if cuda_backend.is_cuda_tensor(value) and value.numel() == 1:
                return cuda_backend.CudaScalar(value, convert)
        elif hasattr(value, "is_ready") and jax_backend.is_computing(value) and value.size == 1:
            return jax_backend.copy_arrays([value], convert) or convert(value)
        return convert(value)

    return convert_or_defer
