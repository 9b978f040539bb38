import argparse
import dataclasses
import enum
import functools
import math
import random
import time
import types
from pathlib import PurePosixPath

import numpy as np
import pytest

from safelog import InputError, Logger, results
from safelog.config.serialization import flatten_config, serialize_config
from tests.support import parse_strict_json, read_tb_hparams


def read_manifest(directory):
    stored = parse_strict_json((directory / "safelog.json").read_text())
    return {name: entry for name, entry in stored.items() if name not in ("id", "role", "starts")}


def test_config_is_stored_and_shown_as_hparams(tmp_path):
    config = {
        "lr": np.float64(0.5),
        "on": True,
        "env": {"name": "pong", "size": (1, 2)},
        "x": math.inf,
    }
    Logger(tmp_path, config=config).close()
    stored = {"lr": 0.5, "on": True, "env": {"name": "pong", "size": [1, 2]}, "x": "Infinity"}
    assert read_manifest(tmp_path) == {"format": 1, "config": stored}
    shown = {"lr": 0.5, "on": True, "env.name": "pong", "env.size": "[1, 2]", "x": "Infinity"}
    assert read_tb_hparams(tmp_path) == shown


def test_common_config_objects_serialize_to_builtin_types():
    @dataclasses.dataclass
    class Settings:
        path: object
        mode: object
        net: object
        extra: object

    mode = enum.Enum("Mode", {"FAST": "fast"}).FAST
    extra = argparse.Namespace(sizes=np.arange(2), thing=object(), tags={"b", "a"})
    assert serialize_config(Settings(PurePosixPath("/a"), mode, dict, extra)) == {
        "path": "/a",
        "mode": "fast",
        "net": "builtins.dict",
        "extra": {"sizes": [0, 1], "thing": "<object object>", "tags": ["a", "b"]},
    }


def test_secrets_are_masked_in_every_file(tmp_path):
    names = [
        "hf_token",
        "password",
        "api_key",
        "WANDB_API_KEY",
        "clientSecret",
        "aws.secret_access_key",
    ]
    non_secrets = {"max_tokens": "8", "tokenizer": "bpe", "key": "lbforaging", "pad_token": 0}
    config = {
        "deep": [dict.fromkeys(names, "hunter2")],
        "db": "mongodb://me:hunter2@db/x",
        **non_secrets,
    }
    Logger(tmp_path, config=config).close()
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.iterdir())
    masked = {"deep": [dict.fromkeys(names, "***")], "db": "mongodb://me:***@db/x", **non_secrets}
    assert read_manifest(tmp_path)["config"] == masked


@pytest.mark.parametrize(
    "config",
    [
        {"credentials": {"pass": "hunter2"}},
        {"PGPASSWORD": "hunter2", "api_keys": ["hunter2"]},
        {"argv": ["--api-key", "hunter2", "HF_TOKEN=hunter2"]},
        {"urls": ["https://hunter2@host/x", "pg://u:hunter2/a@h", "https://h/x?token=hunter2"]},
    ],
)
def test_secrets_in_nested_values_arguments_and_urls_are_masked(config):
    assert "hunter2" not in repr(serialize_config(config))


def test_different_config_raises_before_any_write(tmp_path):
    Logger(tmp_path, config={"lr": 1, "env": {"n": 2}, "same": math.nan}).close()
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(InputError, match=r"'lr' was 1 and is 2; 'env.n' was 2 and is absent\. "):
        Logger(tmp_path, config={"lr": 2, "same": math.nan})
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_resume_accepts_changed_config_and_keeps_previous_one(tmp_path):
    Logger(tmp_path, config={"steps": 1}).close()
    Logger(tmp_path).close()
    Logger(tmp_path, config={"steps": 2}, resume=True).close()
    assert read_manifest(tmp_path) == {
        "format": 1,
        "config": {"steps": 2},
        "earlier_configs": [{"steps": 1}],
    }


def test_newer_manifest_format_raises(tmp_path):
    (tmp_path / "safelog.json").write_text('{"format": 3, "config": {}}')
    with pytest.raises(InputError, match="upgrade"):
        Logger(tmp_path)


RANDOM_TOKEN = "9fK2mQ7xLp4Rt8Vw1Zy3Bn6C"


