import itertools
import json
from types import SimpleNamespace

import pytest

pytest.importorskip("torchrl")
import torch
from omegaconf import OmegaConf
from tensordict import TensorDict
from torchrl.record import VideoRecorder
from torchrl.record.loggers import CSVLogger, generate_exp_name

import safelog
from safelog import SafelogWarning
from safelog.adapters.torchrl import Logger, attach
from tests.support import load_events, read_jsonl_rows, read_mp4_frames, read_tb_scalars


def test_all_host_methods_write_to_run_directory(tmp_path):
    logger = Logger("ppo", tmp_path, config={"seed": 1})
    directory = tmp_path / "ppo"
    logger.log_hparams(OmegaConf.create({"lr": 0.1, "copy": "${lr}"}))
    for value in (1.0, 2.0):
        logger.log_scalar("counted", torch.tensor(value, requires_grad=True))
    metrics = TensorDict({"loss": {"actor": torch.tensor(3.0)}, "vector": torch.tensor([1.0, 2.0])})
    with pytest.warns(SafelogWarning, match="their mean is logged"):
        logger.with_prefix("train").log_metrics(metrics, step=7)
    logger.log_histogram("weights", torch.arange(9.0), step=7, bins=3)
    logger.log_str("note", "words", step=7)
    assert logger.state_dict()["log_dir"] == str(directory)
    logger.shutdown()
    expected = {
        "counted": [(0, 1), (1, 2)],
        "train/loss/actor": [(7, 3)],
        "train/vector": [(7, 1.5)],
    }
    assert read_tb_scalars(directory) == expected
    assert len(read_jsonl_rows(directory / "metrics.jsonl")) == 3
    assert load_events(directory).Histograms("weights")[0].histogram_value.num == 9
    manifest = json.loads((directory / "safelog.json").read_text())
    assert manifest["config"] == {"seed": 1, "lr": 0.1, "copy": 0.1}
    assert "end" in manifest["starts"][0]


def test_host_video_recorder_writes_mp4(tmp_path):
    recorder = VideoRecorder(Logger("run", tmp_path), "eval", skip=1, fps=10, make_grid=False)
    for level in (0, 100, 200):
        recorder._apply_transform(torch.full((3, 32, 48), level, dtype=torch.uint8))
    recorder.dump()
    frames = read_mp4_frames(tmp_path / "run" / "videos" / "eval-0.mp4")
    assert frames.shape == (3, 32, 48, 3)
    assert frames.mean((1, 2, 3)).tolist() == pytest.approx([0, 100, 200], abs=3)


def test_attach_adds_benchmarl_logger_with_config(tmp_path):
    """BenchMARL pins an older TorchRL, so this uses a fake of its experiment."""
    names = {f"{part}_name": part for part in ("algorithm", "environment", "task", "model")}
    parts = {
        f"{part}_config": SimpleNamespace(size=1) for part in ("algorithm", "model", "critic_model")
    }
    experiment = SimpleNamespace(
        name="run", folder_name=tmp_path, seed=3, critic_model_name="", **names
    )
    vars(experiment).update(
        parts, logger=SimpleNamespace(loggers=[]), task=SimpleNamespace(config={"agents": 2})
    )
    experiment.config = SimpleNamespace(lr=0.1, restore_file="checkpoint.pt")
    assert [attach(experiment)] == experiment.logger.loggers
    manifest = json.loads((tmp_path / "run" / "safelog.json").read_text())
    config = manifest["config"]
    assert (config["seed"], config["model_config"]) == (3, {"size": 1})
    assert config["experiment_config"] == {"lr": 0.1, "restore_file": None}
    assert manifest["starts"][0]["resume"]


def test_resume_continues_step_counters(tmp_path):
    for values in (range(3), range(3, 5)):
        logger = Logger("run", tmp_path, resume=values[0] > 0)
        for value in values:
            logger.log_scalar("n", value)
        logger.close()
    assert safelog.read(tmp_path)[["step", "value"]].values.tolist() == [[n, n] for n in range(5)]


def test_generated_names_do_not_split_seed_group(tmp_path):
    for seed in range(2):
        name = generate_exp_name("PPO", "ant")
        logger = Logger(name, tmp_path, config={"seed": seed, "logger": {"exp_name": name}})
        logger.log_scalar("return", seed, 1)
    assert list(safelog.results.scores(tmp_path, "return")["n"]) == [2]


@pytest.mark.parametrize("logger_class", [Logger, CSVLogger])
def test_load_state_dict_restores_the_step_counters(tmp_path, logger_class):
    saved = logger_class("saved", tmp_path)
    for value in range(3):
        saved.log_scalar("n", value)
    saved.log_video("v", torch.zeros(1, 2, 3, 8, 8, dtype=torch.uint8))
    state = saved.state_dict()
    restored = Logger("restored", tmp_path)
    restored.load_state_dict(state)
    restored.log_scalar("n", 3)
    restored.log_video("v", torch.zeros(1, 2, 3, 8, 8, dtype=torch.uint8))
    assert read_tb_scalars(tmp_path / "restored") == {"n": [(3, 3)]}
    assert (tmp_path / "restored" / "videos" / "v-1.mp4").exists()
    assert saved.state_dict() == state


@pytest.mark.parametrize(("has_counters", "expected_values"), [(True, [0, 9]), (False, [0, 1, 9])])
def test_checkpoint_counters_override_counters_from_files(tmp_path, has_counters, expected_values):
    logger = Logger("run", tmp_path)
    logger.log_scalar("n", 0)
    state = logger.state_dict() if has_counters else {}
    logger.log_scalar("n", 1)
    logger.close()
    logger = Logger("run", tmp_path, resume=True)
    logger.load_state_dict(state)
    logger.log_scalar("n", 9)
    logger.close()
    assert safelog.read(tmp_path)["value"].tolist() == expected_values


def test_unpickling_0_2_0_state_keeps_step_counters(tmp_path):
    writer = Logger("run", tmp_path).experiment
    state = {**vars(writer), "_counts": {"n": itertools.count(3)}}
    del state["next_steps"]
    restored = object.__new__(type(writer))
    restored.__setstate__(state)
    restored.log({"n": 1}, None)
    assert read_tb_scalars(tmp_path / "run") == {"n": [(3, 1)]}
