import enum
import math
import os
import struct

import numpy as np
import pytest

from safelog import InputError, Logger, SafelogError, SafelogWarning
from safelog.records import Config, Resume
from safelog.sinks import JsonlSink
from tests.support import MemorySink, load_events, read_jsonl_rows, read_tb_image, read_tb_scalars


@pytest.fixture
def sink():
    return MemorySink()


def test_default_sinks_write_before_log_returns(tmp_path, capsys):
    logger = Logger(tmp_path, config={"lr": 0.1})
    logger.log({"loss": 0.25}, 5)
    logger.log_video("eval", np.zeros((2, 8, 8, 3), "u1"), 5)
    assert [(row["_step"], row["loss"]) for row in read_jsonl_rows(tmp_path / "metrics.jsonl")] == [
        (5, 0.25)
    ]
    assert read_tb_scalars(tmp_path) == {"loss": [(5, 0.25)]}
    assert "loss 0.25" in capsys.readouterr().out
    logger.close()
    names = sorted(path.name[:19] for path in tmp_path.rglob("*"))
    assert names == ["eval-5.mp4", "events.out.tfevents", "metrics.jsonl", "safelog.json", "videos"]


def test_sinks_argument_replaces_default_sinks(tmp_path, sink):
    with Logger(tmp_path, sinks=[sink]) as logger:
        logger.log({"a": 1}, 0)
    assert [path.name for path in tmp_path.iterdir()] == ["safelog.json"]
    assert (sink.points, sink.close_count) == ([("a", 0, 1)], 1)


def test_object_with_write_and_close_is_accepted_as_sink():
    records = []
    sink_class = type(
        "CustomSink", (), {"write": staticmethod(records.append), "close": lambda self: None}
    )
    with Logger(sinks=[sink_class()]) as logger:
        logger.log({"a": 1}, 0)
        logger.flush()
    assert records[0].values == {"a": 1}
    with pytest.raises(InputError, match="expected a sink"):
        Logger(sinks=[sink_class])


def test_floats_round_trip_bit_exactly(tmp_path):
    numbers = [x for x in np.frombuffer(np.random.default_rng(0).bytes(8000)).tolist() if x == x]
    with Logger(sinks=[JsonlSink(tmp_path / "m.jsonl")]) as logger:
        for step, number in enumerate([-0.0, *numbers]):
            logger.log({"x": number}, step)
    actual = [row["x"] for row in read_jsonl_rows(tmp_path / "m.jsonl")]
    assert struct.pack(f"{len(actual)}d", *actual) == struct.pack(f"{len(actual)}d", -0.0, *numbers)


def test_nested_mappings_are_flattened_without_mutation(sink):
    metrics = {"a": {"b": np.float32(1), "agent": {0: 2}}, "c": 3}
    Logger(sinks=[sink]).log(metrics, 1e3)
    assert sink.points == [("a/b", 1000, 1), ("a/agent/0", 1000, 2), ("c", 1000, 3)]
    assert type(metrics["a"]["b"]) is np.float32


def test_str_subclass_keys_are_converted_to_str(tmp_path):
    class Key(str, enum.Enum):
        LOSS = "loss"

    with Logger(tmp_path) as logger:
        for step, key in enumerate([Key.LOSS, Key.LOSS, np.str_("loss")]):
            logger.log({key: 1}, step)
    assert [row["loss"] for row in read_jsonl_rows(tmp_path / "metrics.jsonl")] == [1, 1, 1]


def test_valid_values_are_written_before_invalid_value_raises(sink):
    with pytest.raises(InputError, match=r"'per_token' at step 7.*\(3,\).*log_series.*histogram"):
        Logger(sinks=[sink]).log({"a": 1.0, "per_token": np.ones(3), "z": 2}, 7)
    assert sink.points == [("a", 7, 1), ("z", 7, 2)]


@pytest.mark.parametrize(
    "invalid_metrics",
    [{"_step": 1}, {"": 1}, {"\ud800": 1}, {None: 1}, {"k" * 1001: 1}, {"a": {"b": 2}}],
)
def test_invalid_keys_raise(sink, invalid_metrics):
    with pytest.raises(InputError):
        Logger(sinks=[sink]).log({"a/b": 1, **invalid_metrics}, 0)
    assert sink.points == [("a/b", 0, 1)]


def test_cyclic_mapping_raises(sink):
    cyclic_mapping = {}
    cyclic_mapping["a"] = cyclic_mapping["b"] = cyclic_mapping
    with pytest.raises(InputError, match="nest"):
        Logger(sinks=[sink]).log(cyclic_mapping, 0)


def test_warn_mode_warns_once_per_key_and_counts_rejections(sink):
    logger = Logger(sinks=[sink], on_error="warn")
    with pytest.warns(SafelogWarning) as warnings:
        for step in range(3):
            logger.log({"good": 1, "bad": None}, step)
        logger.log({"late": 1}, 0.5)
    assert [warning.filename for warning in warnings] == [__file__] * 2
    assert logger.refused == {"bad": 3, "late": 1}
    assert len(sink.points) == 3


def test_non_finite_values_are_stored_and_warn_once(tmp_path):
    with pytest.warns(SafelogWarning, match="'g' at step 0 is inf") as warnings:  # noqa: SIM117
        with Logger(tmp_path) as logger:
            for step, value in enumerate([math.inf, -math.inf, math.nan, 1e300]):
                logger.log({"g": value}, step)
    assert len(warnings) == 1
    rows = read_jsonl_rows(tmp_path / "metrics.jsonl")
    assert [row["g"] for row in rows] == ["Infinity", "-Infinity", "NaN", 1e300]
    assert [str(value) for _, value in read_tb_scalars(tmp_path)["g"]] == [
        "inf",
        "-inf",
        "nan",
        "inf",
    ]