@pytest.mark.parametrize(
    ("name", "original", "stored"),
    [
        ("cmd", "python train.py --api-key X --lr 1", "python train.py --api-key *** --lr 1"),
        ("cmd", "run --fast --password 'a b' -n 2", "run --fast --password '***' -n 2"),
        ("cmd", "env=HF_TOKEN=X --wandb_key=X", "env=HF_TOKEN=*** --wandb_key=***"),
        ("header", "Authorization: Bearer X", "Authorization: ***"),
        ("header", "X-Api-Key: X", "X-Api-Key: ***"),
        ("headers", {"Authorization": "Basic X"}, {"Authorization": "***"}),
        ("headers", [("A", "Bearer X")], [["A", "Bearer ***"]]),
        ("json", '{"api_key": "X", "n": 1}', '{"api_key": "***", "n": 1}'),
        ("anthropic_key", "X", "***"),
        ("some_vendor_key", RANDOM_TOKEN, "***"),
        ("db_pass", "X", "***"),
        ("dbPwd", "X", "***"),
        ("password", 123456, "***"),
        ("slack_webhook_url", "https://example.org/X", "***"),
        ("notify", "https://hooks.slack.com/services/T0/B0/X", "https://hooks.slack.com/***"),
        ("notify", "https://discord.com/api/webhooks/1/X", "https://discord.com/api/webhooks/***"),
        ("data", "https://h/x?sv=1&sig=X&n=2", "https://h/x?sv=1&sig=***&n=2"),
        ("db", "postgres://me:p@ss@h/db@2", "postgres://me:***@h/db@2"),
        ("headers", [("X-Api-Key", "X")], [["X-Api-Key", "***"]]),
        ("env", {"name": "HF_TOKEN", "value": "X"}, {"name": "HF_TOKEN", "value": "***"}),
        ("a", {"url": "h/x1234567", "token": "x1234567"}, {"url": "h/***", "token": "***"}),
        ("judge", f"uses sk-ant-{RANDOM_TOKEN} today", "uses *** today"),
    ],
)
def test_secret_is_masked_and_surrounding_text_is_kept(name, original, stored):
    assert serialize_config({name: original}) == {name: stored}
    assert serialize_config({name: stored}) == {name: stored}


def test_non_secret_values_with_similar_names_are_kept():
    config = {
        "eos_token": "</s>",
        "pad_token": "PAD",
        "think_token": "<think>",
        "forward_pass": "fused",
        "obs_key": "pixels",
        "key": "lbforaging:Foraging-8x8-2p-1f-coop-v3",
        "model": "sk-learn-random-forest",
        "use_auth": True,
        "cmd": "train.py --eos-token END --max-tokens 8 --use-auth --seed 1",
    }
    assert serialize_config(config) == config


def test_run_masked_by_older_rules_can_be_reopened(tmp_path):
    stored = '{"format": 1, "config": {"eos_token": "***", "db_pass": "hunter2", "lr": 1}}'
    (tmp_path / "safelog.json").write_text(stored)
    config = {"eos_token": "</s>", "db_pass": "hunter2", "lr": 1}
    with pytest.raises(InputError, match=r"config: 'lr' was 1 and is 2\. "):
        Logger(tmp_path, config={**config, "lr": 2})
    Logger(tmp_path, config=config).close()
    assert read_manifest(tmp_path)["config"] == {"eos_token": "</s>", "db_pass": "***", "lr": 1}


def test_hydra_missing_and_unresolved_values_are_stored_as_text(tmp_path):
    create = pytest.importorskip("omegaconf").OmegaConf.create
    original = {"a": "???", "n": {"b": "${c}", "d": "${nowhere}", "e": [1, "???", "${c}"]}, "c": 2}
    Logger(tmp_path, config=create(original)).close()
    resolved = {"b": 2, "d": "${nowhere}", "e": [1, "???", 2]}
    assert read_manifest(tmp_path)["config"] == {"a": "???", "n": resolved, "c": 2}


def test_log_config_updates_config_in_every_file(tmp_path):
    with Logger(tmp_path, config={"lr": 1, "env": {"name": "pong"}}) as logger:
        logger.log_config({"env": {"size": np.int64(3)}, "api_key": "hunter2"})
        logger.log_config(argparse.Namespace(lr=2))
        stored = {"lr": 2, "env": {"name": "pong", "size": 3}, "api_key": "***"}
        assert read_manifest(tmp_path)["config"] == stored
    assert read_tb_hparams(tmp_path) == {
        "lr": 2,
        "env.name": "pong",
        "env.size": 3,
        "api_key": "***",
    }


@pytest.mark.parametrize("config", [None, {"lr": 1}, {"lr": 1, "size": 0}])
def test_restart_accepts_same_log_config_calls_and_rejects_changed_ones(tmp_path, config):
    def run_program(*sizes):
        with Logger(tmp_path, config=config) as logger:
            for size in sizes:
                logger.log_config({"size": size})

    for sizes in ([3], [3, 4], [3, 4, 5], []):
        run_program(*sizes)
    with pytest.raises(InputError, match="'size' was 3 and is 4"):
        run_program(4)
    assert read_manifest(tmp_path)["config"] == {**(config or {}), "size": 5}
    assert "earlier_configs" not in read_manifest(tmp_path)


def make_closure_schedule(rate, token="hunter2"):
    return lambda progress: token and progress * rate


def make_default_schedule(rate):
    return lambda progress, rate=rate: progress * rate


