"""Files that are deleted, replaced or go stale while a logger has them open."""

import errno
import os
import shutil
import warnings
from unittest import mock

import numpy as np
import pytest

from safelog import Logger, SafelogWarning, WriteError
from safelog.adapters.tensorboard import SummaryWriter
from safelog.sinks import CsvSink, JsonlSink
from tests.support import parse_strict_json, read_jsonl_rows, read_tb_hparams, read_tb_scalars

pytest.importorskip("resource")  # Windows can't delete an open file.


def read_logged_values(directory):
    values = [row["a"] for row in read_jsonl_rows(directory / "metrics.jsonl")]
    assert [value for _, value in read_tb_scalars(directory)["a"]] == values
    return values


def delete_directory(directory):
    shutil.rmtree(directory)


def replace_with_copy(directory):
    shutil.copytree(directory.rename(directory.with_name("old")), directory)


def delete_files(directory):
    for file in directory.glob("[ems]*"):
        file.unlink()


@pytest.mark.parametrize("flush_or_close", [Logger.flush, Logger.close])
@pytest.mark.parametrize("inject_fault", [delete_directory, replace_with_copy, delete_files])
def test_flush_and_close_restore_every_point(tmp_path, inject_fault, flush_or_close):
    directory = tmp_path / "run"
    logger = Logger(directory, config={"lr": 1})
    logger.log({"a": 0}, 0)
    inject_fault(directory)
    with pytest.warns(SafelogWarning, match="put back"):
        logger.log({"a": 1}, 1)
        assert flush_or_close(logger) is not False
    assert read_logged_values(directory) == [0, 1]
    assert parse_strict_json((directory / "safelog.json").read_text())["config"] == {"lr": 1}
    logger.close()


def test_restored_files_are_restored_after_second_deletion(tmp_path):
    directory = tmp_path / "run"
    with Logger(directory) as logger:
        logger.log_config({"lr": 1})
        logger.log_config({"seed": 2})
        for step in range(3):
            logger.log({"a": step}, step)
            for _ in range(2):
                delete_directory(directory)
                with pytest.warns(SafelogWarning, match="put back"):
                    assert logger.flush()
    assert (read_logged_values(directory), read_tb_hparams(directory)) == (
        [0, 1, 2],
        {"lr": 1, "seed": 2},
    )


def test_file_of_replaced_summary_writer_is_restored(tmp_path):
    directory = tmp_path / "run"
    first = SummaryWriter(directory)
    first.add_scalar("a", 0, 0)
    with pytest.warns(SafelogWarning, match="put back"), SummaryWriter(directory) as second:
        second.add_scalar("a", 1, 1)
        delete_directory(directory)
    assert read_tb_scalars(directory) == {"a": [(0, 0), (1, 1)]}
    delete_directory(directory)
    SummaryWriter(directory).close()  # Files deleted after close() are not restored.
    assert read_tb_scalars(directory) == {}


def test_video_is_written_after_directory_deletion(tmp_path):
    with pytest.warns(SafelogWarning), Logger(tmp_path / "run") as logger:
        logger.log_video("v", np.zeros((2, 8, 8, 3)), 0)
        delete_directory(tmp_path / "run")
        logger.log_video("v", np.zeros((2, 8, 8, 3)), 1)
    assert (tmp_path / "run" / "videos" / "v-1.mp4").exists()


def test_recovery_does_not_modify_new_run_in_same_directory(tmp_path):
    directory = tmp_path / "run"
    first = Logger(directory)
    first.log({"a": 1}, 0)
    delete_directory(directory)
    with Logger(directory) as second:
        second.log({"a": 2}, 0)
        with pytest.warns(SafelogWarning, match="job-2"):
            first.close()
    assert (read_logged_values(directory), read_logged_values(directory / "job-2")) == ([2], [1])


@pytest.mark.parametrize("is_released", [False, True])
def test_all_files_move_to_job_directory_after_another_experiment_reuses_path(
    tmp_path, is_released
):
    directory = tmp_path / "run"
    first = Logger(directory, config={"lr": 1})
    if is_released:
        first.release()
    delete_directory(directory)
    with Logger(directory, config={"lr": 2}) as second:
        second.log({"a": 2}, 0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*put back")
        first.flush()
        first.log({"a": 1}, 0)
        first.log_video("v", np.zeros((2, 8, 8, 3)), 0)
        first.close()
    for run_directory, expected in ((directory, 2), (directory / "job-2", 1)):
        assert read_logged_values(run_directory) == [expected]
        assert parse_strict_json((run_directory / "safelog.json").read_text())["config"] == {
            "lr": expected
        }
    assert list(directory.rglob("*.mp4")) == [directory / "job-2" / "videos" / "v-0.mp4"]


def test_garbage_collection_does_not_restore_directory(tmp_path):
    directory = tmp_path / "run"
    logger = Logger(directory)
    logger.log({"a": 1}, 0)
    delete_directory(directory)
    del logger
    assert not directory.exists()


@pytest.mark.parametrize("sink_class", [JsonlSink, CsvSink])
def test_stale_descriptor_is_reopened(tmp_path, sink_class):
    sink = sink_class(tmp_path / "file")
    with Logger(sinks=[sink]) as logger:
        logger.log({"a": -10.5}, 0)
        (file,) = sink._output.files
        file._file = mock.Mock(wraps=file._file, closed=False)
        file._file.write.side_effect = OSError(errno.ESTALE, "Stale file handle")
        logger.log({"a": -20.5}, 1)
        assert logger.flush()
    assert [(tmp_path / "file").read_text().count(text) for text in ("-10.5", "-20.5")] == [1, 1]


def test_fsync_error_is_reported_as_data_loss(tmp_path):
    logger = Logger(tmp_path)
    logger.log({"a": 1}, 0)
    over_quota = mock.patch.object(os, "fsync", side_effect=OSError(errno.EDQUOT, "Over quota"))
    with pytest.warns(SafelogWarning, match="Over quota"), over_quota:
        assert logger.flush() is False
    assert logger.flush() is False  # The system reports such an error only once.
    with pytest.raises(WriteError, match="Over quota"):
        logger.close()


def test_subdirectory_creation_failure_affects_only_its_records(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.warns(SafelogWarning, match="taken"), SummaryWriter(tmp_path) as writer:
        writer.add_hparams({"lr": 1}, {"score": 2}, run_name="taken")
        for step in range(99):
            writer.add_scalar("a", step, step)
        assert read_tb_scalars(tmp_path) == {"a": [(step, step) for step in range(99)]}
