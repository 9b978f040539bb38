import hashlib
import json
import pickle
import sys
import types

import numpy as np
import pytest

from safelog import results

pytest.importorskip("sacred")
from sacred.observers import FileStorageObserver

from safelog import InputError, SafelogWarning
from safelog.adapters.pymarl import Logger, Pymarl2Logger
from tests.sacred_support import create_experiment, read_run_file, run_experiment
from tests.support import (
    ROOT,
    read_jsonl_rows,
    read_mp4_frames,
    read_tb_hparams,
    read_tb_image,
    read_tb_scalars,
    read_wandb_rows,
    run_python,
)


@pytest.fixture
def console():
    lines = []
    return types.SimpleNamespace(info=lines.append, lines=lines)


def run_with_sacred(directory, logger, train):
    def main(_run):
        logger.setup_tb(directory / "tb")
        logger.setup_sacred(_run)
        train()

    run_experiment(create_experiment(main, FileStorageObserver(directory)))


def get_value_wrapper(name):
    """Return a function that wraps a trace's value in a tensor of the library `name`."""
    if name == "python":
        return lambda value: value
    if name == "numpy":
        return lambda value: np.array([[value]], np.float64)
    if name == "torch":
        torch = pytest.importorskip("torch")
        return lambda value: torch.tensor(value, dtype=torch.float64, requires_grad=True) * 1
    jax = pytest.importorskip("jax")

    def to_jax(value):
        with jax.enable_x64():
            return jax.numpy.array(value)

    return to_jax


@pytest.mark.parametrize("library", ["python", "numpy", "torch", "jax"])
@pytest.mark.parametrize("trace", ["pymarl_qmix", "epymarl_mappo", "pymarl2_qmix"])
def test_replayed_trace_matches_host_output(tmp_path, console, trace, library):
    calls = read_jsonl_rows(ROOT / "tests" / "traces" / f"{trace}.jsonl")
    wrap = get_value_wrapper(library)
    logger = (Pymarl2Logger if "2" in trace else Logger)(console)
    expected = {}

    def replay_calls():
        for call in calls:
            if call["method"] == "log_stat":
                logger.log_stat(call["key"], wrap(call["value"]), np.int64(call["step"]))
                expected.setdefault(call["key"], []).append((call["step"], call["value"]))
            elif call["method"] in ("print_recent_stats", "finish"):
                getattr(logger, call["method"])()

    run_with_sacred(tmp_path, logger, replay_calls)
    assert console.lines == [c["text"] for c in calls if c["method"] == "print_recent_stats"]
    info = read_run_file(tmp_path, "info")
    metrics = read_run_file(tmp_path, "metrics")
    assert {key: list(zip(info[key + "_T"], info[key])) for key in expected} == expected
    assert {key: list(zip(m["steps"], m["values"])) for key, m in metrics.items()} == expected
    in_float32 = {key: [(t, np.float32(v)) for t, v in points] for key, points in expected.items()}
    assert read_tb_scalars(tmp_path / "tb") == in_float32
    assert read_tb_hparams(tmp_path / "tb")["lr"] == 0.1
    assert library != "python" or type(info["episode"][0]) is int


def test_tensors_mixed_with_floats_are_averaged(tmp_path, console, torch):
    logger = Logger(console)

    def log_values():
        mutated = torch.zeros((), dtype=torch.bfloat16)
        for step in range(3):
            logger.log_stat("grad_norm", mutated.add_(1), step)
        logger.log_stat("grad_norm", torch.ones(1, requires_grad=True) * 2, 3)
        logger.log_stat("grad_norm", 2.0, 4)
        logger.print_recent_stats()

    run_with_sacred(tmp_path, logger, log_values)
    assert console.lines == [
        f"Recent Stats | t_env: {4:>10} | Episode: {'-':>8}\n{'grad_norm:':<25}  2.0000\t"
    ]
    assert repr(read_run_file(tmp_path, "info")["grad_norm"]) == "[1.0, 2.0, 3.0, 2.0, 2.0]"


def test_vectors_are_averaged_and_invalid_values_warn(tmp_path, console):
    logger = Logger(console)

    def log_values():
        logger.log_stat("per_agent", np.array([1, 2]), 1)
        logger.log_stat("private", 5, 1, to_sacred=False)
        with pytest.warns(SafelogWarning) as caught:
            for key, value in [("s", "one"), ("s", None), ("empty", [])]:
                logger.log_stat(key, value, 1)
        assert len(caught) == 1
        logger.print_recent_stats()

    with pytest.warns(SafelogWarning, match="not in the log: 2 of 's'$"):
        run_with_sacred(tmp_path, logger, log_values)
    assert "1.5000" in console.lines[0]
    assert read_tb_scalars(tmp_path / "tb") == {"per_agent": [(1, 1.5)], "private": [(1, 5)]}
    assert (
        repr(read_run_file(tmp_path, "info")) == "{'per_agent': [[1.0, 2.0]], 'per_agent_T': [1]}"
    )


