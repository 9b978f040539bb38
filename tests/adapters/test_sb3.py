import csv

import numpy as np
import pytest

pytest.importorskip("stable_baselines3")
import stable_baselines3
from matplotlib.figure import Figure
from stable_baselines3.common import logger as host

from safelog import SafelogWarning, read
from safelog.adapters.sb3 import configure
from tests.support import (
    load_events,
    read_jsonl_rows,
    read_tb_hparams,
    read_tb_image,
    read_tb_scalars,
)

FORMATS = ["stdout", "log", "csv", "json", "tensorboard"]


def read_csv_rows(directory):
    with open(directory / "progress.csv", newline="") as file:
        return list(csv.DictReader(file))


def test_ppo_training_writes_csv_and_events(tmp_path):
    model = stable_baselines3.PPO("MlpPolicy", "CartPole-v1", n_steps=128, n_epochs=2, seed=0)
    model.set_logger(configure(tmp_path, FORMATS))
    model.learn(384).save(tmp_path / "model")
    rows = read_csv_rows(tmp_path)
    assert [row["time/total_timesteps"] for row in rows] == ["128", "256", "384"]
    losses = [(int(row["time/total_timesteps"]), np.float32(row["train/loss"])) for row in rows[1:]]
    assert read_tb_scalars(tmp_path)["train/loss"] == losses


def test_output_matches_host_logger(tmp_path, capsys):
    outputs = []
    for directory, create_logger in ((tmp_path / "a", host.configure), (tmp_path / "b", configure)):
        logger = create_logger(str(directory), FORMATS)
        for step in range(2):
            logger.record("time/steps", 1234567 + step)
            logger.record("train/lr", 3e-5, exclude="tensorboard")
            logger.record("note", 'a, "b"', exclude=("json",))
            logger.record(f"late/{step}", np.float64(1 / 3))
            for value in (1, None, 2.5, 0.1):
                logger.record_mean("mean", value)
            logger.dump(step)
        logger.close()
        texts = [
            capsys.readouterr().out,
            *((directory / n).read_text() for n in ("log.txt", "progress.json")),
        ]
        outputs.append(
            (
                [t.replace(str(directory), "") for t in texts],
                read_csv_rows(directory),
                read_tb_scalars(directory),
            )
        )
    assert outputs[0] == outputs[1]


def test_scalar_tensors_are_captured_at_record_call(tmp_path, torch, jax):
    logger = configure(tmp_path, FORMATS)
    loss = torch.ones((), requires_grad=True) * 1.5
    logger.record("torch", loss)
    logger.record("jax", jax.numpy.array([2.5]))
    for _ in range(2):
        logger.record_mean("mean", loss)
        loss.detach().add_(1)
    assert repr(logger.name_to_value["mean"]) == "2.0"
    logger.dump(3)
    assert read_tb_scalars(tmp_path) == {"torch": [(3, 1.5)], "jax": [(3, 2.5)], "mean": [(3, 2)]}
    assert read_csv_rows(tmp_path) == [{"jax": "2.5", "mean": "2.0", "torch": "1.5"}]


def test_media_arrays_and_text_are_written(tmp_path, torch):
    logger = configure(tmp_path, FORMATS)
    only_tensorboard = tuple(FORMATS[:-1])
    logger.record("video", host.Video(torch.rand(1, 4, 3, 8, 8), 5), only_tensorboard)
    logger.record("image", host.Image(np.ones((6, 8, 3)), "HWC"), only_tensorboard)
    logger.record("figure", host.Figure(Figure((1, 1)), close=True), only_tensorboard)
    logger.record("hparams", host.HParam({"lr": 0.1}, {"score": 0}), only_tensorboard)
    logger.record("vector", torch.ones(3, requires_grad=True))
    logger.record_mean("means", torch.ones(2))
    logger.record("text", "=cmd")
    logger.dump()
    tags = load_events(tmp_path).Tags()
    assert (tags["images"], tags["histograms"]) == (
        ["figure", "image", "video"],
        ["means", "vector"],
    )
    assert (read_tb_image(tmp_path, "video").n_frames, read_tb_hparams(tmp_path)) == (
        4,
        {"lr": 0.1},
    )
    assert read_jsonl_rows(tmp_path / "progress.json") == [
        {"vector": [1, 1, 1], "means": [1, 1], "text": "=cmd"}
    ]
    assert read_csv_rows(tmp_path)[0]["text"] == "'=cmd"
    (output,) = (f for f in logger.output_formats if isinstance(f, host.TensorBoardOutputFormat))
    output.writer.add_scalar("direct", 1)
    assert "direct" in read_tb_scalars(tmp_path)


def test_invalid_value_does_not_drop_valid_values(tmp_path):
    logger = configure(tmp_path, FORMATS)
    logger.record("good", 1)
    logger.record("image", host.Image(np.ones((6, 8, 3)), "HWC"))
    with pytest.warns(SafelogWarning, match="'words'"):
        logger.record_mean("words", "no number")
    with pytest.raises(host.FormatUnsupportedError):
        logger.dump()
    assert (read_csv_rows(tmp_path), read_tb_scalars(tmp_path)) == (
        [{"good": "1"}],
        {"good": [(0, 1)]},
    )
    with pytest.warns(SafelogWarning, match="not in the log: 1 of 'words'"):
        logger.close()


def test_reconfiguring_directory_appends(tmp_path):
    loggers = []
    for index in range(3):
        loggers.append(configure(tmp_path, ["csv", "tensorboard"]))
        loggers[-1].record("a", index)
        loggers[-1].dump(index)
    assert read_csv_rows(tmp_path) == [{"a": "0"}, {"a": "1"}, {"a": "2"}]
    assert read_tb_scalars(tmp_path) == {"a": [(0, 0), (1, 1), (2, 2)]}


def test_long_keys_remain_distinct(tmp_path, capsys):
    logger = configure(tmp_path, ["stdout"])
    logger.record("k" * 40 + "A", 1)
    logger.record("k" * 40 + "B", 2)
    logger.dump()
    assert capsys.readouterr().out.count("k" * 40) == 2


def test_variable_length_arrays_and_ragged_episodes_are_written(tmp_path):
    logger = configure(tmp_path, ["tensorboard"])
    with pytest.warns(SafelogWarning, match="'returns/histogram'"):
        for length in (1, 2, 3):
            logger.record("returns", np.arange(length), exclude="csv")
            logger.dump(length)
    logger.record("video", host.Video([np.ones((length, 3, 8, 8)) for length in (2, 5)], fps=10))
    logger.dump(4)
    assert read_tb_scalars(tmp_path) == {"returns": [(1, 0)]}
    histograms = load_events(tmp_path).Histograms("returns/histogram")
    assert [event.histogram_value.num for event in histograms] == [2, 3]
    assert read_tb_image(tmp_path, "video").size == (16, 8)


def test_callback_dump_is_read_at_exact_step(tmp_path):
    logger = configure(tmp_path, ["csv", "tensorboard"])
    for key, step in [("time/total_timesteps", 256), ("x", 1000), ("x", 2000)]:
        logger.record(key, step)
        logger.dump(step)
    with pytest.warns(SafelogWarning, match="at the step above"):
        assert list(read(tmp_path, "x")["step"]) == [1000, 2000]
