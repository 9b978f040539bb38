import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from safelog import Logger
from safelog.sinks import WandbSink
from tests.support import read_jsonl_rows, read_wandb_rows, run_python


def test_points_with_non_monotonic_steps_are_all_written(tmp_path, wandb):
    run = wandb.init(mode="offline", dir=tmp_path)
    points = [("a", 10, 1), ("b", 10, 2), ("a", 10, 3), ("epochal", 0, 4), ("a", 20, 5)]
    with Logger(sinks=[WandbSink(run)], config={"lr": 0.1}) as logger:
        for key, step, value in points:
            logger.log({key: np.float32(value)}, step)
        logger.log({"global_step": 999}, 20)
        run.log({"own": 1}, step=50)
        logger.log_video("video", np.zeros((2, 8, 8, 3)), 30)
        logger.log_image("image", np.zeros((8, 8, 3)), 30)
        logger.log_histogram("histogram", np.arange(2000), 30, bins=1000)
        logger.log_text("text", "words", 30)
        with pickle.loads(pickle.dumps(logger)) as worker:
            worker.log({"from_worker": 6}, 1)
        logger.log_config({"lr": 0.2, "seed": 1})
    assert dict(run.config) == {"lr": 0.2, "seed": 1}
    run.finish()
    rows = read_wandb_rows(tmp_path)
    actual = [
        (k, row["global_step"], row[k]) for row in rows for k in ("a", "b", "epochal") if k in row
    ]
    assert actual == points
    assert rows[3]["global_step_"] == 999
    assert [row["_step"] for row in rows] == [10, 11, 12, 20, 50, 51]
    assert (rows[-1]["text"], sum(rows[-1]["histogram.values"])) == ("words", 2000)
    assert {file.suffix for file in tmp_path.glob("wandb/offline*/files/media/*/*")} == {
        ".mp4",
        ".png",
    }
    (file,) = tmp_path.glob("wandb/offline*/files/worker-*/metrics.jsonl")
    assert read_jsonl_rows(file)[0]["from_worker"] == 6


SYNC_PROGRAM = """
import os, sys, importlib, numpy, wandb
if sys.argv[2]:
    wandb.tensorboard.patch(root_logdir=sys.argv[2])
run = wandb.init(mode="offline", dir=".", sync_tensorboard=not sys.argv[2])
with importlib.import_module(sys.argv[1]).SummaryWriter("runs/a") as writer:
    for step in range(3):
        writer.add_scalar("charts/x", step, step)
    writer.add_histogram("histogram", numpy.arange(9.0), 3)
    writer.add_image("image", numpy.ones((3, 4, 4)), 3)
# With several directories W&B loses points with any writer. So only print the callback's arguments.
run._tensorboard_callback = lambda directory, **options: print(os.path.relpath(directory), options)
with type(writer)("other") as writer:
    writer.add_scalars("group", {"p": 1, "q": 2}, 3)
run.finish()
"""


@pytest.mark.slow
@pytest.mark.parametrize("root", ["", "runs"])
def test_sync_tensorboard_output_matches_torch(tmp_path, wandb, torch, root):
    def run_sync_program(module):
        directory = tmp_path / module
        directory.mkdir()
        callback_arguments = run_python(SYNC_PROGRAM, module, root, cwd=directory).stdout
        return read_synced_points(directory), callback_arguments

    # Both processes spend most of their time waiting in run.finish(), so run them concurrently.
    modules = ["torch.utils.tensorboard", "safelog.adapters.tensorboard"]
    with ThreadPoolExecutor() as executor:
        expected, actual = executor.map(run_sync_program, modules)
    assert actual == expected
    points, callback_arguments = expected
    assert len(points) > 5
    assert "group_q" in callback_arguments


@pytest.mark.slow
def test_sync_tensorboard_works_with_sb3_and_reopened_directory(tmp_path, wandb):
    pytest.importorskip("stable_baselines3")
    code = """
        import wandb, safelog.adapters.sb3
        run = wandb.init(mode="offline", dir=".", sync_tensorboard=True)
        for step in range(2):
            logger = safelog.adapters.sb3.configure("runs", ["tensorboard"])
            logger.record("a", 1)
            logger.record("b", 2)
            logger.dump(step)
            logger.close()
        run.finish()
    """
    run_python(code, cwd=tmp_path)
    assert read_synced_points(tmp_path) == [
        ("a", 0, "1"),
        ("a", 1, "1"),
        ("b", 0, "2"),
        ("b", 1, "2"),
    ]


def read_synced_points(directory):
    """Return the history, without the names of media files, which are random."""
    return sorted(
        (key, row["global_step"], str(value))
        for row in read_wandb_rows(directory)
        for key, value in row.items()
        if not key.startswith(("_", "global_step")) and not key.endswith("filenames")
    )


@pytest.mark.parametrize("is_syncing", [False, True])
def test_points_are_kept_when_interleaved_with_wandb_log(tmp_path, wandb, is_syncing):
    code = """
        import random, sys, safelog, wandb
        run = wandb.init(mode="offline", dir=".", sync_tensorboard=sys.argv[1] == "True")
        rng = random.Random(0)
        with safelog.Logger(sinks=[safelog.sinks.WandbSink(run)]) as logger:
            logger.log({"a": -1}, 100)
            run.log({"own": -2})
            logger.log({"b": -3}, 100)
            for number in range(200):
                metrics = {rng.choice(["a", "b", "own"]): number}
                step = rng.randrange(95, 105)
                call_variant = rng.randrange(4)
                if call_variant == 0:
                    wandb.log(metrics, commit=rng.choice([None, False]))
                elif call_variant == 1:
                    wandb.log(metrics, step=step, commit=rng.choice([None, True]))
                else:
                    logger.log(metrics, step)
                print(number, step if call_variant else "any")
        run.finish()
    """
    stdout = run_python(code, is_syncing, cwd=tmp_path).stdout
    rows = read_wandb_rows(tmp_path)
    actual = sorted(
        (row[key], row.get("global_step")) for row in rows for key in row.keys() & {*"ab", "own"}
    )
    assert actual[:3] == [(-3, 100), (-2, 100), (-1, 100)]
    assert [number for number, _ in actual[3:]] == list(range(200))
    for (number, step), line in zip(actual[3:], stdout.splitlines()):
        assert line in (f"{number} {step}", f"{number} any")