@pytest.mark.parametrize("keys", [("a", "a_T"), ("a_T", "a")])
def test_key_with_step_suffix_does_not_overwrite_steps(tmp_path, console, keys):
    logger = Logger(console)
    with pytest.warns(SafelogWarning, match="would overwrite"):
        run_with_sacred(tmp_path, logger, lambda: [logger.log_stat(k, len(k), 9) for k in keys * 2])
    info = read_run_file(tmp_path, "info")
    first = keys[0]
    second = keys[1] + "_"
    assert (info[first], info[second]) == ([len(keys[0])] * 2, [len(keys[1])] * 2)
    assert info[first + "_T"] == info[second + "_T"] == [9, 9]
    assert set(read_run_file(tmp_path, "metrics")) == set(keys)


def test_logging_works_after_repeated_setup_tb_and_finish(tmp_path, console):
    logger = Logger(console)
    for step, name in enumerate("aab"):
        logger.setup_tb(tmp_path / name)
        logger.log_stat("x", 1, step)
    logger.finish()
    logger.log_stat("x", 1, 3)
    assert read_tb_scalars(tmp_path / "a") == {"x": [(0, 1), (1, 1)]}
    assert read_tb_scalars(tmp_path / "b") == {"x": [(2, 1), (3, 1)]}
    assert (logger.use_tb, logger.use_sacred, logger.use_wandb) == (True, False, False)


def test_sacred_info_preserves_fractional_step(tmp_path, console):
    logger = Logger(console)
    run_with_sacred(tmp_path, logger, lambda: [logger.log_stat("x", 1, t) for t in (2.5, 1e3)])
    assert repr(read_run_file(tmp_path, "info")["x_T"]) == "[2.5, 1000]"
    assert read_tb_scalars(tmp_path / "tb") == {"x": [(2, 1), (1000, 1)]}


def test_stub_run_receives_info_lists(console):
    logger = Logger(console)
    stub_run = types.SimpleNamespace(info={})
    logger.setup_sacred(stub_run)
    logger.log_stat("a", np.float64(1), 2)
    assert logger.sacred_info is stub_run.info
    assert (stub_run.info, logger.stats) == ({"a": [1], "a_T": [2]}, {"a": [(2, 1)]})


def test_video_is_written_to_tensorboard_and_sacred(tmp_path, console):
    logger = Logger(console)
    episodes = [np.ones((n, 8, 8, 3)) for n in (6, 4)]
    run_with_sacred(tmp_path, logger, lambda: logger.log_video("eval", episodes, 5))
    assert read_mp4_frames(tmp_path / "1" / "eval-5.mp4").shape == (6, 8, 16, 3)
    assert read_tb_image(tmp_path / "tb", "eval").size == (16, 8)


def test_setup_wandb_uses_epymarl_group_and_logs_rows(tmp_path, console, wandb):
    config = {"name": "mappo", "env": "gymma", "env_args": {"key": "lbf"}}
    digest = hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()[-10:]
    logger = Logger(console)
    with pytest.raises(InputError, match="wandb_team"):
        logger.setup_wandb(config, None, "project", "offline")
    logger.setup_wandb({**config, "seed": 3}, "team", "project", "offline")
    assert logger.wandb.group == f"mappo_gymma_lbf_{digest}"
    assert logger.wandb.dir.startswith(str(tmp_path))
    for key, step in [("a", 1), ("b", 1), ("a", 5)]:
        logger.log_stat(key, np.ones(1), step)
    logger.finish()
    rows = [(row["_step"], row.get("a"), row.get("b")) for row in read_wandb_rows(tmp_path)]
    assert rows == [(1, 1, 1), (5, 1, None)]


@pytest.mark.parametrize("logger_class", [Logger, Pymarl2Logger])
def test_logger_pickle_names_no_adapter_module(logger_class):
    logger = logger_class(None)
    logger.setup_sacred(types.SimpleNamespace(info={}))
    logger.log_stat("a", 1, 2)
    assert b"safelog.adapters" not in pickle.dumps(logger)
    clone = pickle.loads(pickle.dumps(logger))
    clone.log_stat("b", 3, 4)
    assert type(clone) is logger_class
    assert clone.stats == {"a": [(2, 1)], "b": [(4, 3)]}