def test_steps_can_repeat_and_are_independent_per_key(tmp_path):
    with Logger(tmp_path) as logger:
        for key, step, value in [
            ("r", 800, 10),
            ("r", 800, 30),
            ("a", 8073, 1),
            ("b", 0, 2),
            ("c", -3, 3),
        ]:
            logger.log({key: value}, step)
    expected = {"r": [(800, 10), (800, 30)], "a": [(8073, 1)], "b": [(0, 2)], "c": [(-3, 3)]}
    assert read_tb_scalars(tmp_path) == expected


def test_changing_record_type_of_key_raises(sink):
    logger = Logger(sinks=[sink])
    logger.log_histogram("h", [1, 2], 0)
    logger.log({"s": 1}, 0)
    with pytest.raises(InputError, match=r"'h'.*histogram"):
        logger.log({"h": 1}, 1)
    with pytest.raises(InputError, match=r"'s'.*scalar"):
        logger.log_text("s", "words", 1)


@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning:tensorboard")
def test_images_histograms_and_text_are_written_to_tensorboard(tmp_path):
    image = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype="u1")
    with Logger(tmp_path) as logger:
        logger.log_image("first", image.transpose(2, 0, 1) / 255, 1)
        logger.log_image("batch", [image, image], 1)
        logger.log_histogram("weights", [0, 1, 1, 4], 2, bins=4)
        logger.log_histogram("wide", [-1e308, 1e308], 2)
        logger.log_text("note", "héllo", 3)
    assert np.array_equal(read_tb_image(tmp_path, "first"), image)
    assert np.array_equal(read_tb_image(tmp_path, "batch"), np.hstack([image, image]))
    events = load_events(tmp_path)
    histogram = events.Histograms("weights")[0].histogram_value
    assert (histogram.bucket_limit, histogram.bucket) == ([0, 1, 2, 3, 4], [0, 1, 2, 0, 1])
    assert (histogram.min, histogram.max, histogram.sum, histogram.sum_squares) == (0, 4, 6, 18)
    assert sum(events.Histograms("wide")[0].histogram_value.bucket) == 2
    assert events.Tensors("note")[0].tensor_proto.string_val == ["héllo".encode()]


def test_histogram_excludes_non_finite_values(sink):
    logger = Logger(sinks=[sink])
    with pytest.warns(SafelogWarning, match="'all'.*left out"):
        logger.log_histogram("all", np.full(3, np.nan), 0)
    with pytest.warns(SafelogWarning, match="'some'.*NaN or infinite"):
        logger.log_histogram("some", [1, np.nan, -np.inf], 0)
    assert [(record.key, sum(record.counts)) for record in sink.records] == [("some", 1)]


def test_media_unsupported_by_all_sinks_warns(tmp_path):
    with pytest.warns(SafelogWarning, match="no sink stores videos"):
        Logger(sinks=[JsonlSink(tmp_path / "m")]).log_video("v", np.zeros((2, 8, 8, 3)), 0)


def test_added_sink_receives_config_and_resume_records(sink):
    Logger(sinks=[], config={"lr": 1}, resume=True).add_sink(sink)
    assert sink.records == [Config({"lr": 1}), Resume()]


def test_resume_warns_when_directory_is_locked(tmp_path):
    with Logger(tmp_path), pytest.warns(SafelogWarning, match="job-2"):
        Logger(tmp_path, resume=True).close()


def test_log_after_close_raises(sink):
    logger = Logger(sinks=[sink])
    logger.log({"a": 1}, 0)
    logger.close()
    logger.close()
    with pytest.raises(SafelogError, match="closed"):
        logger.log({"a": 1}, 1)
    assert (len(sink.points), sink.close_count) == (1, 1)


def test_flush_syncs_every_file(tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    with Logger(tmp_path) as logger:
        logger.log({"a": 1}, 0)
        logger.log_video("v", np.zeros((2, 8, 8, 3)), 0)
        logger.flush()
    assert synced >= {path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file()}


def test_tuple_keys_and_tensordicts_are_flattened(sink, torch):
    tensordict = pytest.importorskip("tensordict")
    logger = Logger(sinks=[sink])
    logger.log({("a", "b"): 1}, 0)
    logger.log(tensordict.TensorDict({("a", "b"): torch.tensor(2.0)}, []), 1)
    assert sink.points == [("a/b", 0, 1), ("a/b", 1, 2)]


def test_replace_sink_transfers_directory_lock(tmp_path):
    def open_sink():
        return JsonlSink(tmp_path / "metrics.jsonl")

    with Logger(sinks=[]) as logger:
        for step in range(3):
            assert [logger.replace_sink(JsonlSink, open_sink)] == logger.sinks
            logger.log({"a": step}, step)
        with pytest.raises(InputError, match="expected a sink"):
            logger.replace_sink(JsonlSink, lambda: None)
        logger.log({"a": 3}, 3)
    assert [row["a"] for row in read_jsonl_rows(tmp_path / "metrics.jsonl")] == [0, 1, 2, 3]


def test_released_logger_unlocks_directory_and_can_log_again(tmp_path):
    with Logger(tmp_path) as logger:
        logger.log({"a": 0}, 0)
        logger.release()
        with Logger(tmp_path) as other:
            other.log({"a": 1}, 1)
        logger.log({"a": 2}, 2)
    assert read_tb_scalars(tmp_path) == {"a": [(0, 0), (1, 1), (2, 2)]}
