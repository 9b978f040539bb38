"""Each host's directory layout. The synthetic runs in tests/trees end at the values 1, 2 and 3."""

import json
import os
import pickle
import random
import re
import shutil
import tarfile
import warnings

import numpy as np
import pytest

from safelog import InputError, SafelogWarning, read
from safelog.adapters import tensorboard, tensorboardX
from safelog.results import ls, scores
from tests.support import ROOT

TREES = ROOT / "tests" / "trees"
SWEEP = ROOT.parent / "shared" / "trees" / "epymarl_sweep.tar.gz"


def get_rows(frame, *names):
    return [tuple(row) for row in frame[list(names)].values.tolist()]


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    ("tree", "key", "method", "task"),
    [
        ("pymarl_results", "test_return_mean", "vdn", ""),
        ("pymarl_results_path", "test_return_mean", "vdn", ""),
        ("pymarl_tb_logs", "test_return_mean", "vdn", ""),
        ("onpolicy", "average_episode_rewards", "mappo/check", ""),
        ("dreamer", "episode/score", "logdir/toy", ""),
        ("spinup", "AverageEpRet", "sac", ""),
        ("ray", "episode_reward_mean", "PPO", "Toy-v0"),
        ("benchmarl", "return", "mappo", "vmas/toy"),
        ("evaluations_npz", "eval/mean_reward", "ppo", ""),
    ],
)
def test_three_seeds_are_one_group(tree, key, method, task):
    actual = get_rows(scores(TREES / tree, key), "method", "task", "step", "value", "n")
    assert actual == [(method, task, 200, 2, 3)]
    assert list(read(TREES / tree, key)["value"]) == [0.5, 1, 1, 2, 1.5, 3]
    assert len(ls(TREES / tree)) == 3


@pytest.mark.parametrize(
    ("tree", "key", "final_values"),
    [
        ("lightning", "val_loss", [1, 2, 3]),
        ("tensorboard_csv", "rollout_ep_rew_mean", [1, 2, 3]),
        ("wandb_csv", "ret", [1, 3]),
        ("sb3_algo_seed", "rollout/ep_rew_mean", [1, 2, 3]),
    ],
)
def test_runs_without_seed_metadata_are_pooled_only_with_by_option(tree, key, final_values):
    with pytest.warns(SafelogWarning, match="--by folder"):
        assert get_rows(scores(TREES / tree, key), "value", "n") == [
            (value, 1) for value in final_values
        ]
    assert get_rows(scores(TREES / tree, key, by="folder"), "value", "n") == [
        (2, len(final_values))
    ]
    assert not any("__M" in key for key in read(TREES / tree)["key"])


def test_experiments_with_same_seed_are_not_pooled():
    tree = TREES / "cleanrl_same_seed"
    key = "charts/episodic_return"
    assert get_rows(scores(tree, key), "value", "n") == [(1, 1), (2, 1), (3, 1)]
    with pytest.warns(SafelogWarning, match="one seed twice"):
        assert list(scores(tree, key, by="folder")["n"]) == [1, 1, 1]


@pytest.mark.skipif(not SWEEP.exists(), reason="the sweep archive is missing")
@pytest.mark.filterwarnings("ignore:scored at an earlier", "ignore:short, so", "ignore:.*tar arch")
def test_real_epymarl_sweep_is_grouped_by_method_and_task(tmp_path):
    with tarfile.open(SWEEP) as archive:
        archive.extractall(tmp_path)
    frame = scores(tmp_path, "test_return_mean")
    tasks = [f"lbforaging:Foraging-{size}-v3" for size in ("5x5-2p-1f", "8x8-2p-2f")]
    assert get_rows(frame, "method", "task", "n") == [
        (method, task, 3) for method in ("mappo", "qmix") for task in tasks
    ]
    assert len(ls(tmp_path)) == 12


def test_tb_logs_extend_sacred_run_unless_shared_by_two_runs(tmp_path, make_run):
    for seed, steps in [(1, [1, 2, 3]), (2, [1, 2, 1, 2, 3])]:
        make_run(f"sacred/{seed}", {1: seed, 2: seed}, name="a", seed=seed)
        with tensorboard.SummaryWriter(tmp_path / "tb_logs" / f"a__{5 - seed}") as writer:
            for step in steps:
                writer.add_scalar("score", seed, step)
    assert get_rows(ls(tmp_path), "run", "points") == [("sacred/1", 3), ("sacred/2", 2)]


