"""Reading torch's CUDA scalars without waiting for the device."""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable, Iterable

import numpy as np

from safelog.devices import cuda_transfer
from safelog.devices.pending_value import PendingValue
from safelog.errors import InputError
from safelog.system.signals import reraise_user_exception

_DTYPE_NAMES = (
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
)


class CudaScalar(PendingValue):
    """A tensor of one element, until `start_transfers` gives it a position in a transfer."""

    __slots__ = ("_convert", "_error", "_index", "_is_int32", "_result", "_transfer", "tensor")

    def __init__(self, tensor: Any, convert: Callable[[Any], Any]) -> None:
        self.tensor = tensor
        self._convert = convert
        self._transfer: cuda_transfer.Transfer | None = None

    def attach_transfer(self, transfer: cuda_transfer.Transfer, index: int, is_int32: bool) -> None:
        self._transfer = transfer
        self._index = index
        self._is_int32 = is_int32
        self.tensor = None

    def read_synchronously(self) -> None:
        self._error = ""
        try:
            self._result = self._convert(self.tensor)
        except InputError as error:
            self._error = str(error)
        self.tensor = None

    def is_ready(self) -> bool:
        return self._transfer is None or self._transfer.is_ready()

    def read(self) -> Any:
        if self._transfer:
            number = self._transfer.read()[self._index]
            # The dtype of a step says whether it can have overflowed.
            return self._convert(np.int32(number) if self._is_int32 else number)
        if self.tensor is not None:
            self.read_synchronously()
        if self._error:
            raise InputError(self._error)
        return self._result


def is_cuda_tensor(value: Any) -> bool:
    """Whether `value` is a dense, real CUDA tensor, which can be read without waiting.

    Raises:
        InputError: It is, but the current stream is capturing a CUDA graph.
    """
    if getattr(value, "is_cuda", False) is not True:
        return False
    torch = sys.modules.get("torch")
    if not (torch and isinstance(value, torch.Tensor) and value.dtype in _list_supported_dtypes()):
        return False
    if value.layout is not torch.strided or hasattr(value, "placements"):  # That is a DTensor.
        return False
    if torch.cuda.is_current_stream_capturing():
        raise InputError("a CUDA graph is being captured, so this tensor has no value yet")
    return True


def start_transfers(values: Iterable[Any]) -> None:
    """Start one transfer for each device and dtype of the CudaScalars among `values`."""
    groups: dict[tuple[Any, Any], list[CudaScalar]] = {}
    for value in values:
        if type(value) is CudaScalar and value.tensor is not None:
            groups.setdefault((value.tensor.device, value.tensor.dtype), []).append(value)
    for scalars in groups.values():
        for start in range(0, len(scalars), cuda_transfer.SLOT_COUNT):
            _start_group_transfer(scalars[start : start + cuda_transfer.SLOT_COUNT])


def _start_group_transfer(scalars: list[CudaScalar]) -> None:
    torch = sys.modules["torch"]
    tensors = [scalar.tensor for scalar in scalars]
    try:
        if len(tensors) == 1:
            vector = tensors[0].detach()
            vector = vector.reshape(1) if vector.ndim > 1 else vector
        else:
            with torch.no_grad():
                vector = torch.stack([t.reshape(()) if t.ndim else t for t in tensors])
        transfer = cuda_transfer.start_transfer(vector)
    except RuntimeError as error:  # The device has failed, or a tensor has no data, as under vmap.
        reraise_user_exception(error)
        for scalar in scalars:
            scalar.read_synchronously()
        return
    is_int32 = vector.dtype is torch.int32
    for index, scalar in enumerate(scalars):
        scalar.attach_transfer(transfer, index, is_int32)


@functools.lru_cache(maxsize=None)
def _list_supported_dtypes() -> frozenset[Any]:
    torch = sys.modules["torch"]
    if torch.version.hip:  # ROCm's tensors are also called CUDA tensors, and are untested.
        return frozenset()
    if not hasattr(torch.cuda, "is_current_stream_capturing"):  # As in Isaac Gym's torch 1.8.
        return frozenset()
    return frozenset(getattr(torch, name) for name in _DTYPE_NAMES)
