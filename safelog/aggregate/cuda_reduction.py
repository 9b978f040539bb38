"""Summarizing CUDA arrays on their device, so that only a few numbers are transferred."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from typing import Any, Mapping, NamedTuple

from safelog.aggregate.reducers import Reducers, Summary
from safelog.devices import cuda_transfer
from safelog.devices.pending_value import PendingValue

_SUM_REDUCERS = frozenset({"mean", "sum", "count"})
_MAX_GROUP_KEYS = 1024
_MAX_GROUP_ELEMENTS = 1 << 24
"""Arrays are stacked up to this size, which bounds the temporary memory on the device."""


class MaskedTensor(NamedTuple):
    values: Any
    mask: Any
    """None, or a tensor on the same device that broadcasts to `values`."""
    mask_id: int
    """Equal for tensors that share a mask."""


@dataclass
class _PendingSummary(PendingValue):
    transfer: cuda_transfer.Transfer
    index: int
    key_count: int

    def is_ready(self) -> bool:
        return self.transfer.is_ready()

    def read(self) -> Summary | None:
        count, total, *details = self.transfer.read()[self.index :: self.key_count]
        if not count:
            return None
        low, high, deviation, last = details or (math.inf, -math.inf, 0.0, math.nan)
        return Summary(int(count), total, last, low, high, count, total, deviation)


def summarize_tensors(
    tensors: Mapping[str, MaskedTensor], reducers: Reducers, skip_nan: bool
) -> dict[str, PendingValue]:
    """Return for each key a PendingValue of its Summary, which is None if nothing is selected."""
    groups: dict[tuple[Any, ...], list[str]] = {}
    for key, (values, _, mask_id) in tensors.items():
        groups.setdefault((values.shape, values.dtype, values.device, mask_id), []).append(key)
    summaries: dict[str, PendingValue] = {}
    for (shape, *_), group_keys in groups.items():
        chunk_size = min(_MAX_GROUP_KEYS, max(1, _MAX_GROUP_ELEMENTS // math.prod(shape)))
        for start in range(0, len(group_keys), chunk_size):
            keys = group_keys[start : start + chunk_size]
            needs_details = not all(_SUM_REDUCERS.issuperset(reducers.get_names(k)) for k in keys)
            arrays = [tensors[key].values for key in keys]
            vector = _reduce_arrays(arrays, tensors[keys[0]].mask, skip_nan, needs_details)
            transfer = cuda_transfer.start_transfer(vector)
            for index, key in enumerate(keys):
                summaries[key] = _PendingSummary(transfer, index, len(keys))
    return summaries


def _reduce_arrays(arrays: list[Any], mask: Any, skip_nan: bool, needs_details: bool) -> Any:
    """Return the counts and sums, then any minima, maxima, squared deviations and last values."""
    torch = sys.modules["torch"]
    with torch.no_grad():
        rows = torch.stack(arrays).reshape(len(arrays), -1).double()
        if mask is None:
            selected = rows[:1, :1] != math.nan  # True for every value, also for NaN.
        else:
            selected = mask.bool().expand(arrays[0].shape).reshape(1, -1)
        selected = selected & ~rows.isnan() if skip_nan else selected.expand(rows.shape)
        count = selected.sum(1, dtype=torch.float64)
        total = torch.where(selected, rows, 0.0).sum(1)  # Multiplying would propagate a masked NaN.
        if not needs_details:
            return torch.cat([count, total])
        low = torch.where(selected, rows, math.inf).amin(1)
        high = torch.where(selected, rows, -math.inf).amax(1)
        residuals = torch.where(selected, rows - (total / count).unsqueeze(1), 0.0)
        is_last = selected & (selected.cumsum(1) == count.unsqueeze(1))
        last = torch.where(is_last, rows, 0.0).sum(1)
        return torch.cat([count, total, low, high, (residuals * residuals).sum(1), last])
