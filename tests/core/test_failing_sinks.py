import errno
import gc
import os
import random
import sys
import time
import types
import warnings
from unittest import mock

import numpy as np
import pytest

from safelog import InputError, Logger, SafelogWarning, WriteError
from safelog.logger import retry_queue
from safelog.sinks import JsonlSink
from safelog.system.append_file import AppendFile
from safelog.system.files import to_safe_name, write_atomically
from tests.support import MemorySink, read_jsonl_rows

DISK_FULL_ERROR = OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("seed", range(5))
def test_points_are_written_once_in_order_after_random_outages(seed):
    rng = random.Random(seed)
    flaky = MemorySink()
    reliable = MemorySink()
    with pytest.warns(SafelogWarning), Logger(sinks=[flaky, reliable]) as logger:
        for step in range(200):
            if rng.random() < 0.2:
                flaky.error = None if flaky.error else RuntimeError("down")
            logger.log({"a": step}, step)
            assert flaky.error or len(flaky.points) == step + 1
        flaky.error = None
    assert flaky.points == reliable.points == [("a", step, step) for step in range(200)]


def test_full_disk_warns_once_and_close_raises():
    sinks = [MemorySink(), MemorySink()]
    logger = Logger(sinks=sinks)
    for sink in sinks:
        sink.error = DISK_FULL_ERROR
    with pytest.warns(SafelogWarning, match="No space left") as caught:
        for step in range(5):
            logger.log({"a": 1, "b": 2}, step)
    assert len(caught) == 1
    assert logger.flush() is False
    with pytest.raises(WriteError, match="never wrote 10 scalars"):
        logger.close()
    assert [sink.close_count for sink in sinks] == [1, 1]


def test_retry_buffer_is_bounded(monkeypatch):
    monkeypatch.setattr(retry_queue, "MAX_BUFFERED_POINTS", 3)
    sink = MemorySink()
    logger = Logger(sinks=[sink])
    sink.error = DISK_FULL_ERROR
    with pytest.warns(SafelogWarning) as caught:
        for step in range(5):
            logger.log({"a": 1}, step)
    assert "retry buffer is full (3 points)" in str(caught[1].message)
    sink.error = None
    with pytest.raises(WriteError, match="2 scalars"):
        logger.close()
    assert [step for _, step, _ in sink.points] == [0, 1, 2]


def test_permanently_rejected_record_does_not_block_later_records():
    class RejectingSink(MemorySink):
        def write(self, record):
            if record.step == 1:
                raise ZeroDivisionError
            super().write(record)

    sink = RejectingSink()
    logger = Logger(sinks=[sink])
    with pytest.warns(SafelogWarning):
        for step in range(4):
            logger.log({"a": 1}, step)
    with pytest.raises(WriteError, match="1 scalars"), pytest.warns(match="dropping records"):
        logger.close()
    assert [step for _, step, _ in sink.points] == [0, 2, 3]


@pytest.mark.parametrize("error_class", [PermissionError, OSError, ValueError, RuntimeError])
@pytest.mark.parametrize("failure_count", range(1, 9))
def test_records_stay_in_order_through_a_short_outage(error_class, failure_count):
    class FailingSink(MemorySink):
        attempt_count = 0

        def write(self, record):
            self.attempt_count += 1
            if 1 < self.attempt_count <= 1 + failure_count:
                raise error_class("outage")
            super().write(record)

    sink = FailingSink()
    with pytest.warns(SafelogWarning), Logger(sinks=[sink]) as logger:
        for step in range(12):
            logger.log({"a": 1}, step)
    assert [step for _, step, _ in sink.points] == list(range(12))


def test_unwritable_records_are_dropped_before_close(monkeypatch):
    class RejectingSink(MemorySink):
        def write(self, record):
            if record.step in (1, 2):
                raise RuntimeError("unsupported value")
            super().write(record)

    monkeypatch.setattr(retry_queue, "_PROBE_DELAY_SECONDS", 0.05)
    monkeypatch.setattr(retry_queue, "_PROBE_SECONDS", 10)
    sink = RejectingSink()
    logger = Logger(sinks=[sink])
    with pytest.warns(SafelogWarning) as caught:
        for step in range(4):
            logger.log({"a": 1}, step)
        time.sleep(0.06)
        logger.log({"a": 1}, 4)
    assert "dropping records" in str(caught[-1].message)
    assert [step for _, step, _ in sink.points] == [0, 3, 4]
    with pytest.raises(WriteError, match="never wrote 2 scalars"):
        logger.close()