@pytest.mark.parametrize("adapter", [tensorboard, tensorboardX])
def test_event_subdirectories_merge_into_parent_run(tmp_path, adapter):
    for seed in (1, 2):
        with adapter.SummaryWriter(tmp_path / f"x{seed}") as writer:
            writer.add_scalars("train/loss", {"actor": seed, "critic": 0}, 5)
            writer.add_hparams({"lr": 0.1, "seed": seed}, {"final": 3})
    frame = scores(tmp_path, ["train/loss/actor", "final"])
    assert get_rows(frame, "value", "n") == [(1.5, 2), (3, 2)]
    assert read(tmp_path).attrs["configs"] == {f"x{n}": {"lr": 0.1, "seed": n} for n in (1, 2)}


def test_hparams_subdirectories_of_sweep_are_separate_runs(tmp_path):
    with tensorboard.SummaryWriter(tmp_path / "rates") as writer:
        for learning_rate in (1, 2):
            writer.add_hparams(
                {"lr": learning_rate}, {"final": learning_rate}, run_name=f"try{learning_rate}"
            )
    with tensorboard.SummaryWriter(tmp_path / "seeds") as writer:
        for seed in range(3):
            writer.add_hparams({"lr": 3}, {"final": seed}, run_name=f"seed{seed}")
    actual = get_rows(scores(tmp_path, "final"), "group", "value", "n")
    assert actual == [("lr=1", 1, 1), ("lr=2", 2, 1), ("lr=3", 1, 3)]


def test_yaml_configs_are_compared_by_class_and_numeric_value(tmp_path):
    for seed, (rate, activation) in enumerate(
        [("1e-3", "Tanh"), ("0.001", "Tanh"), ("1e-3", "ReLU")]
    ):
        text = f"seed: {seed}\nlr: {rate}\n"
        text += f"act: !!python/object:torch.nn.{activation} {{training: true}}"
        write_file(tmp_path / f"version_{seed}" / "hparams.yaml", text)
        write_file(tmp_path / f"version_{seed}" / "metrics.csv", "step,a\n1,2\n")
    assert list(scores(tmp_path, "a")["n"]) == [2, 1]


def test_harl_runs_are_grouped_by_algorithm_and_scenario(tmp_path):
    for seed in (1, 2):
        directory = tmp_path / f"seed-0000{seed}-2027-01-02-10-00-0{seed}"
        config = {
            "main_args": {"algo": "happo", "env": "mamujoco"},
            "algo_args": {"seed": {"seed": seed, "seed_specify": True}},
            "env_args": {"scenario": "Ant-v2", "agent_conf": "2x4"},
        }
        write_file(directory / "config.json", json.dumps(config))
        write_file(directory / "progress.txt", f"100,0\n200,{seed}\n")
        with tensorboardX.SummaryWriter(directory / "logs") as writer:
            writer.add_scalars("agent0/loss", {"agent0/loss": seed}, 200)
    frame = scores(tmp_path, ["eval_average_episode_rewards", "agent0/loss"])
    assert get_rows(frame, "method", "task", "value", "n") == [("happo", "Ant-v2/2x4", 1.5, 2)] * 2


def test_rlkit_runs_of_one_variant_are_seeds(tmp_path):
    for index, name in enumerate(["sac", "sac", "td3"]):
        directory = tmp_path / name / f"{name}_2027_01_02_10_00_0{index}_0000--s-0"
        write_file(directory / "variant.json", '{"layer_size": 256}')
        write_file(directory / "progress.csv", f"expl/num steps total,a\n10,{index}\n")
    assert get_rows(scores(tmp_path, "a"), "group", "value", "n") == [
        ("sac", 0.5, 2),
        ("td3", 2, 1),
    ]


ZOO_ARGUMENTS = """!!python/object/apply:collections.OrderedDict
- - [algo, ppo]
  - [env, Toy-v0]
  - [seed, {}]
  - [activation, !!python/name:torch.nn.ReLU '']
"""


def test_rl_zoo_runs_are_grouped_by_yaml_arguments(tmp_path):
    for seed in (1, 2):
        write_file(
            tmp_path / f"Toy-v0_{seed}" / "Toy-v0" / "args.yml", ZOO_ARGUMENTS.format(70 * seed)
        )
        np.savez(
            tmp_path / f"Toy-v0_{seed}" / "evaluations", timesteps=[5], results=[[0, 2 * seed]]
        )
    frame = scores(tmp_path, "eval/mean_reward")
    assert get_rows(frame, "method", "task", "value", "n") == [("ppo", "Toy-v0", 1.5, 2)]


