"""Storage that can't append to a file: the segments, and a real rclone mount."""

import contextlib
import json
import random
import subprocess
import sys

import numpy as np
import pytest

import safelog
from safelog.system import segmented_file, segments
from safelog.system.segmented_file import SegmentedFile
from tests.interrupting import interrupt_at_each_point
from tests.support import read_jsonl_rows, read_mp4_frames, read_tb_scalars, run_python


@pytest.fixture
def write_once_directory(tmp_path, monkeypatch):
    monkeypatch.setitem(segmented_file._IS_WRITE_ONCE_BY_DEVICE, tmp_path.stat().st_dev, True)
    return tmp_path


def read_values(path, key="a"):
    pytest.importorskip("pandas")
    return list(safelog.read(path, key)["value"])


@pytest.mark.parametrize("seed", range(10))
def test_joined_segments_match_appends_and_truncations(tmp_path, seed):
    rng = random.Random(seed)
    path = tmp_path / "log"
    file = SegmentedFile(path)
    expected = b"start"
    file.append(expected)
    for _ in range(100):
        action = rng.choice(["append", "append", "sync", "restart", "close", "truncate"])
        if action == "append":
            chunk = bytes(rng.choices(range(256), k=rng.randint(1, 20)))
            file.append(chunk)
            expected += chunk
        elif action == "restart":
            del file
            file = SegmentedFile(path)
        elif action == "truncate":
            expected = expected[: max(1, len(expected) - rng.randint(0, 30))]
            file.truncate(len(expected))
        else:
            getattr(file, action)()
        if action != "append":  # An open segment can't be read.
            with segments.open_joined(path) as joined:
                assert joined.read() == expected
    file.close()
    assert [(entry.name, entry.read_bytes()) for entry in tmp_path.iterdir()] == [("log", expected)]


def test_interrupted_append_leaves_no_owner_file(tmp_path):
    path = tmp_path / "log"
    file = SegmentedFile(path)
    assert interrupt_at_each_point(lambda _: file.append(b"x"), prepare=file.sync) > 10
    file.append(b"end")
    file.sync()
    assert not list(tmp_path.glob(".*.owner"))
    with segments.open_joined(path) as joined:
        assert joined.read().endswith(b"xend")


def test_all_readers_join_segments(write_once_directory):
    run = write_once_directory / "run"
    logger = safelog.Logger(run)
    logger.add_sink(safelog.sinks.CsvSink(run / "progress.csv"))
    for step in range(5):
        logger.log({"a": step}, step)
        logger.flush()
    (event_file,) = (path for path in run.glob("*tfevents*") if ".part-" not in path.name)
    for path in (run / "metrics.jsonl", run / "progress.csv", event_file):
        assert len(segments.list_offsets(path)) >= 5
        assert read_values(path) == [0, 1, 2, 3, 4]
    assert read_values(run) == [0, 1, 2, 3, 4]
    assert read_tb_scalars(run) == {"a": [(step, step) for step in range(5)]}
    assert json.loads((run / "safelog.json").read_text())["format"] == 2
    logger.close()
    assert [row["a"] for row in read_jsonl_rows(run / "metrics.jsonl")] == [0, 1, 2, 3, 4]


def test_file_that_is_being_uploaded_is_not_opened(write_once_directory):
    pytest.importorskip("pandas")
    with safelog.Logger(write_once_directory) as logger:
        logger.log({"a": 1}, 0)
        with pytest.warns(safelog.SafelogWarning, match="still uploading"):
            assert safelog.read(write_once_directory).empty


def test_segment_is_closed_at_its_maximum_age(tmp_path, monkeypatch):
    monkeypatch.setattr(segmented_file, "MAX_UPLOAD_SECONDS", 0)
    with contextlib.closing(SegmentedFile(tmp_path / "log")) as file:
        file.append(b"abc")
        file.append(b"d")
        assert segments.list_offsets(file.path) == [0, 3]


def test_run_copied_to_a_local_disk_can_be_continued(tmp_path):
    (tmp_path / "metrics.jsonl").write_bytes(b'{"_step":0,"a":0}\n{"_st')
    segments.get_segment_path(tmp_path / "metrics.jsonl", 18).write_bytes(b'{"_step":1,"a":1}\n')
    with safelog.Logger(tmp_path) as logger:
        logger.log({"a": 2}, 2)
    assert [row["a"] for row in read_jsonl_rows(tmp_path / "metrics.jsonl")] == [0, 1, 2]


DATA_LOADER_JOB = """
    import os, signal, sys, numpy, torch, safelog
    directory = sys.argv[1]
    first_step = int(sys.argv[2])
    logger = safelog.Logger(directory, config={"lr": 1}, resume=first_step > 0)
    logger.add_sink(safelog.sinks.CsvSink(directory + "/progress.csv"))
    loader = torch.utils.data.DataLoader(range(100), num_workers=2, multiprocessing_context="fork")
    for start in range(first_step, first_step + 500, 100):
        for index in loader:
            logger.log({"a": start + index, f"key{start}": 1}, start + index)
    logger.log_video("eval", numpy.zeros((3, 16, 16, 3)), first_step)
    logger.log_config({"last_step": first_step + 499})
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
def test_killed_and_resumed_job_with_a_data_loader_loses_no_points(rclone_mount, torch):
    run = rclone_mount / "run"
    for first_step in (0, 500):
        result = run_python(DATA_LOADER_JOB, run, first_step, check=False)
        assert (result.returncode, result.stderr) == (-9, "")
    expected = list(range(1000))
    for path in (run, run / "metrics.jsonl", run / "progress.csv"):
        assert read_values(path) == expected
    assert read_values(rclone_mount.with_name("bucket")) == expected
    assert [value for _, value in read_tb_scalars(run)["a"]] == expected
    assert read_mp4_frames(run / "videos" / "eval-500.mp4").shape[0] == 3
    assert not list(run.glob("job-*"))


@pytest.mark.slow
def test_flush_uploads_the_points(rclone_mount):
    with safelog.Logger(rclone_mount / "run") as logger:
        logger.log({"a": 1}, 0)
        logger.log_image("image", np.zeros((8, 8, 3)), 0)
        assert logger.flush()
        assert read_values(rclone_mount / "run") == [1]
        logger.log({"a": 2}, 1)
        assert read_values(rclone_mount / "run") == [1]  # The open segment is skipped.
    rows = read_jsonl_rows(rclone_mount.with_name("bucket") / "run" / "metrics.jsonl")
    assert [row["a"] for row in rows] == [1, 2]


@pytest.mark.slow
def test_deleted_directory_is_reported_and_later_points_are_saved(rclone_mount):
    run = rclone_mount / "run"
    logger = safelog.Logger(run)
    logger.log({"a": 0}, 0)
    assert logger.flush()
    subprocess.run(
        [sys.executable, "-c", f"import shutil; shutil.rmtree({str(run)!r})"], check=True
    )
    with pytest.warns(safelog.SafelogWarning, match="lost points"):
        assert not logger.flush()
    logger.log({"a": 1}, 1)
    with pytest.raises(safelog.WriteError):
        logger.close()
    assert read_values(run) == [1]