def test_sink_error_from_function_with_frame_parameter_only_warns():
    def report_caller(frame):
        raise RuntimeError("down")

    class InspectingSink(MemorySink):
        def write(self, record):
            report_caller(sys._getframe())

    logger = Logger(sinks=[InspectingSink()])
    with pytest.warns(SafelogWarning, match="down"):
        logger.log({"a": 1}, 0)
    with pytest.raises(WriteError):
        logger.close()


@pytest.mark.parametrize("create_sink", [Logger, JsonlSink])
def test_url_raises(create_sink, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="expected a local path"):
        create_sink("memory://bucket/run")
    assert list(tmp_path.iterdir()) == []


def test_failed_video_is_reported_and_not_buffered():
    sink = MemorySink()
    with Logger(sinks=[sink]) as logger:
        sink.error = DISK_FULL_ERROR
        with pytest.warns(SafelogWarning, match="video 'eval' at step 3"):
            logger.log_video("eval", np.zeros((2, 8, 8, 3)), 3)
        sink.error = None
    assert sink.records == []


def test_write_error_does_not_mask_active_exception():
    sink = MemorySink()
    sink.error = DISK_FULL_ERROR
    with pytest.warns(SafelogWarning) as caught, pytest.raises(KeyError):  # noqa: PT012, SIM117
        with Logger(sinks=[sink]) as logger:
            logger.log({"a": 1}, 0)
            raise KeyError
    assert "never wrote" in str(caught[-1].message)


def test_all_sinks_receive_record_when_warning_raises():
    failing_sink = MemorySink()
    working_sink = MemorySink()
    failing_sink.error = DISK_FULL_ERROR
    logger = Logger(sinks=[failing_sink, working_sink])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(SafelogWarning):
            logger.log({"a": 1}, 0)
    failing_sink.error = None
    del logger  # The finalizer writes the buffered records.
    assert working_sink.points == [("a", 0, 1)]


def test_logger_collected_in_reference_cycle_writes_buffered_records(tmp_path):
    sink = JsonlSink(tmp_path / "m.jsonl")
    cycle = [Logger(sinks=[sink])]
    cycle.append(cycle)
    with mock.patch.object(AppendFile, "append", side_effect=DISK_FULL_ERROR), pytest.warns(
        SafelogWarning
    ):
        cycle[0].log({"a": 1}, 0)
    del cycle, sink
    gc.collect()
    assert [row["a"] for row in read_jsonl_rows(tmp_path / "m.jsonl")] == [1]


def test_short_writes_are_completed(tmp_path):
    file = AppendFile(tmp_path / "f")
    stream = file._file
    file._file = types.SimpleNamespace(
        write=lambda data: stream.write(data[:3]), close=stream.close
    )
    file.append(b"0123456789")
    assert (tmp_path / "f").read_bytes() == b"0123456789"


def test_failed_atomic_write_keeps_old_file(tmp_path):
    (tmp_path / "f").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(tmp_path / "f") as temporary_path:  # noqa: PT012
        temporary_path.write_text("new")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("f", "old")]


def test_safe_names_are_unique_and_portable():
    rng = random.Random(0)
    texts = {"", "..", "CON", "nul.txt", "a/b", "a+b", "a_b", "é" * 300, "é" * 301, "x\n", "-rf"}
    texts |= {"".join(rng.choices('a./\\:*?"<>|% \0+', k=rng.randint(1, 6))) for _ in range(2000)}
    names = {to_safe_name(text) for text in texts}
    assert len(names) == len(texts)
    for name in names:
        assert not set(name) & set('/\\:*?"<>|\0\n')
        assert name == name.strip(". ")
        assert len(os.fsencode(name)) <= 150
        assert name.split(".")[0].upper() not in ("CON", "NUL")
