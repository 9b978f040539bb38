"""Pickles reference safelog only through `create_object`, so that its modules can be renamed."""

import pickle
import pickletools

import numpy as np
import pytest

from safelog import Aggregator, Logger, pickling
from safelog.sinks import CsvSink, JsonlSink, TensorBoardSink, VideoSink

ENTRY_POINT = "safelog.pickling.create_object"


def list_safelog_globals(value):
    # Protocol 3 is the last whose GLOBAL opcode has the module and the name as its argument.
    operations = pickletools.genops(pickle.dumps(value, protocol=3))
    names = {argument for opcode, argument, _ in operations if opcode.name == "GLOBAL"}
    return sorted(name.replace(" ", ".") for name in names if name.startswith("safelog"))


def test_logger_pickle_references_only_create_object(tmp_path):
    with Logger(tmp_path / "run", config={"lr": 0.1}) as logger:
        logger.add_sink(CsvSink(tmp_path / "csv" / "progress.csv"))
        logger.add_sink(JsonlSink(tmp_path / "jsonl" / "metrics.jsonl"))
        logger.add_sink(TensorBoardSink(tmp_path / "tensorboard"))
        logger.add_sink(VideoSink(tmp_path / "videos"))
        logger.log({"loss": 1.0}, np.int32(0))
        logger.log_text("text", "words", 0)
        logger.log_histogram("histogram", [1, 2], 0)
        logger.log_video("video", np.zeros((2, 8, 8, 3)), 0)
        assert list_safelog_globals(logger) == [ENTRY_POINT]


def test_aggregator_pickle_references_only_create_object():
    aggregator = Aggregator({"return": ["min", "std"]})
    for index in range(300):  # More than one batch, so there are summaries and buffered values.
        aggregator.add({"return": index, "train": {"loss": 0.5}})
    aggregator.extend({"return": np.arange(3)})
    assert list_safelog_globals(aggregator) == [ENTRY_POINT]


@pytest.mark.parametrize(("class_id", "class_path"), pickling._CLASS_PATHS.items())
def test_class_path_imports_class_with_same_id(class_id, class_path):
    if ".sb3" in class_path:
        pytest.importorskip("stable_baselines3")
    assert pickling.get_class_id(pickling.import_class(class_path)) == class_id
