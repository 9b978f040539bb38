"""The values of one call for many seeds: validated at the call, averaged once computed."""

from __future__ import annotations

from typing import Any, Callable, Iterator, Sequence

import numpy as np

from safelog.adapters.kit import AdapterLogger
from safelog.errors import InputError
from safelog.validation.arrays import Masks, average_masked, to_real_array, to_steps
from safelog.validation.keys import check_key, list_entries
from safelog.validation.reporter import Reporter
from safelog.validation.scalars import describe_value


def to_seeds(seeds: Any) -> list[int]:
    try:
        numbers: list[int] = to_steps(seeds).tolist()
    except InputError:
        numbers = []
    if not numbers or len(set(numbers)) < len(numbers):
        raise InputError(
            f"expected distinct whole numbers as the seeds, such as range(4), "
            f"got {describe_value(seeds)}"
        )
    return numbers


class SeedValues:
    """A call's arrays and their masks.

    Attributes:
        arrays: Each key's values, and then the masks. Those that are tracers have no data yet.
    """

    def __init__(
        self,
        metrics: Any,
        mask: Any,
        seed_count: int = 0,
        is_tracer: Callable[[Any], bool] = lambda _: False,
    ) -> None:
        """With `seed_count`, each array's shape starts with (seed_count, updates)."""
        kept_axes = 2 if seed_count else 0

        def read_array(value: Any) -> Any:
            if type(value) in (tuple, list) and any(map(is_tracer, value)):
                raise InputError("expected one array, got several; give each a key of its own")
            return value if is_tracer(value) else to_real_array(value)

        def read_mask(value: Any) -> Any:
            array = read_array(value)
            if kept_axes and array.ndim == 1:  # One entry for each update, shared by the seeds.
                return np.broadcast_to(array, (seed_count, len(array)))
            return array

        errors: dict[str, str] = {}
        entries = list_entries(metrics, errors)
        masks = Masks(mask, entries, read_mask)
        self.keys = list(entries)
        self.arrays: list[Any] = []
        self._mask_indices: dict[str, int] = {}
        # Keys that share a mask also share its transfer from the device.
        unique_masks: dict[tuple[int, int], tuple[int, Any]] = {}
        for key, value in entries.items():
            try:
                check_key(key)
                array = read_array(value)
                self.arrays.append(array)
                fitted = masks.fit_mask(key, array, kept_axes)
                if fitted is not None:
                    entry = len(entries) + len(unique_masks), fitted
                    identity = id(masks.by_key[key]), array.ndim
                    self._mask_indices[key] = unique_masks.setdefault(identity, entry)[0]
            except InputError as error:
                errors[key] = str(error)
        Reporter("raise").report_errors(errors)
        self.arrays += [fitted for _, fitted in unique_masks.values()]

    def compute_means(self, arrays: Sequence[Any]) -> dict[str, Any]:
        """Return the mean of each key that has any element, given the data of `arrays`."""
        means = {}
        host_arrays = list(map(to_real_array, arrays))
        for key, values in zip(self.keys, host_arrays):
            if values.size == 1 and key not in self._mask_indices:
                means[key] = values.item()
                continue
            mean, count = average_masked(values, self._get_mask(key, host_arrays), 0)
            if count:
                means[key] = mean
        return means

    def split_by_seed(
        self, steps: Any, loggers: Sequence[AdapterLogger]
    ) -> Iterator[list[tuple[dict[str, Any], Any]]]:
        """Yield for each seed its columns with their steps, grouped by identical masks."""
        seed_count = len(loggers)
        steps = to_real_array(steps)
        if steps.ndim not in (1, 2) or steps.shape[:-1] not in ((), (seed_count,)):
            raise InputError(
                f"expected steps of shape (updates,) or ({seed_count}, updates), got {steps.shape}"
            )
        shape = seed_count, steps.shape[-1]
        averages = {}
        for key, values in zip(self.keys, self.arrays):
            if values.shape[:2] != shape:
                raise InputError(
                    f"expected {key!r} to start with the axes of seeds and updates, {shape}, "
                    f"got the shape {values.shape}"
                )
            averages[key] = average_masked(values, self._get_mask(key, self.arrays), 2)
        for index, raw_steps in enumerate(np.broadcast_to(steps, shape)):
            # Before the masks apply, since a long gap would hide an overflow.
            seed_steps = loggers[index].read_steps(raw_steps, self.keys)
            groups: dict[bytes, tuple[dict[str, Any], Any]] = {}
            for key, (means, counts) in averages.items():
                has_point = counts[index] > 0
                columns, _ = groups.setdefault(has_point.tobytes(), ({}, seed_steps[has_point]))
                columns[key] = means[index][has_point]
            yield list(groups.values())

    def _get_mask(self, key: str, arrays: Sequence[Any]) -> Any:
        return arrays[self._mask_indices[key]] if key in self._mask_indices else None
