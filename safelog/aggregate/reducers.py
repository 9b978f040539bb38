"""The running summary of one key's values, and the reductions that can be read from it."""

from __future__ import annotations

import math
import operator
from itertools import compress, repeat
from typing import Collection, Mapping, NamedTuple, Sequence

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError
from safelog.validation.keys import check_key, to_key
from safelog.validation.scalars import describe_value

REDUCERS = ("mean", "sum", "min", "max", "last", "std", "count")


class Summary(NamedTuple):
    """A fixed set of float64 numbers. Two summaries merge as if their values were pooled."""

    size: int
    sum: float
    last: float
    min: float
    max: float
    weight: float
    weighted_sum: float
    squared_deviation: float

    @classmethod
    def from_values(
        cls, values: Sequence[float], weights: Sequence[float] | None, reducers: Collection[str]
    ) -> Summary:
        """Summarize `values`, as far as `reducers` need it. `weights` of None are all 1."""
        size = len(values)
        total = sum(values)
        last = values[-1]
        low, high = math.inf, -math.inf
        if "min" in reducers or "max" in reducers:
            has_nan = math.isnan(total) and any(map(math.isnan, values))
            low, high = (math.nan, math.nan) if has_nan else (min(values), max(values))
        weight = float(size)
        weighted_sum = total
        if weights is not None:
            # A value of weight 0 is excluded, even the NaN mean of an empty batch.
            values = list(compress(values, weights))
            weights = list(filter(None, weights))
            weight = sum(weights)
            weighted_sum = sum(map(operator.mul, values, weights))
        deviation = 0.0
        if "std" in reducers and weight:
            residuals = list(map(operator.sub, values, repeat(weighted_sum / weight)))
            squares = map(operator.mul, residuals, residuals)
            deviation = sum(map(operator.mul, squares, weights or repeat(1)))
        return cls(size, total, last, low, high, weight, weighted_sum, deviation)

    @classmethod
    def from_array(cls, values: NDArray[np.float64], reducers: Collection[str]) -> Summary:
        """Summarize a 1-D array of values that all have weight 1."""
        size = len(values)
        with np.errstate(all="ignore"):
            total = float(values.sum())
            deviation = size * float(values.var()) if "std" in reducers else 0.0
            low = float(values.min()) if "min" in reducers else math.inf
            high = float(values.max()) if "max" in reducers else -math.inf
        return cls(size, total, float(values[-1]), low, high, float(size), total, deviation)

    def merge_with(self, later: Summary) -> Summary:
        weight = self.weight + later.weight
        deviation = self.squared_deviation + later.squared_deviation
        if self.weight and later.weight:
            # Chan's update, which stays accurate where the mean is much larger than the spread.
            delta = later.weighted_sum / later.weight - self.weighted_sum / self.weight
            deviation += delta * delta * (self.weight / weight) * later.weight
        # min() and max() return a NaN only when it comes first.
        low = later.min if math.isnan(later.min) else min(self.min, later.min)
        high = later.max if math.isnan(later.max) else max(self.max, later.max)
        size = self.size + later.size
        total = self.sum + later.sum
        weighted_sum = self.weighted_sum + later.weighted_sum
        return Summary(size, total, later.last, low, high, weight, weighted_sum, deviation)

    def compute_result(self, reducer: str) -> float | None:
        """Return one reduction, or None for a mean or std of values that all have weight 0."""
        if reducer == "mean":
            return self.weighted_sum / self.weight if self.weight else None
        if reducer == "std":
            return math.sqrt(self.squared_deviation / self.weight) if self.weight else None
        return float(self.size if reducer == "count" else getattr(self, reducer))


class Reducers:
    """The user's `reduce` argument: which reducers each key gets, and what they are called."""

    def __init__(self, reduce: Mapping[str, str | Sequence[str]]) -> None:
        if not isinstance(reduce, Mapping):
            raise InputError(
                f"expected reduce= like {{'loss': 'max'}}, got {describe_value(reduce)}"
            )
        self.choices: dict[str, list[str]] = {}
        for key, choice in reduce.items():
            if isinstance(choice, Mapping):
                raise InputError(f"reduce= takes flat keys, like '{key}/{next(iter(choice), '')}'")
            names = list(choice) if isinstance(choice, (list, tuple, set)) else [choice]
            if not names or any(name not in REDUCERS for name in names):
                raise InputError(
                    f"expected reducers among {', '.join(REDUCERS)} for {key!r}, got {choice!r}"
                )
            self.choices[to_key(key)] = list(map(str, names))
        self.unmatched_entries = list(self.choices)
        """The entries that no key has matched in any `compute_results`."""
        for key in self.choices:
            self.check_key(key)

    def get_names(self, key: str) -> Sequence[str]:
        """Return the reducers of the longest entry that matches the end of the key's path."""
        return (
            self.choices[entry] if self.choices and (entry := self._find_entry(key)) else ("mean",)
        )

    def check_key(self, key: str) -> None:
        """Raise if `key` is what a reduction of another key would be called."""
        check_key(key)
        parent, _, name = key.rpartition("/")
        if name in self.get_names(parent) and len(self.get_names(parent)) > 1:
            raise InputError(f"{key!r} is the name of a reduction of another key, {parent!r}")

    def compute_results(self, summaries: Mapping[str, Summary]) -> dict[str, float]:
        result = {}
        for key, summary in summaries.items():
            for reducer in (reducers := self.get_names(key)):
                if (value := summary.compute_result(reducer)) is not None:
                    result[f"{key}/{reducer}" if len(reducers) > 1 else key] = value
        self.mark_matched_entries(summaries)
        return result

    def mark_matched_entries(self, keys: Collection[str]) -> None:
        paths = "".join(f"/{key}\0" for key in keys) if self.unmatched_entries else ""
        self.unmatched_entries = [
            entry for entry in self.unmatched_entries if f"/{entry}\0" not in paths
        ]

    def _find_entry(self, path: str) -> str:
        while path and path not in self.choices:
            path = path.partition("/")[2]
        return path
