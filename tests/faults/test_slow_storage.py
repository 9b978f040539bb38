"""Behaviour specific to slow storage. test_every_writer.py also runs on slow storage."""

import contextlib
import itertools
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import pytest

from safelog import results
from safelog.system import append_file
from safelog.system.process import WeakRegistry
from tests.support import ROOT, read_jsonl_rows, read_tb_scalars, run_python, wait_until

PRELUDE = """
import os, signal, sys, threading, time, warnings
from pathlib import Path
import safelog
from safelog.system import writer_client
from tests.faults.scenarios import list_daemons
directory = Path(sys.argv[1])
flag = Path(os.environ["FAULT_FLAG"])
logger = safelog.Logger(directory)
logger.remove_sink(logger.sinks[-1])
def log_steps(*steps):
    for step in range(*steps):
        logger.log({"a": step}, step)
def count_lines():
    return len((directory / "metrics.jsonl").read_bytes().splitlines())
log_steps(20)
(daemon_pid,) = list_daemons()
print(daemon_pid, flush=True)
"""
EXIT_DURING_STALL = """
writer_client.wait_for_daemon()
flag.touch()
log_steps(20, 50)
os._exit(0)
"""


@pytest.fixture
def run_job(tmp_path, slow_environment):
    """A function that runs code after PRELUDE, and returns the writer daemon's pid."""

    def run_code(code, fault="stall", prelude=PRELUDE):
        environment = {**slow_environment, "FAULT": fault, "FAULT_FLAG": str(run_code.flag)}
        command = [sys.executable, "-c", prelude + textwrap.dedent(code), run_code.directory]
        # This waits for every process that holds the job's output open.
        result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, timeout=60)
        assert not result.stderr, result.stderr.decode()
        return int(result.stdout or 0)

    run_code.directory = tmp_path / "slow" / "run"
    run_code.flag = tmp_path / "flag"
    yield run_code
    run_code.flag.unlink(missing_ok=True)


def is_running(pid):
    try:
        return b"writer_daemon" in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False


def assert_all_points_written(directory, count):
    assert [row["a"] for row in read_jsonl_rows(directory / "metrics.jsonl")] == list(range(count))
    assert read_tb_scalars(directory)["a"] == [(step, step) for step in range(count)]


def test_log_does_not_block_during_stall_and_sigkill_loses_no_points(run_job):
    daemon_pid = run_job("""
        flag.touch()
        log_steps(20, 20_000)
        if not os.fork():  # A worker that outlives its parent doesn't keep the daemon alive.
            os.close(1)
            os.close(2)
            time.sleep(20)
            os._exit(0)
        os.kill(daemon_pid, signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGKILL)
    """)
    assert is_running(daemon_pid)
    assert len(read_jsonl_rows(run_job.directory / "metrics.jsonl")) < 100
    run_job.flag.unlink()
    wait_until(lambda: is_running(daemon_pid), False, timeout=15)
    assert_all_points_written(run_job.directory, 20_000)


def test_restart_waits_for_daemon_of_killed_job(run_job):
    run_job(EXIT_DURING_STALL)
    restart = """
        import os, sys, threading, safelog
        threading.Timer(0.5, os.unlink, [os.environ["FAULT_FLAG"]]).start()
        sink = safelog.sinks.JsonlSink(sys.argv[1] + "/metrics.jsonl")
        assert len(open(sys.argv[1] + "/metrics.jsonl").readlines()) == 50
    """
    run_job(restart, fault="none", prelude="")