def test_reading_yaml_or_npz_executes_no_code(tmp_path):
    class MkdirOnUnpickle:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    directory = tmp_path / "run"
    shutil.copytree(TREES / "lightning" / "lightning_logs" / "version_1", directory)
    write_file(
        directory / "hparams.yaml",
        f"a: !!python/object/apply:os.mkdir ['{tmp_path}/marker']\nlr: 0.5",
    )
    np.savez(
        directory / "evaluations", timesteps=[1], results=np.array([MkdirOnUnpickle()], object)
    )
    (directory / "config.pkl").write_bytes(pickle.dumps(MkdirOnUnpickle()))
    with pytest.warns(SafelogWarning, match="evaluations.npz: .*more than numbers"):
        assert read(tmp_path).attrs["configs"]["run"]["lr"] == 0.5
    assert not (tmp_path / "marker").exists()


def test_yaml_with_exponential_alias_expansion_is_rejected(tmp_path):
    shutil.copytree(TREES / "lightning" / "lightning_logs" / "version_1", tmp_path / "run")
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12)]
    write_file(tmp_path / "run" / "hparams.yaml", "\n".join(["a0: &a0 1", *levels]))
    with pytest.warns(SafelogWarning, match="over 1,000,000 values"):
        assert len(read(tmp_path, "val_loss")) == 2


def test_single_marl_eval_file_yields_all_runs_of_sweep(tmp_path):
    def make_evaluations(value):
        return {f"step_{n}": {"step_count": 10 * n, "return": [n, n + value]} for n in (10, 2)}

    methods = {
        name: {f"seed_{seed}": make_evaluations(2 * seed) for seed in (0, 1)} for name in ("a", "b")
    }
    file = write_file(tmp_path / "all.json", json.dumps({"env": {"x": methods, "y": methods}}))
    expected = [(method, f"env/{task}", 10.5, 2) for task in "xy" for method in "ab"]
    for path in (tmp_path, file):
        assert get_rows(scores(path, "return"), "method", "task", "value", "n") == expected


@pytest.mark.parametrize(
    "transform",
    [
        str.rstrip,
        lambda text: re.sub(r"(?m)^([^,\n]*),(.*)", r"\2,\1", text),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "My chart\n\n" + text.replace('"', ""),
    ],
)
@pytest.mark.parametrize("tree", ["tensorboard_csv", "wandb_csv"])
def test_downloaded_csv_variants_parse_identically(tmp_path, tree, transform):
    for file in (TREES / tree).iterdir():
        write_file(tmp_path / file.name, transform(file.read_text()))
    assert read(tmp_path).equals(read(TREES / tree))


@pytest.mark.parametrize(
    "pattern",
    [
        "benchmarl/*1_24*/*.json",
        "benchmarl/*1_24*/*/scalars/*.csv",
        "evaluations_npz/ppo/seed1/*",
        "ray/PPO/*seed=1*/result.json",
        "spinup/data/sac/sac_s1/*.txt",
        "tensorboard_csv/*PPO_1*",
        "wandb_csv/*",
        "hparams.yaml",
    ],
)
def test_fuzzed_files_cause_only_input_error_or_safelog_warning(tmp_path, pattern):
    if "/" in pattern:
        shutil.copytree(TREES / pattern.split("/")[0], tmp_path / pattern.split("/")[0])
    else:
        write_file(tmp_path / "metrics.csv", "step,a\n1,2\n")
        write_file(tmp_path / pattern, ZOO_ARGUMENTS.format(1))
    (file,) = tmp_path.glob(pattern)
    rng = random.Random(0)
    original = file.read_bytes()
    outcomes = set()
    fragments = [*(bytes([b]) for b in b'"\n,;[]{}:-.e\0\xff*&!'), b"9" * 30, b"null", b"[]", b""]
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", "60"))):
        data = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(data) + 1)
            data[start : start + rng.choice([0, 1, 1, 4, 999])] = rng.choice(fragments)
        file.write_bytes(data)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                ls(tmp_path)
            except InputError:
                outcomes.add(InputError)
        outcomes.update(warning.category for warning in caught)
    assert outcomes - {InputError} == {SafelogWarning}
