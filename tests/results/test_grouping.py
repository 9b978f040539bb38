"""Which runs are seeds of one experiment."""

import random
import shutil

import pytest

import safelog
from safelog import Logger, SafelogWarning
from safelog.adapters.tensorboard import SummaryWriter
from safelog.results import ls, scores


def get_group_sizes(path, key="score", **options):
    frame = scores(path, key, **options)
    return dict(zip(frame["group"], frame["n"]))


@pytest.mark.parametrize(
    "names",
    [
        ["sac/seed1", "sac/seed7"],
        ["sac/0", "sac/1"],
        ["PPO_1", "PPO_2"],
        ["sac_s3", "sac_s10"],
        ["run1/logs", "run4/logs"],
        ["seed=1600000000/sac", "seed=5/sac"],
        ["sac_seed1_20270102-101500", "sac_seed2_20270103-090000"],
    ],
)
def test_runs_with_seed_pattern_in_name_are_pooled(tmp_path, make_run, names):
    for name in names:
        make_run(name, {0: 1})
    assert list(get_group_sizes(tmp_path).values()) == [2]


@pytest.mark.parametrize(
    "names",
    [
        ["batch/32", "batch/64"],
        ["UTD_1", "UTD_20"],
        ["layers_1", "layers_2"],
        ["job-1001", "job-1002", "job-1003"],
        ["a_seed1_20270102-101500", "a_seed1_20270103-090000", "a_seed2_20270103-090000"],
    ],
)
def test_runs_without_seed_pattern_are_separate_with_one_warning(tmp_path, make_run, names):
    for name in names:
        make_run(name, {0: 1})
    with pytest.warns(SafelogWarning, match="--by folder") as caught:
        assert get_group_sizes(tmp_path) == dict.fromkeys(names, 1)
    assert len(caught) == 1
    if "seed" not in names[0]:
        assert list(get_group_sizes(tmp_path, by="folder").values()) == [len(names)]


def test_user_directory_named_like_job_or_worker_is_separate_run(tmp_path):
    for seed, name in enumerate([".", "job-2", "worker-3"]):
        with Logger(
            tmp_path / "runs" / name, config={"name": "a", "env": "x", "seed": seed}
        ) as logger:
            logger.log({"score": 1}, 0)
    assert get_group_sizes(tmp_path) == {"a": 3}


def test_cleanrl_sweep_is_grouped_by_hyperparameter_table(tmp_path):
    for index, (learning_rate, seed) in enumerate([(0.1, 1), (0.1, 2), (0.2, 3), (0.2, 4)]):
        with SummaryWriter(tmp_path / f"Pong-v5__ppo__{seed}__170000000{index}") as writer:
            rows = {
                "exp_name": "ppo",
                "seed": seed,
                "learning_rate": learning_rate,
                "track": seed > 1,
            }
            table = "\n".join(f"|{name}|{value}|" for name, value in rows.items())
            writer.add_text("hyperparameters", f"|param|value|\n|-|-|\n{table}")
            writer.add_scalar("score", 1, 1)
        (tmp_path / "videos" / writer.log_dir.name).mkdir(parents=True)
    assert get_group_sizes(tmp_path) == {"ppo, learning_rate=0.1": 2, "ppo, learning_rate=0.2": 2}
    assert set(ls(tmp_path)["task"]) == {"Pong-v5"}


def test_symlink_or_copy_is_not_counted_as_seed(tmp_path):
    for seed in range(3):
        with Logger(tmp_path / "ppo" / f"seed{seed}", config={"seed": seed}) as logger:
            logger.log({"score": seed}, 0)
    (tmp_path / "best").symlink_to(tmp_path / "ppo" / "seed2")
    assert get_group_sizes(tmp_path) == {"ppo": 3}
    with Logger(tmp_path / "sac" / "a") as logger:
        logger.log({"score": 1}, 0)
    shutil.copytree(tmp_path / "sac" / "a", tmp_path / "sac" / "backup")
    with pytest.warns(SafelogWarning, match="repeated seed"):
        assert get_group_sizes(tmp_path / "sac", by="folder") == {"sac": 1}


def test_tasks_are_never_pooled(tmp_path, make_run):
    for seed, (name, budget) in enumerate([("3m", 10), ("3m", 10), ("8m", 100), ("8m", 100)]):
        make_run(
            str(seed), {budget: name == "3m"}, name="vdn", seed=seed, env_args={"map_name": name}
        )
    frame = scores(tmp_path, "score", by="name")
    assert frame[["group", "method", "task", "value", "n"]].values.tolist() == [
        ["vdn, 3m", "vdn", "3m", 1, 2],
        ["vdn, 8m", "vdn", "8m", 0, 2],
    ]


def test_environment_option_or_suite_defines_separate_task(tmp_path, make_run):
    tasks = [("sc2", 5), ("sc2", 7), ("lite", 7)]
    for seed, (env, level) in enumerate(tasks * 2):
        options = {"map_name": "3m", "difficulty": level}
        make_run(
            str(seed), {0: 1}, name="vdn", seed=seed, env=env, env_args=options, world=seed % 2
        )
    assert set(ls(tmp_path)["task"]) == {"sc2/3m difficulty=5", "sc2/3m difficulty=7", "lite/3m"}
    assert list(get_group_sizes(tmp_path, by="name").values()) == [2, 2, 2]
    assert get_group_sizes(tmp_path, by="name", task="world") == {
        "vdn, world=0": 3,
        "vdn, world=1": 3,
    }