def make_global_schedule(rate):
    return eval("lambda progress: progress * rate", {"rate": rate})


class Schedule:
    def __init__(self, rate):
        self.rate = np.float64(rate)
        self.token = "hunter2"
        self._creation_time = time.time()


@pytest.mark.parametrize(
    "make_schedule", [make_closure_schedule, make_default_schedule, make_global_schedule, Schedule]
)
def test_schedules_with_different_parameters_are_different_experiments(tmp_path, make_schedule):
    pytest.importorskip("pandas")
    for seed, rate in enumerate([0.1, 0.1, 0.5, 0.5]):
        with Logger(
            tmp_path / str(seed), config={"lr": make_schedule(rate), "seed": seed}
        ) as logger:
            logger.log({"score": rate}, 1)
    scores = results.scores(tmp_path, "score")
    assert scores[["value", "n"]].values.tolist() == [[0.1, 2], [0.5, 2]]
    assert "hunter2" not in (tmp_path / "0" / "safelog.json").read_text()
    with pytest.raises(InputError, match=r"'lr\.rate' was 0\.1 and is 0\.5"):
        Logger(tmp_path / "0", config={"lr": make_schedule(0.5), "seed": 0})


def make_constant_schedule(rate):
    return eval(f"lambda progress: progress * {rate}", {})


def make_named_function_schedule(rate):
    names = {"rate": rate}
    exec("def schedule(progress): return progress * rate", names)
    return lambda progress: names["schedule"](progress)


def make_warm_up_schedule(rate):
    decay = make_closure_schedule(rate)
    return lambda progress: decay(progress) * min(1, 10 * progress)


def make_piecewise_schedule(rate):
    points = [(0, 1.0), (1, rate)]
    return lambda progress: np.interp(progress, *zip(*points))


def make_namespace_schedule(rate):
    arguments = argparse.Namespace(rate=rate, port=random.randrange(10**9))
    return lambda progress: progress * arguments.rate


def make_partial_schedule(rate):
    return functools.partial(max, key=make_closure_schedule(rate))


def make_method_schedule(rate):
    return types.MethodType(lambda self, progress: self.rate, Schedule(rate))


def make_cyclic_schedule(rate):
    outer = Schedule(1)
    outer.inner = Schedule(rate)
    outer.started = time.time()
    outer.inner.outer = outer
    outer.samples = [random.random() for _ in range(500)]
    return outer


@pytest.mark.parametrize(
    "make_schedule",
    [
        make_constant_schedule,
        make_warm_up_schedule,
        make_piecewise_schedule,
        make_namespace_schedule,
        make_named_function_schedule,
        make_partial_schedule,
        make_method_schedule,
        make_cyclic_schedule,
    ],
)
def test_nested_schedule_parameter_is_stored_and_mutable_state_is_not(make_schedule):
    first, repeated, different = (
        serialize_config({"lr": make_schedule(rate)}) for rate in (0.1, 0.1, 0.5)
    )
    assert first == repeated != different
    assert "hunter2" not in str(first)


def test_library_objects_serialize_settings_without_state():
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.env_util import make_vec_env

    callback = EvalCallback(make_vec_env("CartPole-v1"), eval_freq=8, n_eval_episodes=1, verbose=0)
    model = sb3.PPO(
        "MlpPolicy", "CartPole-v1", make_closure_schedule(0.01), n_steps=8, batch_size=8
    )
    config = {"callback": callback, "model": model, "lr": model.lr_schedule}
    before = serialize_config(config)
    model.learn(16, callback)
    assert serialize_config(config) == before
    assert (before["callback"]["eval_freq"], before["model"]["n_steps"]) == (8, 8)
    assert 0.01 in flatten_config(before["lr"]).values()


def test_positional_secret_of_partial_is_masked():
    def send_notification(channel, token): ...

    stored = serialize_config(
        {"notify": functools.partial(send_notification, "results", "hunter2")}
    )
    assert stored["notify"].endswith("'results', '***')")


def test_partial_with_builtin_arguments_is_stored_as_repr():
    stored = serialize_config({"lr": functools.partial(min, 0.1)})
    assert stored == {"lr": "functools.partial(<built-in function min>, 0.1)"}


def test_run_that_stored_only_schedule_name_can_be_reopened(tmp_path):
    text = f"{__name__}.make_closure_schedule.<locals>.<lambda>"
    Logger(tmp_path, config={"lr": text}).close()
    with pytest.raises(InputError, match="make_default_schedule"):
        Logger(tmp_path, config={"lr": make_default_schedule(0.1)})
    Logger(tmp_path, config={"lr": make_closure_schedule(0.1)}).close()
    assert read_manifest(tmp_path)["config"] == {"lr": {"_object": text, "rate": 0.1}}


def test_arbitrary_object_as_top_level_config_raises():
    with pytest.raises(InputError, match="expected a mapping"):
        serialize_config(Schedule(0.1))