def test_restart_after_daemon_timeout_writes_separate_readable_files(run_job):
    pytest.importorskip("pandas")
    daemon_pid = run_job(EXIT_DURING_STALL)
    restart = """
        import sys, pytest, safelog
        safelog.system.directory_lock.DAEMON_TIMEOUT_SECONDS = 0.1
        with pytest.warns(safelog.SafelogWarning, match="still writing"):
            logger = safelog.Logger(sys.argv[1], resume=True)
        logger.remove_sink(logger.sinks[-1])
        logger.log_series({"a": [-1] * 5}, range(40, 45))
    """
    run_job(restart, fault="none", prelude="")
    run_job.flag.unlink()
    wait_until(lambda: is_running(daemon_pid), False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert list(results.curves(run_job.directory, "a")["value"]) == [*range(40), *[-1] * 5]


def test_daemon_is_not_child_process_of_job(run_job):
    run_job("""
        import pytest
        with pytest.raises(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)
    """)


def test_flush_read_and_close_wait_for_daemon_which_then_exits(run_job):
    pytest.importorskip("pandas")
    run_job("""
        waits = logger.flush, lambda: safelog.read(directory), logger.close
        for number, wait in enumerate(waits, 1):
            flag.touch()
            log_steps(20 * number, 20 * number + 20)
            threading.Timer(0.3, flag.unlink).start()
            wait()
            assert count_lines() == 20 * number + 20
        while Path(f"/proc/{daemon_pid}/fd/0").exists():
            time.sleep(0.01)
    """)
    assert_all_points_written(run_job.directory, 80)


def test_log_blocks_when_buffer_limit_is_reached(run_job):
    run_job("""
        writer_client.MAX_UNWRITTEN_BYTES = 100_000
        flag.touch()
        threading.Timer(2, flag.unlink).start()
        log_steps(20, 20_000)
        assert not flag.exists()
        logger.close()
    """)
    assert_all_points_written(run_job.directory, 20_000)


def test_killed_daemon_loses_no_points(run_job):
    run_job("""
        flag.touch()
        log_steps(20, 500)
        os.kill(daemon_pid, signal.SIGKILL)
        flag.unlink()
        log_steps(500, 600)
        assert logger.flush()
    """)
    assert_all_points_written(run_job.directory, 600)


def test_stale_files_are_reported_and_reopened(run_job):
    code = """
        with warnings.catch_warnings(record=True) as caught:
            flag.touch()
            log_steps(20, 40)
            time.sleep(0.3)
            log_steps(40, 60)
            assert not logger.flush()
            flag.unlink()
            log_steps(60, 80)
            logger.close()
        assert any("Stale" in str(warning.message) for warning in caught)
    """
    run_job(code, fault="estale")
    assert_all_points_written(run_job.directory, 80)


def test_writes_dropped_by_quota_are_reported(run_job):
    code = """
        warnings.simplefilter("ignore")
        flag.touch()
        log_steps(20, 40)
        assert not logger.flush()
    """
    run_job(code, fault="quota")


def test_summary_writer_flush_waits_without_fsync(run_job):
    run_job("""
        from safelog.adapters.tensorboard import SummaryWriter
        from tests.support import read_tb_scalars
        writer = SummaryWriter(directory / "b")
        os.fsync = None
        for step in range(50):
            writer.add_scalar("b", step, step)
        flag.touch()
        writer.add_scalar("b", 50, 50)
        threading.Timer(0.3, flag.unlink).start()
        writer.flush()
        assert not flag.exists() and len(read_tb_scalars(directory / "b")["b"]) == 51
        os._exit(0)
    """)


def test_fast_disk_starts_no_daemon_despite_busy_thread(tmp_path):
    code = """
        import sys, threading, safelog
        from safelog.system import writer_client
        def busy_loop():
            while True:
                pass
        threading.Thread(target=busy_loop, daemon=True).start()
        with safelog.Logger(sys.argv[1]) as logger:
            for step in range(300):
                logger.log({"a": step}, step)
            assert not writer_client.is_in_use()
    """
    run_python(code, tmp_path)


@pytest.mark.parametrize(
    ("write_durations_ms", "gil_waits_ms", "is_slow"),
    [
        ([5] * 7 + [10], [5], False),  # The busy thread got the GIL twice during one write.
        ([5] * 8, [0, 0, 5], False),  # It did not get the GIL during the measurement.
        ([20] * 8, [5], True),
        ([1] * 8, [0], True),
    ],
)
def test_slow_writes_are_distinguished_from_gil_waits(
    tmp_path, monkeypatch, write_durations_ms, gil_waits_ms, is_slow
):
    clock = itertools.accumulate(
        step for ms in itertools.cycle(gil_waits_ms) for step in (0, ms / 1e3)
    )
    monkeypatch.setattr(append_file, "perf_counter", lambda: next(clock))
    monkeypatch.setattr(append_file, "_OPEN_FILES", WeakRegistry())
    with contextlib.closing(append_file.AppendFile(tmp_path / "log")) as file:
        for milliseconds in write_durations_ms:
            file._record_slow_write(milliseconds / 1e3)
        assert file.is_slow == is_slow


def test_call_after_a_gap_waits_for_its_write(run_job):
    code = """
        time.sleep(3)
        log_steps(20, 21)
        os.kill(daemon_pid, signal.SIGKILL)  # As the exit of a container does.
        os._exit(0)
    """
    run_job(code)
    assert len(read_jsonl_rows(run_job.directory / "metrics.jsonl")) == 21


def test_call_after_a_gap_does_not_wait_for_stalled_storage(run_job):
    code = """
        flag.touch()
        time.sleep(1.1)
        log_steps(20, 22)
        assert count_lines() <= 20
        flag.unlink()
        logger.close()
    """
    run_job(code)
    assert len(read_jsonl_rows(run_job.directory / "metrics.jsonl")) == 22
