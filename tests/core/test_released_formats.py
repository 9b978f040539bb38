"""Pickles and a run directory that released versions wrote. Never regenerate them."""

import json
import pickle
import re
import shutil
import struct

import pytest

import safelog
from tests.support import ROOT, read_jsonl_rows, read_mp4_frames, read_tb_scalars

VERSIONS = ["0_1_0", "0_2_0"]


def load_pickle(version, name, directory):
    """Load a fixture, with `directory` in place of the directory that it was written for."""

    def replace_directory(match):
        length = match["length"][0] - len(match["path"]) + len(bytes(directory))
        return b"X" + struct.pack("<I", length) + bytes(directory)

    stored = (ROOT / "tests" / f"pickles_{version}" / f"{name}.pickle").read_bytes()
    pattern = rb"X(?P<length>.)\0\0\0(?P<path>FOLDER|/tmp/FIXTURE)"  # A string's opcode.
    return pickle.loads(re.sub(pattern, replace_directory, stored, flags=re.DOTALL))


def load_and_repickle(name, directory):
    return pickle.loads(pickle.dumps(load_pickle("0_2_0", name, directory)))


def read_values(directory, key="a"):
    return [
        row[key] for row in read_jsonl_rows(directory / "worker-1" / "metrics.jsonl") if key in row
    ]


@pytest.mark.parametrize(("version", "norm"), [("0_1_0", 149.6666667), ("0_2_0", 299)])
def test_aggregator_keeps_its_values(version, norm, tmp_path):
    expected = {"r/min": 0, "r/max": 299, "r/std": 86.6018989, "loss": 149.6666667}
    aggregator = load_pickle(version, "aggregator", tmp_path)
    assert aggregator.pop() == pytest.approx({**expected, "train/norm": norm})


@pytest.mark.parametrize("version", VERSIONS)
def test_logger_continues_as_a_worker(version, tmp_path):
    with load_pickle(version, "logger", tmp_path) as logger:
        logger.log({"a": 1}, 0)
    assert read_values(tmp_path) == [1]
    assert read_tb_scalars(tmp_path / "worker-1") == {"a": [(0, 1)]}


def test_logger_keeps_its_config_sinks_and_error_policy(tmp_path):
    with load_and_repickle("logger", tmp_path) as logger:
        with pytest.warns(safelog.SafelogWarning):
            logger.log({"a": 1, "bad": None}, 0)
        logger.log_config({"width": 3})
    worker = tmp_path / "worker-1"
    assert json.loads((worker / "safelog.json").read_text())["config"] == {"lr": 0.1, "width": 3}
    assert (worker / "progress.csv").read_text().splitlines()[0] == "_step,_time,a"


@pytest.mark.parametrize(("name", "subdirectory"), [("writer", "m_b"), ("x_writer", "m/b")])
def test_summary_writer_continues_as_a_worker(name, subdirectory, tmp_path):
    with load_and_repickle(name, tmp_path) as writer:
        writer.add_scalar("a", 1, 1)
        writer.add_scalars("m", {"b": 2}, 1)
        writer.add_text("text", "words", 1)
        writer.flush()
    worker = tmp_path / name / "worker-1"
    assert read_tb_scalars(worker) == {"a": [(1, 1)]}
    assert read_tb_scalars(worker / subdirectory) == {"m": [(1, 2)]}
    assert list(worker.glob("*tfevents*.x"))


def test_pymarl_logger_keeps_its_stats_and_journal(tmp_path):
    logger = load_and_repickle("pymarl_logger", tmp_path)
    logger.log_stat("a", 1, 1)
    logger.finish()
    assert logger.stats["a"] == [(0, 0.5), (1, 1)]
    assert read_values(tmp_path / "1") == [1]
    assert read_tb_scalars(tmp_path / "worker-1") == {"a": [(1, 1)]}


def test_logger_with_sacred_sink_writes_to_journal(tmp_path):
    with load_and_repickle("sacred_logger", tmp_path) as logger:
        logger.log({"a": 1}, 1)
    assert read_values(tmp_path / "1") == [1]


def test_wandb_run_keeps_its_config_step_and_metrics(tmp_path):
    with load_and_repickle("wandb_run", tmp_path) as run:
        run.log({"a": 1, "b": 2, "x": 7})
        assert (run.config.lr, run.id, run.step) == (0.1, "id", 2)
    scalars = read_tb_scalars(tmp_path / "p" / "run" / "worker-1")
    assert (scalars["a"], scalars["b"]) == ([(1, 1)], [(7, 1), (7, 2)])  # With the open row.


def test_lightning_logger_keeps_its_version(tmp_path):
    pytest.importorskip("lightning")
    logger = load_and_repickle("lightning_logger", tmp_path)
    logger.log_metrics({"a": 1}, 1)
    logger.finalize("success")
    assert read_tb_scalars(tmp_path / "lightning_logs" / "version_0") == {"a": [(1, 1)]}


def test_torchrl_logger_continues_as_a_worker(tmp_path):
    pytest.importorskip("torchrl")
    logger = load_and_repickle("torchrl_logger", tmp_path)
    logger.log_scalar("a", 1)
    logger.log_scalar("a", 2)
    assert read_tb_scalars(tmp_path / "run" / "worker-1") == {"a": [(0, 1), (1, 2)]}


def test_run_directory_of_0_2_0_is_read_completely_and_can_be_reopened(tmp_path):
    pytest.importorskip("pandas")
    directory = shutil.copytree(ROOT / "tests" / "run_0_2_0", tmp_path / "run")
    with safelog.Logger(directory, config={"lr": 0.2, "seed": 1}) as logger:
        logger.log({"loss": 4}, 4)
    table = safelog.read(directory)
    points = list(zip(table["run"], table["key"], table["step"], map(str, table["value"])))
    losses = [("run", "loss", *point) for point in enumerate(["0.0", "1.0", "20.0", "nan", "4.0"])]
    assert points == [*losses, ("run/worker-1", "reward", 3, "1.0")]
    assert table.attrs["configs"]["run"] == {"lr": 0.2, "seed": 1}
    assert len(read_mp4_frames(directory / "videos" / "eval-3.mp4")) == 3
