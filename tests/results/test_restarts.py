"""A run that was started several times, or that has several writers, is one curve."""

import json
import os
import pickle
import re

import numpy as np
import pytest

from safelog import Logger, SafelogWarning, read
from safelog.adapters.tensorboard import SummaryWriter
from safelog.results import curves, ls, report, scores


def read_curve(path, key="a"):
    frame = curves(path, key)
    assert set(frame["n"]) == {1}
    return dict(zip(frame["step"], frame["value"]))


def log_steps(logger, steps, value, key="a"):
    for step in steps:
        logger.log({key: value}, step)


@pytest.fixture(params=[False, True], ids=["current", "0.1.0"])
def downgrade_manifests(request, tmp_path):
    def rewrite_manifests():
        if not request.param:
            return
        for file in tmp_path.rglob("safelog.json"):
            file.write_text('{"format": 1, "config": {}}')

    return rewrite_manifests


@pytest.mark.parametrize("attempt_count", [2, 3])
def test_latest_attempt_supersedes_unclosed_loggers(tmp_path, downgrade_manifests, attempt_count):
    for index in range(attempt_count):
        logger = Logger(tmp_path)  # The previous logger is still open.
        log_steps(logger, range(1, 4 + index), index)
    logger.close()
    downgrade_manifests()
    with pytest.warns(SafelogWarning, match="the latest is used: .*job-2"):
        assert read_curve(tmp_path) == dict.fromkeys(range(1, 3 + attempt_count), attempt_count - 1)


def test_concurrent_jobs_are_separate_runs(tmp_path):
    with Logger(tmp_path) as first, Logger(tmp_path) as second:
        for step in range(3):
            first.log({"a": 1}, step)
            second.log({"a": 2}, step)
    assert list(scores(tmp_path, "a")["value"]) == [1, 2]


def test_unpickled_logger_continues_curve(tmp_path, downgrade_manifests):
    with Logger(tmp_path) as logger:
        log_steps(logger, [1, 2], 0)
        checkpoint = pickle.dumps(logger)
        log_steps(logger, [3], 0)
    with pickle.loads(checkpoint) as logger:
        log_steps(logger, [3, 4], 1)
    downgrade_manifests()
    assert read_curve(tmp_path) == {1: 0, 2: 0, 3: 1, 4: 1}


def test_dropped_worker_series_is_named_in_warning(tmp_path):
    with Logger(tmp_path) as logger, pickle.loads(pickle.dumps(logger)) as worker:
        for step in range(3):
            worker.log({"a": 5}, step)
            logger.log({"a": 1}, step)
    with pytest.warns(SafelogWarning, match="its 'a' is left out.*worker-1"):
        assert read_curve(tmp_path) == dict.fromkeys(range(3), 1)
    assert list(ls(tmp_path)["why"])[1] == f"a worker of {tmp_path.name}"


def test_resume_at_step_0_preserves_later_steps(tmp_path):
    with Logger(tmp_path) as logger:
        log_steps(logger, [0, 1000, 1020], 0)
    with Logger(tmp_path, resume=True) as logger:
        log_steps(logger, [0, 1010], 1)
    assert read_curve(tmp_path) == {0: 1, 1000: 0, 1010: 1}


@pytest.mark.parametrize(
    ("restart_steps", "expected"),
    [([0, 35], {0: 1, 11: 0, 21: 0, 31: 0, 35: 1}), ([0, 12], {0: 1, 12: 1})],
)
def test_restart_without_marker_is_resume_only_after_step_jump(tmp_path, restart_steps, expected):
    for value, steps in enumerate([[0, 11, 21, 31], restart_steps]):
        with Logger(tmp_path) as logger:
            log_steps(logger, steps, value)
    with pytest.warns(SafelogWarning, match="latest pass"):
        assert read_curve(tmp_path) == expected


def test_resume_supersedes_earlier_worker_points(tmp_path, downgrade_manifests):
    for value, steps in enumerate([[1, 2, 3], [2, 3, 4]]):
        with Logger(tmp_path, resume=bool(value)) as logger:
            logger.log({"own": 0}, steps[0])
            with pickle.loads(pickle.dumps(logger)) as worker:
                log_steps(worker, steps, value)
            logger.log({"own": 0}, steps[-1])
    downgrade_manifests()
    assert read_curve(tmp_path) == {1: 0, 2: 1, 3: 1, 4: 1}