def test_get_logger_uses_host_format():
    code = "from safelog.adapters.pymarl import *; get_logger(); get_logger().debug('hello')"
    line = run_python(code).stderr
    assert (line[:7], line[15:]) == ("[DEBUG ", "] root hello\n")


HOST_SCRIPT = """
import itertools, logging, os, sys, threading
import numpy as np
from sacred.observers import FileStorageObserver
from safelog.adapters.pymarl import Logger
from tests.sacred_support import create_experiment, run_experiment

def main(_run):
    logger = Logger(logging.getLogger())
    logger.setup_sacred(_run)
    train(logger)
    for thread in threading.enumerate():
        if thread.name != "MainThread":
            thread.join(timeout=0.01)
    os._exit(0)
"""


@pytest.mark.parametrize("beat", [0, 0.001, 10])
def test_host_exit_flushes_all_points_to_sacred(tmp_path, beat):
    train = "def train(logger): [logger.log_stat('a', np.float64(t), t) for t in range(2000)]\n"
    run_python(
        HOST_SCRIPT
        + train
        + f"run_experiment(create_experiment(main, FileStorageObserver(sys.argv[1])), {beat})",
        tmp_path,
    )
    steps = list(range(2000))
    assert read_run_file(tmp_path, "info") == {"a": steps, "a_T": steps}
    assert read_run_file(tmp_path, "metrics")["a"]["values"] == steps


@pytest.mark.parametrize(("ending", "state"), [("None", "finished"), ("os._exit(0)", "dead")])
def test_state_distinguishes_host_exit_from_kill(tmp_path, ending, state):
    train = (
        "def train(logger):\n"
        f"    logger.setup_tb(sys.argv[2]), logger.log_stat('a', 1, 1), {ending}\n"
    )
    start = "run_experiment(create_experiment(main, FileStorageObserver(sys.argv[1])), 10)"
    run_python(HOST_SCRIPT + train + start, tmp_path / "sacred", tmp_path / "events")
    assert list(results.ls(tmp_path)["state"]) == [state, state]


KILL_SCRIPT = """
import random, signal, time

def train(logger):
    os.write(pipe[1], b"!")
    for t in itertools.count():
        logger.log_stat("a", t, t)
        os.write(pipe[1], b".")

for seed in range(40):
    pipe = os.pipe()
    if not (child := os.fork()):
        run_experiment(create_experiment(main, FileStorageObserver(sys.argv[1])), 0.0005)
    os.close(pipe[1])
    with open(pipe[0], "rb", buffering=0) as acknowledgements:
        acknowledgements.read(1)
        time.sleep(random.Random(seed).uniform(0, 0.1))
        os.kill(child, signal.SIGKILL)
        print(len(acknowledgements.readall()))
    os.waitpid(child, 0)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_kill_at_random_time_leaves_valid_files_and_all_points(tmp_path):
    acknowledged_counts = list(
        map(int, run_python(HOST_SCRIPT + KILL_SCRIPT, tmp_path).stdout.split())
    )
    assert len(acknowledged_counts) == 40
    for run_id, count in enumerate(acknowledged_counts, 1):
        files = {f.stem: json.loads(f.read_text()) for f in (tmp_path / str(run_id)).glob("*.json")}
        assert files.get("info", {}).get("a") == files.get("info", {}).get("a_T")
        lines = (tmp_path / str(run_id) / "metrics.jsonl").read_text().splitlines()[:count]
        assert [json.loads(line)["a"] for line in lines] == list(range(count))
    assert len(list(tmp_path.glob("*/info.json"))) > 10  # Kills did occur between heartbeats.


@pytest.mark.parametrize("seed", range(3))
def test_stats_behave_as_lists(seed):
    from safelog.adapters.pymarl.stats import Points

    rng = np.random.default_rng(seed)
    sequences = ([], Points())
    for step in range(100):
        index = int(rng.integers(-step // 2 - 1, step // 2 + 1))
        point = (step / 2, rng.random())
        for points in sequences:
            points.append((step, 0.5))
            points.insert(index, point)
            points[index] = (1, 2.5)
            del points[index :: 50 + step]
        assert sequences[1] == sequences[0]
        assert sequences[1][index::3] == sequences[0][index::3]
    assert type(sequences[1][-1][0]) is int


def test_safe_filename_matches_epymarl():
    from safelog.adapters.pymarl import safe_filename

    names = ["lbforaging:Foraging-8x8-v3 10:20", 'a<>"/\\|?*b. ', ". ", 7]
    expected = ["lbforaging_Foraging-8x8-v3 10_20", "a________b", "_", "7"]
    assert list(map(safe_filename, names)) == expected
