"""The same calls, valid and not, have the same outcome on every path and through every adapter."""

import enum
import logging
import math
import random
import types
import warnings
from decimal import Decimal

import numpy as np
import pytest

import safelog
from safelog import Aggregator, InputError, Logger, SafelogWarning
from safelog.adapters import pymarl
from safelog.adapters.tensorboard import SummaryWriter
from tests.faults import writers
from tests.support import MemorySink, read_tb_scalars


class Key(str, enum.Enum):
    LOSS = "loss"


VALID_KEYS = ["a", "b/c", "é", "loss", Key.LOSS, np.str_("a")]
INVALID_KEYS = ["", "x" * 1001, "\ud800"]


def generate_calls(seed, torch):
    """Yield each key, value and step, with the expected number, or None if the call is invalid."""
    rng = random.Random(seed)
    converters = [
        float,
        int,
        np.float32,
        np.int16,
        np.array,
        Decimal,
        lambda n: np.array([[n]], "f2"),
    ]
    converters += [torch.tensor, lambda n: torch.tensor([float(n)], requires_grad=True).bfloat16()]
    invalid_values = [None, "word", 1j, np.complex64(1), np.array("word"), np.ma.masked, object()]
    invalid_values += [torch.empty((), device="meta"), np.timedelta64(1, "s")]
    for step in range(150):
        number = rng.randrange(100)
        key = rng.choice(VALID_KEYS)
        value = rng.choice(converters)(number)
        draw = rng.random()
        if draw < 0.1:
            key = rng.choice(INVALID_KEYS)
            number = None
        elif draw < 0.3:
            value = rng.choice(invalid_values)
            number = None
        elif draw < 0.35:
            value = np.float32("inf")
            number = math.inf
        yield key, value, rng.choice([int, float, np.int32, torch.tensor])(step), number


def group_by_key(points):
    series = {}
    for key, step, value in points:
        series.setdefault(str.__str__(key), []).append((int(step), value))
    return series


def get_expected_series(calls):
    return group_by_key((key, step, number) for key, _, step, number in calls if number is not None)


@pytest.mark.parametrize("seed", range(5))
def test_fast_path_matches_general_path(seed, torch):
    calls = list(generate_calls(seed, torch))
    outcomes = []
    for wrap in (dict, types.MappingProxyType):  # Only a dict can take the fast path.
        sink = MemorySink()
        errors = []
        logger = Logger(sinks=[sink])
        aggregator = Aggregator()
        for key, value, step, number in calls:
            metrics = wrap({"first": 1, key: value})
            for add in (logger.log, aggregator.add):
                try:
                    with warnings.catch_warnings():
                        warnings.filterwarnings("ignore", ".* is inf")
                        add(metrics, step + 1)
                except InputError as error:
                    errors.append(str(error))
            expected = {"first": 1}
            if number is not None:
                expected[key] = number
            assert aggregator.pop() == expected
        assert len(errors) == 2 * sum(number is None for *_, number in calls)
        series = group_by_key((key, step - 1, value) for key, step, value in sink.points)
        assert len(series.pop("first")) == len(calls)
        assert series == get_expected_series(calls)
        outcomes.append(errors)
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "writer_class", writers.ADAPTERS, ids=lambda writer_class: writer_class.__name__
)
def test_all_adapters_write_same_points(tmp_path, torch, writer_class, seed):
    pytest.importorskip(writer_class.required_module, exc_type=ImportError)
    calls = list(generate_calls(seed, torch))

    def log_all(writer):
        for key, value, step, _ in calls:
            writer.log(key, value, step)
        writer.close()

    with pytest.warns(SafelogWarning):
        writer_class.run_scenario(tmp_path, log_all)
    for pattern in set(writers.FILES[writer_class]) & {writers.EVENTS, writers.JSONL}:
        (file,) = tmp_path.rglob(pattern)
        points = safelog.read(file)[["key", "step", "value"]].itertuples(index=False)
        actual = group_by_key(point for point in points if "total" not in point.key)
        assert actual == get_expected_series(calls), pattern


@pytest.mark.parametrize("is_known", [False, True])
def test_duplicate_flattened_keys_raise(is_known):
    aggregator = Aggregator()
    sink = MemorySink()
    logger = Logger(sinks=[sink])
    for add in (aggregator.add, logger.log):
        if is_known:
            add({"a/b": 1}, 1)
        with pytest.raises(InputError, match="two entries"):
            add({"a/b": 1, "a": {"b": 3}}, 1)
    assert aggregator.pop() == {"a/b": 1}
    assert set(sink.points) == {("a/b", 1, 1)}


def test_pandas_series_is_accepted_as_mapping_with_new_or_known_keys():
    series = pytest.importorskip("pandas").Series({"a": 1.0, "b": 2.0})
    aggregator = Aggregator()
    sink = MemorySink()
    logger = Logger(sinks=[sink])
    for _ in range(2):
        aggregator.add(series)
        logger.log(series, 0)
    assert aggregator.pop() == {"a": 1, "b": 2}
    assert sink.points == [("a", 0, 1), ("b", 0, 2)] * 2


def test_scalar_with_video_key_is_always_renamed(tmp_path):
    logger = pymarl.Logger(logging.getLogger())
    logger.setup_tb(tmp_path)
    logger.log_video("eval", np.zeros((2, 8, 8, 3)), 0)
    with pytest.warns(SafelogWarning, match="is logged as 'eval/scalar'"):
        for step in range(2):
            logger.log_stat("eval", 1.0, step)
    assert read_tb_scalars(tmp_path) == logger.stats == {"eval/scalar": [(0, 1), (1, 1)]}


def test_nan_in_add_scalars_is_logged_and_warns(tmp_path):
    with pytest.warns(SafelogWarning, match="is nan"), SummaryWriter(tmp_path) as writer:
        writer.add_scalars("main", {"curve": math.nan}, 0)
    assert math.isnan(read_tb_scalars(tmp_path / "main_curve")["main"][0][1])
