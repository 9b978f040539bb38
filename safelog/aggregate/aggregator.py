"""Aggregator: many values of each key in, one float out."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, Dict, Mapping, Sequence

from safelog.aggregate import ranks
from safelog.aggregate.cuda_reduction import MaskedTensor, summarize_tensors
from safelog.aggregate.reducers import Reducers, Summary
from safelog.devices.cuda_backend import is_cuda_tensor
from safelog.devices.deferral import defer_if_pending
from safelog.devices.pending_queue import PendingQueue
from safelog.devices.pending_value import PendingValue
from safelog.errors import InputError
from safelog.pickling import Picklable
from safelog.system import process
from safelog.system.inheritance import is_pickling_for_child
from safelog.system.synchronization import ReentrantLock
from safelog.validation.arrays import Masks, select_masked, to_real_array
from safelog.validation.keys import check_key, list_entries
from safelog.validation.policy import STRICT
from safelog.validation.reporter import Reporter
from safelog.validation.scalars import to_weight
from safelog.validation.validator import CheckedValues, MetricValidator

_Summaries = Dict[str, Summary]
_Columns = Dict[str, Sequence[float]]
_RUNTIME_ATTRIBUTES = [
    "_reducers",
    "_skip_nan",
    "_reporter",
    "_validator",
    "_pending",
    "_entries",
    "_max_entry_count",
]
_CALLS_PER_BATCH = 256
_get_values = itemgetter(0)
_read_weight = defer_if_pending(to_weight)


class Aggregator(Picklable):
    """Reduces the values added since the last `pop`, in float64 and in bounded memory.

    Args:
        reduce: For each key that is not a mean, one of mean, sum, min, max, last, std and count,
            or several of them, which give `key/min` and so on. An entry matches the end of a
            key's path, so `grad_norm` matches `train/grad_norm`. The longest match wins.
        skip_nan: Whether to leave NaN out of every reducer. By default it propagates.

    Example:
        >>> train = Aggregator(reduce={"grad_norm": "max"})
        >>> train.add({"loss": loss, "grad_norm": norm})
        >>> logger.log(train.pop(), step)
    """

    def __init__(
        self, reduce: Mapping[str, str | Sequence[str]] | None = None, *, skip_nan: bool = False
    ) -> None:
        self._reducers = Reducers({} if reduce is None else reduce)
        self._skip_nan = skip_nan
        # The summaries so far, then each later call. In one list, a summary replaces its calls
        # in a single step. So an interrupt can't count a value twice, and adding needs no lock.
        self._entries: list[Any] = [{}]
        self._max_entry_count = _CALLS_PER_BATCH
        self._reporter = Reporter("raise")
        self._validator = MetricValidator(STRICT, self._reducers.check_key if reduce else check_key)
        self._pending = PendingQueue(
            self._add_computed, self._reporter.warn_of_error, ReentrantLock()
        )
        process.notify_after_fork(self)

    def add(self, metrics: Mapping[Any, Any], weight: Any = 1) -> None:
        """Add numbers. If some are bad, the good ones are added before the error is raised.

        Args:
            metrics: Maps each key to one number, as for `Logger.log`.
            weight: How much these values count in a mean or a std, such as their batch's size.

        Example:
            >>> train.add({"loss": loss}, weight=len(batch))
        """
        values = self._validator.try_convert_scalars(metrics)
        if (
            values
            and type(weight) is int
            and 0 <= weight < 2**63
            and not self._pending.entries_by_key
        ):
            self._entries.append((values, weight))
        else:
            checked = CheckedValues(values) if values else self._validator.validate_scalars(metrics)
            self._add_checked_values(checked, weight)
        if len(self._entries) > self._max_entry_count:
            self._pending.lock.call(self._compact_entries)

    def extend(self, metrics: Mapping[Any, Any], mask: Any = None) -> None:
        """Add every element of each array in `metrics`, or those where `mask` is true.

        Args:
            metrics: numpy, torch or JAX arrays of any shape. CUDA tensors are reduced on their
                device, without waiting, if their mask is there too.
            mask: An array that has the values' first axes, or a mapping from some of the keys
                to such arrays. It doesn't apply to a value that is a single number.

        Example:
            >>> episodes.extend({"return": returns}, mask=dones)
        """
        masks = Masks(mask, list_entries(metrics, {}), _read_mask)
        checked = self._validator.validate_arrays(
            metrics, functools.partial(self._read_array, masks)
        )
        summaries = checked.values
        tensors = {key: item for key, item in summaries.items() if type(item) is MaskedTensor}
        if tensors:
            summaries.update(summarize_tensors(tensors, self._reducers, self._skip_nan))
        if tensors or self._pending.entries_by_key:
            self._pending.put(summaries, None)
        else:
            self._pending.lock.call(self._add_summaries, summaries)
        checked.report_to(self._reporter)

    def pop(self, *, across_ranks: Any = False) -> dict[str, float]:
        """Return the reductions and start again. A key with no new values is absent.

        Args:
            across_ranks: True, or a process group, to pool the values of every rank. Each of
                those ranks must then make this call, and gets the same result.

        Returns:
            A float for each key, or for each `key/reducer` if the key has several reducers.

        Example:
            >>> logger.log(train.pop(), step)
        """
        if not self._pending.wait():
            self._reporter.warn_once(
                "", "pop() can't wait in a JAX callback, so unfinished values count in a later pop"
            )
        return self._pending.lock.call(self._pop_reductions, across_ranks)

    def __getstate__(self) -> dict[str, Any]:
        """Plain data only, so that a checkpoint outlives changes to safelog."""
        self._pending.wait()
        # As after a fork, the values stay the parent's, or they would count twice.
        summaries, *calls = [{}] if is_pickling_for_child() else self._entries
        totals = {key: tuple(summary) for key, summary in summaries.items()}
        state = {
            name: value for name, value in vars(self).items() if name not in _RUNTIME_ATTRIBUTES
        }
        return {**state, "_contents": (self._reducers.choices, totals, calls, self._skip_nan)}

    def _restore_state(self, state: dict[str, Any]) -> None:
        reduce, totals, calls, skip_nan = state.pop("_contents")
        Aggregator.__init__(self, reduce, skip_nan=skip_nan)
        self._entries[0] = {key: Summary(*fields) for key, fields in totals.items()}
        self._entries += calls
        vars(self).update(state)

    def _after_fork(self) -> None:
        """The values so far stay the parent's, or they would count twice."""
        self._entries[:] = [{}]

    def _add_checked_values(self, checked: CheckedValues, weight: Any) -> None:
        try:
            weight = _read_weight(weight)
        except InputError as error:
            checked.refuse_all(error)
        is_pending = checked.has_pending or isinstance(weight, PendingValue)
        if is_pending or self._pending.entries_by_key:
            self._pending.put(checked.values, weight)
        elif checked.values:
            self._entries.append((checked.values, weight))
        checked.report_to(self._reporter)

    def _pop_reductions(self, across_ranks: Any) -> dict[str, float]:
        while True:
            entries = self._entries[:]
            result = self._reduce_entries(entries, across_ranks)
            if self._skip_nan:  # A key whose values were all NaN is not in the result.
                self._reducers.mark_matched_entries(list(self._validator.scalar_keys))
            for entry in self._reducers.unmatched_entries if result else ():
                message = f"the reduce entry {entry!r} has matched no key yet"
                self._reporter.warn_once(entry, message)
            if self._commit_summaries(entries, {}):
                self._validator.scalar_keys.clear()
                return result

    def _read_array(self, masks: Masks, key: str, value: Any) -> Summary | MaskedTensor | None:
        """Return the summary of the selected elements, or the CUDA tensors to compute it from."""
        array = value if is_cuda_tensor(value) and value.numel() else to_real_array(value)
        mask = masks.fit_mask(key, array)
        if is_cuda_tensor(array) and (
            mask is None or getattr(mask, "device", None) == array.device
        ):
            return MaskedTensor(array, mask, 0 if mask is None else id(masks.by_key[key]))
        selected = select_masked(
            to_real_array(array), None if mask is None else to_real_array(mask)
        )
        if self._skip_nan:
            selected = selected[selected == selected]
        return (
            Summary.from_array(selected, self._reducers.get_names(key)) if len(selected) else None
        )

    def _add_computed(self, values: dict[str, Any], weight: float | None) -> None:
        """Take values from the pending queue. Those with no weight are summaries from `extend`."""
        if weight is None:
            self._add_summaries(values)
        else:
            self._entries.append((values, weight))

    def _add_summaries(self, summaries: Mapping[str, Summary | None]) -> None:
        new = {key: summary for key, summary in summaries.items() if summary}
        while True:
            entries = self._entries[:]
            earlier = self._summarize_columns(entries[0], *_to_columns(entries[1:], self._skip_nan))
            if self._commit_summaries(entries, _merge_summaries(earlier, new)):
                return

    def _compact_entries(self) -> None:
        entries = self._entries[:]
        self._max_entry_count = 2 * len(entries)
        # Where most keys are rare, their summaries would take more memory than their values.
        if sum(map(len, map(_get_values, entries[1:]))) >= 16 * len(self._validator.scalar_keys):
            self._commit_summaries(
                entries,
                self._summarize_columns(entries[0], *_to_columns(entries[1:], self._skip_nan)),
            )

    def _commit_summaries(self, entries: list[Any], summaries: _Summaries) -> bool:
        """Replace `entries` with `summaries`, unless a signal handler has replaced them first."""
        count = len(entries)
        is_unchanged = self._entries[0] is entries[0]
        if is_unchanged:
            self._entries[:count] = [summaries]
            self._max_entry_count = _CALLS_PER_BATCH
        return is_unchanged

    def _reduce_entries(self, entries: list[Any], group: Any) -> dict[str, float]:
        columns, weights = _to_columns(entries[1:], self._skip_nan)
        is_pooled = group is not False and group is not None
        if not (entries[0] or weights or is_pooled or self._reducers.choices):
            return {key: sum(column) / len(column) for key, column in columns.items()}
        summaries = self._summarize_columns(entries[0], columns, weights)
        return self._reducers.compute_results(
            self._pool_ranks(summaries, group) if is_pooled else summaries
        )

    def _summarize_columns(
        self, earlier: _Summaries, columns: _Columns, weights: _Columns
    ) -> _Summaries:
        get_names = self._reducers.get_names
        return _merge_summaries(
            earlier,
            {k: Summary.from_values(c, weights.get(k), get_names(k)) for k, c in columns.items()},
        )

    def _pool_ranks(self, local: _Summaries, group: Any) -> _Summaries:
        gathered = ranks.gather_objects((self._reducers, local), group)
        pooled: _Summaries = {}
        for _, summaries in gathered:
            for key in summaries:
                if any(
                    reducers.get_names(key) != self._reducers.get_names(key)
                    for reducers, _ in gathered
                ):
                    raise InputError(f"the ranks reduce {key!r} differently; give each one reduce=")
            pooled = _merge_summaries(pooled, summaries)
        return pooled


def _merge_summaries(earlier: _Summaries, later: _Summaries) -> _Summaries:
    merged = dict(earlier)
    for key, summary in later.items():
        merged[key] = merged[key].merge_with(summary) if key in merged else summary
    return merged


def _read_mask(mask: Any) -> Any:
    return mask if is_cuda_tensor(mask) else to_real_array(mask)


def _omit_nan(values: dict[str, float]) -> dict[str, float]:
    return {key: value for key, value in values.items() if not math.isnan(value)}


def _to_columns(calls: list[Any], skip_nan: bool) -> tuple[_Columns, _Columns]:
    """Return each key's values, and unless all are 1, their weights."""
    if skip_nan:
        calls = [(_omit_nan(values), weight) for values, weight in calls]
    columns: Any = defaultdict(list)
    for keys, rows in groupby(map(_get_values, calls), tuple):
        table = list(chain.from_iterable(map(dict.values, rows)))
        for index, key in enumerate(keys):
            columns[key] += table[index :: len(keys)]
    weights: Any = defaultdict(list)
    if set(map(itemgetter(1), calls)) - {1}:
        for values, weight in calls:
            for key in values:
                weights[key].append(weight)
    return columns, weights