def test_by_option_splits_group_with_duplicate_seeds(tmp_path, make_run):
    for index in range(4):
        make_run(str(index), {0: 1}, name="a", lr=index // 2, seed=index % 2)
    with pytest.warns(SafelogWarning, match="one seed twice"):
        assert get_group_sizes(tmp_path, by="name") == {"a, lr=0": 2, "a, lr=1": 2}
    with pytest.warns(SafelogWarning, match="repeated seed"):
        assert get_group_sizes(tmp_path, by="name", keep_flagged=True) == {"a": 4}


def test_run_specific_config_entries_do_not_split_group(tmp_path, make_run):
    for seed in range(3):
        run_config = {
            "local_results_path": f"results{seed}",
            "model": f"<Net object at 0x7f0{seed}>",
        }
        run_config["device"] = f"cuda:{seed}"
        run_config["exp_name"] = f"a_seed{seed}_2027-01-0{seed + 1}_10-00-00"
        make_run(f"results{seed}/1", {0: 1}, name="a", seed=seed, **run_config)
    assert get_group_sizes(tmp_path) == {"a": 3}


def test_directories_split_groups_when_config_lacks_task(tmp_path, make_run):
    for seed, name in enumerate(["ant/a", "ant/b", "hopper/a", "hopper/b"]):
        make_run(f"short/{name}", {0: 1}, name="ppo", seed=seed)
        make_run(f"whole/{name}", {0: 1}, name="ppo", env="x", seed=seed)
    with pytest.warns(SafelogWarning, match="kept apart"):
        assert get_group_sizes(tmp_path / "short") == {"ppo, ant": 2, "ppo, hopper": 2}
    assert get_group_sizes(tmp_path / "short", by="name") == {"ppo": 4}
    with pytest.warns(SafelogWarning, match="ant, hopper have one config, and are pooled"):
        assert get_group_sizes(tmp_path / "whole") == {"ppo": 4}


def test_run_name_splits_groups_only_when_shared_by_several_runs(tmp_path, make_run):
    for seed in range(4):
        name = f"{'base' if seed < 2 else 'ablation'}_seed{seed}"
        make_run(f"shared/{seed}", {0: 1}, algo="a", seed=seed, run_name=name, resume=seed == 1)
        make_run(f"own/{seed}", {0: 1}, algo="a", seed=seed, run_name=f"quiet-dawn-{seed}")
    assert get_group_sizes(tmp_path / "shared") == {
        "a, run_name=base": 2,
        "a, run_name=ablation": 2,
    }
    assert get_group_sizes(tmp_path / "own") == {"a": 4}


def test_sibling_directories_are_grouped_by_method_prefix(tmp_path, make_run):
    for name, seed in [("ppo_0", 0), ("ppo_1", 1), ("sac_s0", 0), ("sac_seed_1", 1)]:
        make_run(name, {0: 1}, lr=1, seed=seed)
    assert get_group_sizes(tmp_path) == {"ppo": 2, "sac": 2}


def test_boolean_is_not_seed_and_null_seeds_are_distinct(tmp_path, make_run):
    for index, is_fixed in enumerate([True, False, False]):
        make_run(f"trial_{index}", {0: 1}, fixed_seed=is_fixed, seed=None)
    assert get_group_sizes(tmp_path) == {"fixed_seed=true": 1, "fixed_seed=false": 2}


@pytest.mark.filterwarnings("ignore:.*have one config")
@pytest.mark.parametrize("seed", range(5))
def test_random_sweep_is_grouped_by_config_regardless_of_run_names(tmp_path, make_run, seed):
    rng = random.Random(seed)
    indices_by_config = {}
    for index in range(30):
        config = rng.choice("ab"), rng.choice("xy"), rng.choice([1, 2])
        indices_by_config.setdefault(config, []).append(index)
        name = rng.choice(["{}", "sweep/{}", "run{}/logs", "PPO_{}", "x/job-{}"]).format(index)
        make_run(name, {5: index}, algo=config[0], env_id=config[1], lr=config[2], seed=index)
    frame = scores(tmp_path, "score")
    actual = sorted(zip(frame["task"], frame["n"], frame["value"].round(9)))
    expected = []
    for (_, task, _), indices in indices_by_config.items():
        expected.append((task, len(indices), round(sum(indices) / len(indices), 9)))
    assert actual == sorted(expected)
    assert frame["group"].is_unique
    assert set(safelog.results.ls(tmp_path)["group"]) == set(frame["group"])


def test_seeds_in_list_of_mappings_do_not_split_group(tmp_path):
    for seed, size in enumerate([5, 5, 8, 8]):
        environments = [{"size": size, "seed": 10 * seed + index} for index in range(2)]
        with Logger(tmp_path / str(seed), config={"seed": seed, "envs": environments}) as logger:
            logger.log({"score": size}, 0)
    assert scores(tmp_path, "score")[["value", "n"]].values.tolist() == [[5, 2], [8, 2]]


def test_boolean_seed_entry_in_list_splits_group(tmp_path):
    for seed, is_fixed in enumerate([False, False, True, True]):
        config = {"seed": seed, "envs": [{"fixed_seed": is_fixed}]}
        with Logger(tmp_path / str(seed), config=config) as logger:
            logger.log({"score": is_fixed}, 0)
    assert scores(tmp_path, "score")[["value", "n"]].values.tolist() == [[0, 2], [1, 2]]
