import math
import pickle
import threading
import tracemalloc

import numpy as np
import pytest

from safelog import Aggregator, InputError, SafelogWarning
from safelog.aggregate.reducers import REDUCERS


@pytest.mark.parametrize("seed", range(12))
def test_reducers_match_numpy(seed):
    rng = np.random.default_rng(seed)
    size = [1, 5, 256, 3000][seed % 4]
    values = 1e6 + rng.normal(size=size)
    weights = [1] + [int(w) if seed % 3 else 1 for w in rng.integers(4, size=size - 1)]
    aggregator = Aggregator(reduce={"x": REDUCERS})
    for value, weight in zip(values, weights):
        aggregator.add({"x": value, "plain": value}, weight)
    mean = np.average(values, weights=weights)
    assert aggregator.pop() == {
        "x/mean": pytest.approx(mean, rel=1e-14),
        "x/sum": pytest.approx(values.sum(), rel=1e-14),
        "x/min": values.min(),
        "x/max": values.max(),
        "x/last": values[-1],
        "x/std": pytest.approx(np.average((values - mean) ** 2, weights=weights) ** 0.5, rel=1e-8),
        "x/count": size,
        "plain": pytest.approx(mean, rel=1e-14),
    }


@pytest.mark.parametrize("nan_index", [0, 1, 300, 999])
def test_nan_propagates(nan_index):
    aggregator = Aggregator(reduce={"x": ["mean", "sum", "min", "max", "std"]})
    for index in range(1000):
        aggregator.add({"x": math.nan if index == nan_index else index})
    assert [math.isnan(value) for value in aggregator.pop().values()] == [True] * 5


def test_min_and_max_of_opposite_infinities_are_kept():
    aggregator = Aggregator(reduce={"x": ["min", "max"]})
    aggregator.add({"x": math.inf})
    aggregator.add({"x": -math.inf})
    assert aggregator.pop() == {"x/min": -math.inf, "x/max": math.inf}


def test_key_without_values_is_omitted():
    aggregator = Aggregator(reduce={"reward": "sum"})
    aggregator.add({"reward": 1, "loss": 2})
    assert aggregator.pop() == {"reward": 1, "loss": 2}
    aggregator.add({"loss": 4, "empty": math.nan}, weight=0)
    aggregator.add({"loss": 6})
    assert aggregator.pop() == {"loss": 6}
    assert aggregator.pop() == {}


def test_low_precision_tensors_are_summed_in_float64(torch):
    aggregator = Aggregator(reduce={"one": "sum"})
    for _ in range(1000):
        aggregator.add({"one": torch.ones((), dtype=torch.bfloat16), "n": torch.tensor(100001)})
    result = aggregator.pop()
    assert result == {"one": 1000, "n": 100001}
    assert {type(value) for value in result.values()} == {float}


def test_valid_values_are_added_before_invalid_value_raises():
    aggregator = Aggregator(reduce={"a": "count", "n/b": "count"})
    for _ in range(2):
        with pytest.raises(InputError, match=r"'bad'.*\(3,\)"):
            aggregator.add({"a": 1, "bad": np.ones(3), "n": {"b": 2}})
    assert aggregator.pop() == {"a": 2, "n/b": 2}


@pytest.mark.parametrize("weight", [-1, math.nan, math.inf, "2", None])
def test_invalid_weight_raises(weight):
    with pytest.raises(InputError, match="weight"):
        Aggregator().add({"a": 1}, weight)


@pytest.mark.parametrize(
    "reduce",
    [
        "max",
        {"a": {"b": "max"}},
        {"a": "median"},
        {"a": []},
        {"a": ["min", "max"], "a/min": "last"},
    ],
)
def test_invalid_reducers_raise_in_constructor(reduce):
    with pytest.raises(InputError):
        Aggregator(reduce)


def test_key_that_collides_with_reduction_name_raises():
    with pytest.raises(InputError, match="reduction of another key"):
        Aggregator({"a": ["min", "max"]}).add({"a/min": 1})


def test_memory_is_bounded():
    aggregator = Aggregator()
    tracemalloc.start()
    for index in range(30_000):
        aggregator.add({"a": index / 3}, weight=1 + index % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


def test_concurrent_add_and_pop_count_every_value():
    aggregator = Aggregator({"a": "count"})
    popped_count = 0

    def add_values():
        for _ in range(20_000):
            aggregator.add({"a": 1.0})

    threads = [threading.Thread(target=add_values) for _ in range(4)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        popped_count += aggregator.pop().get("a", 0)
    assert popped_count + aggregator.pop().get("a", 0) == 80_000


def test_pickle_round_trip_keeps_values():
    aggregator = Aggregator({"a": "max"})
    aggregator.add({"a": 3, "b": 1})
    restored = pickle.loads(pickle.dumps(aggregator))
    restored.add({"a": 2, "b": 2})
    assert restored.pop() == {"a": 3, "b": 1.5}


def test_pop_across_ranks_works_in_single_process():
    aggregator = Aggregator()
    aggregator.add({"a": 3})
    assert aggregator.pop(across_ranks=True) == {"a": 3}


def test_reduce_pattern_matches_key_suffix_and_longest_has_priority():
    aggregator = Aggregator({"norm": "max", "eval/norm": "min"})
    for value in (1, 3):
        aggregator.add({"train": {"norm": value}, "eval/norm": value, "grad_norm": value})
    assert aggregator.pop() == {"train/norm": 3, "eval/norm": 1, "grad_norm": 2}


def test_overridden_reduce_pattern_does_not_warn():
    aggregator = Aggregator({"norm": "max", "train/norm": "mean"})
    aggregator.add({"train/norm": 1})
    assert aggregator.pop() == {"train/norm": 1}  # A warning would raise.


def test_unmatched_reduce_pattern_warns_once():
    aggregator = Aggregator({"grad_nrom": "max"})
    assert aggregator.pop() == {}
    with pytest.warns(SafelogWarning, match="'grad_nrom' has matched no key") as caught:
        for _ in range(2):
            aggregator.add({"grad_norm": 1})
            aggregator.pop()
    assert len(caught) == 1
