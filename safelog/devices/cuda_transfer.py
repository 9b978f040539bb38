"""Copying numbers from a CUDA device to the host without synchronizing.

The host fills slots of a pinned ring buffer with a sentinel, and enqueues a copy into them on the
caller's stream. The copy has arrived when no sentinel is left. Checking that takes no CUDA call, so
a background thread may do it even while another thread captures a CUDA graph.
"""

from __future__ import annotations

import sys
import time
from collections import deque
from typing import Any

from safelog.errors import InputError
from safelog.system.signals import reraise_user_exception
from safelog.system.synchronization import ReentrantLock, synchronized

SLOT_COUNT = 1 << 16
_SENTINEL = 0x7FF4_5AFE_1066_0001
"""As a float64 this is a signalling NaN, which no arithmetic or cast produces."""
_POLL_SECONDS = 0.00005


class Transfer:
    """One copy into the ring buffer."""

    __slots__ = ("_device", "_error", "_is_float", "_numbers", "_slots", "offset")

    def __init__(self, offset: int, slots: Any, is_float: bool, device: Any) -> None:
        self.offset = offset
        self._slots = slots
        self._is_float = is_float
        self._device = device
        self._numbers: list[Any] | None = None
        self._error = ""

    def is_ready(self) -> bool:
        if self._numbers is None:
            slots = self._slots.copy()
            if _SENTINEL not in slots.tolist():
                self._store_numbers(slots)
        return self._numbers is not None

    def read(self) -> list[Any]:
        """Wait for the numbers. Unless they are ready, this makes CUDA calls."""
        self.wait()
        if self._error or self._numbers is None:
            raise InputError(f"the device failed before this value was computed: {self._error}")
        return self._numbers

    def wait(self) -> None:
        if self.is_ready():
            return
        cuda = sys.modules["torch"].cuda
        try:
            # After a CUDA error, `query` raises.
            while not (self.is_ready() or cuda.current_stream(self._device).query()):
                time.sleep(_POLL_SECONDS)
            if not self.is_ready():  # The copy is on another stream, or equals the sentinel.
                cuda.synchronize(self._device)
                self._store_numbers(self._slots.copy())
        except RuntimeError as error:
            reraise_user_exception(error)
            if not self.is_ready():
                self._error = str(error).strip().partition("\n")[0]
                self._numbers = []

    def _store_numbers(self, slots: Any) -> None:
        # Slots are reused only after they are stored, so if nothing is stored, this copy is valid.
        if self._numbers is None:
            self._numbers = (slots.view("f8") if self._is_float else slots).tolist()


class _RingBuffer:
    """A forked child can't use CUDA, not even to free pinned memory, so this is never freed."""

    def __init__(self) -> None:
        self.lock = ReentrantLock()
        self._transfers: deque[Transfer] = deque()
        self._offset = 0
        self._integers: Any = None

    @synchronized
    def start_transfer(self, vector: Any) -> Transfer:
        if self._integers is None:
            self._allocate_slots()
        size = vector.numel()
        offset = self._reserve_slots(size)
        start = offset % SLOT_COUNT
        slots = self._array[start : start + size]
        slots.fill(_SENTINEL)
        is_float = vector.is_floating_point()
        target = self._floats if is_float else self._integers
        target[start : start + size].copy_(vector, non_blocking=True)
        transfer = Transfer(offset, slots, is_float, vector.device)
        self._transfers.append(transfer)
        return transfer

    def _allocate_slots(self) -> None:
        torch = sys.modules["torch"]
        with torch.inference_mode(False):  # An inference tensor is writable only in that mode.
            integers = torch.empty(SLOT_COUNT, dtype=torch.int64, device="cpu", pin_memory=True)
            self._floats = integers.view(torch.float64)
        self._array = integers.numpy()
        self._integers = integers

    def _reserve_slots(self, size: int) -> int:
        """Return the offset of `size` contiguous free slots. Offsets grow without wrapping."""
        offset = self._offset
        if offset % SLOT_COUNT + size > SLOT_COUNT:
            offset += -offset % SLOT_COUNT
        self._offset = offset + size
        transfers = self._transfers
        while transfers:
            oldest = transfers[0]
            if oldest.offset + SLOT_COUNT < offset + size:
                oldest.wait()
            elif not oldest.is_ready():
                break
            if transfers and transfers[0] is oldest:  # A signal handler may have removed it.
                transfers.popleft()
        return offset


_RING_BUFFER = _RingBuffer()


def start_transfer(vector: Any) -> Transfer:
    """Start copying a 0-D or 1-D CUDA tensor that has no graph and at most SLOT_COUNT elements.

    Floats arrive as Python floats, and integers and booleans as Python ints.
    """
    return _RING_BUFFER.start_transfer(vector)
