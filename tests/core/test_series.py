"""Arrays of values: Logger.log_series and Aggregator.extend."""

import numpy as np
import pytest

import safelog
from safelog import Aggregator, InputError, Logger, SafelogWarning, sinks
from tests.support import MemorySink, read_jsonl_rows, read_tb_scalars


def read_output_bytes(directory):
    (events,) = directory.glob("*tfevents*")
    data = events.read_bytes()
    return (directory / "metrics.jsonl").read_bytes(), data[
        16 + data[0] :
    ]  # Skip the first record.


@pytest.mark.filterwarnings("ignore::safelog.SafelogWarning")
@pytest.mark.parametrize("seed", range(6))
def test_log_series_writes_same_bytes_as_log_loop(tmp_path, seed):
    rng = np.random.default_rng(seed)
    length = [1, 7, 300, 12_000][seed % 4]
    steps = rng.integers(-(2**63), 2**63 - 1, length) >> rng.integers(0, 64, length)
    steps = steps if seed % 2 else np.arange(length) * 50
    extreme = rng.choice([np.nan, np.inf, -np.inf, 1e300, 1e-300, 0.0, 5e-324, 1e21], length)
    columns = {
        "win%b": rng.normal(size=length).astype(np.float32),
        'é "null"': rng.integers(0, 9, length),
        "extreme": extreme,
        "flag": rng.random(length) > 0.5,
    }
    with Logger(tmp_path / "bulk") as logger:
        logger.log_series(columns, steps, wall_time=1.5)
    with Logger(tmp_path / "loop") as logger:
        for index, step in enumerate(steps):
            logger.log({key: c[index] for key, c in columns.items()}, step, wall_time=1.5)
    assert read_output_bytes(tmp_path / "bulk") == read_output_bytes(tmp_path / "loop")


def test_torch_and_jax_arrays_are_written_to_every_sink(tmp_path, torch, jax, capsys):
    tensor = torch.tensor([[1.0], [2.0]], requires_grad=True)
    with Logger(tmp_path) as logger:
        memory_sink = MemorySink()
        logger.add_sink(memory_sink)
        logger.add_sink(sinks.CsvSink(tmp_path / "table" / "progress.csv"))
        metrics = {"t": tensor.bfloat16(), "n": {"j": jax.numpy.arange(2)}, "l": list(tensor)}
        logger.log_series(metrics, jax.numpy.array([10.0, 20.0]))
        assert read_tb_scalars(tmp_path)["n/j"] == [(10, 0), (20, 1)]
    rows = [{"t": 1.0, "n/j": 0.0, "l": 1.0}, {"t": 2.0, "n/j": 1.0, "l": 2.0}]
    assert [record.values for record in memory_sink.records] == rows
    assert list(safelog.read(tmp_path / "table", "t")["value"]) == [1, 2]
    assert capsys.readouterr().out.endswith("step 20 | t 2 | n/j 1 | l 2\n")


def test_valid_columns_are_written_before_invalid_column_raises(tmp_path):
    with Logger(tmp_path) as logger:
        invalid_columns = {"short": [1], "wide": np.ones((2, 2)), "text": ["a", "b"]}
        with pytest.raises(InputError, match=r"(?s)'short'.*each of 2 steps.*'wide'.*'text'"):
            logger.log_series({**invalid_columns, "good": [1, 2]}, range(2))
        for steps in ([0.5, 1], [[0, 1]], 3, [np.nan, 1], [np.inf, 1], np.full(2, 2**63, "u8")):
            with pytest.raises(InputError, match="step"):
                logger.log_series({"good": [1, 2]}, steps)
        logger.log_series({"good": []}, [])
        with pytest.warns(SafelogWarning, match="'good' at step 3 is nan"):
            logger.log_series({"good": [3, np.nan]}, [2, 3])
    assert [row["good"] for row in read_jsonl_rows(tmp_path / "metrics.jsonl")] == [1, 2, 3, "NaN"]


@pytest.mark.parametrize("seed", range(5))
def test_extend_matches_add_of_each_unmasked_element(seed):
    rng = np.random.default_rng(seed)
    reduce = {"x": ["mean", "sum", "min", "max", "last", "std", "count"]}
    bulk = Aggregator(reduce)
    single = Aggregator(reduce)
    for _ in range(20):
        values = rng.normal(1e3, 1, rng.integers(1, 5, 3)).astype(np.float32)
        mask = rng.random(values.shape[: rng.integers(1, 4)]) < 0.5
        selected = values[mask].ravel()
        values[~mask] = np.nan
        bulk.extend({"x": values, "loss": 2}, mask=mask)
        for value in selected:
            single.add({"x": value})
        single.add({"loss": 2})
        if rng.random() < 0.5:
            bulk.add({"x": 7}, weight=3)
            single.add({"x": 7}, weight=3)
    assert bulk.pop() == pytest.approx(single.pop(), rel=1e-10)


def test_extend_applies_and_validates_masks(torch, jax):
    aggregator = Aggregator()
    done = torch.tensor([0.0, 1.0, 1.0])
    returns = torch.tensor([9.0, 1, 2], requires_grad=True)
    aggregator.extend({"e": {"r": returns}, "all": jax.numpy.arange(5)}, mask={"e": {"r": done}})
    aggregator.extend({"none": returns}, mask=np.zeros(3, bool))
    assert aggregator.pop() == {"e/r": 1.5, "all": 2}
    with pytest.raises(InputError, match=r"'other'.*\(5,\).*\(3,\)"):
        aggregator.extend({"other": np.ones(5), "r": returns}, mask=done)
    with pytest.raises(InputError, match="mask for 'typo'"):
        aggregator.extend({"r": returns}, mask={"typo": done})
    assert aggregator.pop() == {"r": 1.5}


def test_errors_suggest_correct_method(jax):
    for call in (Aggregator().add, lambda metrics: Logger(sinks=[]).log(metrics, 0)):
        with pytest.raises(InputError, match=r"log_series.*Aggregator\.extend"):
            call({"returns": np.ones(3)})
        for value in (1.0, np.ones(3)):
            with pytest.raises(InputError, match="SeedLogger"):
                jax.jit(lambda x, call=call: call({"loss": x}))(value)