def test_rerun_supersedes_single_final_evaluation(tmp_path, downgrade_manifests):
    for value in (0, 1):
        with Logger(tmp_path) as logger:
            log_steps(logger, range(3), 0, "loss")
            log_steps(logger, [2], value)
            log_steps(logger, [2], 3 * value)
    downgrade_manifests()
    with pytest.warns(SafelogWarning, match="latest pass"):
        assert read_curve(tmp_path) == {2: 2}


def test_points_without_step_use_logged_order(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for index in range(100):
            writer.add_scalar("reward", index)
    with pytest.warns(SafelogWarning, match="logged order"):
        assert list(scores(tmp_path, "reward")["value"]) == [97]


@pytest.mark.parametrize("output_format", ["csv", "json", "tensorboard"])
def test_sb3_resume_supersedes_overlapping_steps(tmp_path, output_format):
    configure = pytest.importorskip("safelog.adapters.sb3").configure
    for value, steps in enumerate([[1, 2, 3], [3, 4]]):
        logger = configure(tmp_path, [output_format], resume=bool(value))
        for step in steps:
            logger.record("time/total_timesteps", step)
            logger.record("a", value)
            logger.dump(step)
        logger.close()
    assert list(read(tmp_path, "a")["value"]) == [0, 0, 1, 1]
    assert read_curve(tmp_path) == {1: 0, 2: 0, 3: 1, 4: 1}


def write_sacred_run(make_run, index, seed, points, checkpoint="", status="RUNNING"):
    settings = {"name": "vdn", "env": "lbf", "checkpoint_path": checkpoint, "load_step": 0}
    make_run(f"sacred/{index}", points, status, seed=seed, env_args={"seed": seed}, **settings)


def test_sacred_runs_that_continue_by_checkpoint_path_are_joined(tmp_path, make_run):
    for seed in (1, 2):
        write_sacred_run(make_run, seed, seed, {10: seed, 20: 0}, status="FAILED")
    # epymarl's checkpoint path contains the seed. pymarl's is matched through cout.txt.
    write_sacred_run(
        make_run, 3, 99, {20: 1, 30: 0}, "results/models/vdn_seed1_lbf_2027-01-02 10:00:00.5"
    )
    (tmp_path / "sacred/2/cout.txt").write_text("Saving models to results/models/vdn__2027/10\n")
    write_sacred_run(make_run, 4, 98, {20: 2, 30: 2}, "results/models/vdn__2027/")
    write_sacred_run(
        make_run, 5, 99, {30: 1}, "results/models/vdn_seed99_lbf_2027-01-02 11:00:00.5"
    )
    frame = curves(tmp_path, "score")
    assert frame[["group", "step", "value", "n"]].values.tolist() == [
        ["vdn", step, 1.5, 2] for step in (10, 20, 30)
    ]


def test_several_seeds_from_one_checkpoint_are_separate_runs(tmp_path, make_run):
    write_sacred_run(make_run, 1, 1, {10: 0})
    for seed in (2, 3):
        write_sacred_run(make_run, seed, seed, {10: 1}, "models/vdn_seed1_lbf_2027")
    assert list(scores(tmp_path, "score")["n"]) == [1, 2]


def log_videos(directory, steps, resume=False):
    with Logger(directory, resume=resume) as logger:
        for step in steps:
            logger.log({"a": 1}, step)
            logger.log_video("v", np.zeros((2, 16, 16, 3)), step)


def read_report_video_steps(directory):
    file = directory.parent / "report.html"
    report(directory, file)
    data = json.loads(re.search(rb'id="data".*?>(.*?)</script>', file.read_bytes())[1])
    return [step for step, _ in data["videos"][0]["clips"]]


@pytest.mark.parametrize("resumed_steps", [[4000, 5000], [0, 3500]])
def test_report_omits_videos_superseded_by_resume(tmp_path, resumed_steps):
    log_videos(tmp_path / "run", range(1000, 10_000, 1000))
    log_videos(tmp_path / "run", resumed_steps, resume=True)
    expected = sorted([1000, 2000, 3000, *resumed_steps])
    assert (
        read_report_video_steps(tmp_path / "run") == list(read_curve(tmp_path / "run")) == expected
    )


def test_report_keeps_videos_when_copy_reorders_modification_times(tmp_path):
    log_videos(tmp_path / "run", [1, 2, 3])
    for index, file in enumerate(sorted(tmp_path.rglob("*.mp4"))):
        os.utime(file, (1000 - index, 1000 - index))
    assert read_report_video_steps(tmp_path / "run") == [1, 2, 3]
