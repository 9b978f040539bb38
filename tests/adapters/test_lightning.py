import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("lightning")
import lightning
import torch
import yaml
from lightning.pytorch.core.saving import load_hparams_from_yaml

import safelog
from safelog import results
from safelog.adapters.lightning import Logger
from tests.support import ROOT, load_events, read_mp4_frames, read_tb_image, read_tb_scalars


@pytest.fixture(autouse=True)
def unset_global_seed(monkeypatch):
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)


@pytest.mark.slow
def test_fit_and_test_on_two_ranks_write_one_run(tmp_path):
    example = ROOT / "integrations" / "lightning" / "example.py"
    subprocess.run([sys.executable, example], cwd=tmp_path, check=True)
    (directory,) = (tmp_path / "runs" / "lightning").iterdir()
    assert [path.name for path in directory.iterdir() if path.is_dir()] == ["checkpoints"]
    points = safelog.read(directory)
    assert list(points[points["key"] == "train/loss"]["step"]) == list(range(16))
    assert (
        len(points[points["key"] == "test/loss"])
        == len(read_tb_scalars(directory)["test/loss"])
        == 1
    )
    manifest = json.loads((directory / "safelog.json").read_text())
    assert manifest["config"] == {"global_seed": 1, "lr": 0.1}
    assert "end" in manifest["starts"][0]
    assert yaml.safe_load((directory / "hparams.yaml").read_text()) == {"lr": 0.1}


def test_logger_opens_lazily_and_reserves_unique_version(tmp_path):
    first, second = Logger(tmp_path, "a"), Logger(root_dir=tmp_path, name="a")
    assert not list(tmp_path.iterdir())
    assert (first.version, second.version) == (0, 1)
    assert pickle.loads(pickle.dumps(third := Logger(tmp_path, "a"))).version == third.version == 2
    trainer = lightning.Trainer(logger=second)
    assert trainer.log_dir == second.log_dir == str(tmp_path / "a" / "version_1")


def test_fabric_seeds_are_pooled_and_media_need_no_moviepy(tmp_path, monkeypatch):
    for seed in (1, 2):
        monkeypatch.setenv("PL_GLOBAL_SEED", str(seed))
        fabric = lightning.Fabric(accelerator="cpu", loggers=Logger(tmp_path, "ppo", prefix="p"))
        fabric.logger.log_hyperparams({"lr": 0.1, "password": "hunter2"})
        for value in (0.0, 10.0 * seed):
            fabric.log("return", torch.tensor(value))
        fabric.logger.log_video("eval", np.zeros((3, 16, 16, 3)), 1)
        fabric.logger.experiment.add_image("image", torch.ones(3, 8, 8), 1)
        fabric.logger.finalize("success" if seed == 1 else "failed")
    with pytest.warns(safelog.SafelogWarning, match="ended with an error: ppo/version_1"):
        scores = results.scores(tmp_path, "p-return")
    assert scores[["step", "value", "n"]].values.tolist() == [[1, 15, 2]]
    directory = tmp_path / "ppo" / "version_1"
    assert len(read_mp4_frames(directory / "videos" / "eval-1.mp4")) == 3
    assert read_tb_image(directory, "image").size == (8, 8)
    assert "hunter2" not in (directory / "hparams.yaml").read_text()
    assert json.loads((directory / "safelog.json").read_text())["starts"][0]["error"] == "failed"


def test_hparams_yaml_round_trips_with_secrets_masked(tmp_path):
    hparams = {"clip": float("inf"), "m": {1: 2}, "name": "Infinity"}
    logger = Logger(tmp_path)
    logger.log_hyperparams({**hparams, "api_key_openai": "swordfish"})
    logger.finalize("success")
    loaded = load_hparams_from_yaml(f"{logger.log_dir}/hparams.yaml")
    assert loaded == {**hparams, "api_key_openai": "***"}


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
        self.example_input_array = torch.ones(1, 2)

    def forward(self, inputs):
        return self.layer(inputs)


def has_graph(logger):
    logger.log_metrics({"loss": 1}, 0)
    logger.finalize("success")
    return load_events(logger.log_dir).Tags()["graph"]


@pytest.mark.parametrize("log_graph", [False, True])
@pytest.mark.parametrize("make_model", [lambda: torch.nn.Linear(2, 1), Model])
def test_fabric_writes_the_graph(tmp_path, make_model, log_graph):
    fabric = lightning.Fabric(accelerator="cpu", loggers=Logger(tmp_path, log_graph=log_graph))
    fabric.logger.log_graph(fabric.setup(make_model()), torch.ones(1, 2))
    assert has_graph(fabric.logger)


@pytest.mark.parametrize("log_graph", [False, True])
def test_trainer_writes_the_graph_only_with_the_option(tmp_path, log_graph):
    logger = Logger(tmp_path, log_graph=log_graph)
    trainer = lightning.Trainer(logger=logger, accelerator="cpu", enable_progress_bar=False)
    trainer.predict(Model(), [torch.ones(1, 2)])
    assert has_graph(logger) == log_graph


@pytest.mark.parametrize("url", ["memory://bucket", Path("memory://bucket")])
def test_url_raises_input_error(url):
    with pytest.raises(safelog.InputError, match="expected a local path"):
        Logger(url)
