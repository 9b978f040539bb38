import os
import signal
import subprocess
import sys
import threading
import time

import pytest

import safelog
from safelog import results
from safelog.adapters.tensorboard import SummaryWriter
from safelog.cli import main
from safelog.cli.watch import make_table
from safelog.results.loading.watcher import Watcher
from safelog.system.locks import is_lock_held
from tests.support import run_python

STATE_BY_EXIT_STATEMENT = {
    "logger.close()": "finished",
    "": "finished",
    "1 / 0": "failed",
    "os._exit(0)": "dead",
}


@pytest.mark.parametrize("class_name", ["Logger", "SummaryWriter"])
def test_ls_and_watch_report_state_for_each_exit_type(tmp_path, class_name):
    for index, exit_statement in enumerate(STATE_BY_EXIT_STATEMENT):
        code = f"""
            import os, sys
            from safelog import Logger
            from safelog.adapters.tensorboard import SummaryWriter
            logger = {class_name}(sys.argv[1])
            {exit_statement}
        """
        run_python(code, tmp_path / str(index), check=False)
    with safelog.Logger(tmp_path / "9") as logger:
        logger.log({"a": 1}, 0, wall_time=time.time() - 500)
        listing = results.ls(tmp_path)
        progress = Watcher(tmp_path, None, None).refresh()
    expected = [*STATE_BY_EXIT_STATEMENT.values(), "running"]
    assert list(listing["state"]) == expected
    assert [run.state for run in progress] == expected
    assert 500 <= listing["age"].iloc[-1] < 560


def test_refresh_reads_only_appended_bytes_after_partial_line(tmp_path):
    logger = safelog.Logger(tmp_path / "a")
    writer = SummaryWriter(tmp_path / "b")
    watcher = Watcher(tmp_path, ["x"], None)
    start = time.time()
    for step in range(2000):
        logger.log({"x": step}, 10 * step, wall_time=start + step)
        writer.add_scalar("x", step, 10 * step, start + step)
    files = [tmp_path / "a" / "metrics.jsonl", next((tmp_path / "b").glob("*tfevents*"))]
    contents = [file.read_bytes() for file in files]
    for file, content in zip(files, contents):
        os.truncate(file, len(content) - 5)
    assert [(run.step, run.rate) for run in watcher.refresh()] == [(19_980, 10)] * 2
    for file, content in zip(files, contents):  # The zeroed range must not be reread.
        file.write_bytes(content[:200] + bytes(len(content) - 400) + content[-200:])
    for run in watcher.refresh():
        rows = run.series["x"]
        assert list(rows["value"][-100:]) == list(range(1900, 2000))
        assert rows["step"][0] == 0
        assert len(rows) < 400


def test_refresh_handles_restart_and_rewritten_files(tmp_path, make_run):
    watcher = Watcher(tmp_path, None, None)
    for steps, expected in [((0, 5, 9), [0, 5, 9]), ((6, 7), [0, 5, 6, 7])]:
        with safelog.Logger(tmp_path / "a") as logger:
            logger.log_series({"x": steps}, steps)
        assert list(watcher.refresh()[0].series["x"]["step"]) == expected
    (tmp_path / "a" / "metrics.jsonl").write_text('{"_step": 100, "x": 1}\n' * 50)
    make_run("b", {1: 1})
    assert set(watcher.refresh()[0].series["x"]["step"]) == {100}
    (tmp_path / "b" / "info.json").write_text('{"score": [1, 2], "score_T": [1, 2]}')
    assert list(watcher.refresh()[1].series["score"]["step"]) == [1, 2]


def test_long_names_are_shortened_to_distinct_parts(tmp_path, make_run):
    for name in ("mappo/lbforaging:Foraging-5x5-2p-v3/1", "qmix/lbforaging:Foraging-8x8-2p-v3/1"):
        make_run(f"sacred/{name}", {0: 1})
    lines = make_table(Watcher(tmp_path, None, None), 70, 20).splitlines()
    assert [line.split()[0] for line in lines[1:3]] == ["mappo/5x5", "qmix/8x8"]


def test_table_fits_terminal_and_escapes_control_characters(tmp_path, capsys):
    for index in range(6):
        with safelog.Logger(tmp_path / f"{'long' * 20}\x1b{index}") as logger:
            logger.log_series({"eval/return": range(8), "loss": range(8)}, range(8))
    with safelog.Logger(tmp_path / "zz"):
        lines = make_table(Watcher(tmp_path, None, None), 80, 8).splitlines()
    assert len(lines) == 7
    assert lines[1].split()[:2] == ["zz", "running"]
    assert max(map(len, lines)) <= 80
    assert lines[2].endswith("7 ▁▂▃▄▅▆▇█····")
    assert "6 finished, 1 running; 3 not shown" in lines[-1]
    capsys.readouterr()
    assert main(["watch", str(tmp_path), "-k", "los"]) == 0
    output = capsys.readouterr().out
    assert "did you mean 'loss'" in output
    assert "\x1b" not in output


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_watch_refreshes_on_terminal_until_interrupted(tmp_path):
    master_fd, slave_fd = os.openpty()
    command = [sys.executable, "-m", "safelog", "watch", tmp_path, "--every", "0.05"]
    with subprocess.Popen(command, stdout=slave_fd, env={**os.environ, "TERM": "xterm"}) as process:
        output = b""
        while b"Waiting" not in output:
            output += os.read(master_fd, 4096)
        with safelog.Logger(tmp_path / "run") as logger:
            logger.log({"return": 4321}, 7)
            while b"4321" not in output:
                output += os.read(master_fd, 4096)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130


def test_lock_polling_does_not_redirect_restart_to_job_directory(tmp_path):
    is_done = threading.Event()

    def poll_lock():
        while not is_done.is_set():
            is_lock_held(tmp_path)

    thread = threading.Thread(target=poll_lock)
    thread.start()
    try:
        for _ in range(60):
            (tmp_path / ".metrics.jsonl.lock").touch()  # A stale lock file, as after SIGKILL.
            time.sleep(0.001)
            safelog.sinks.JsonlSink(tmp_path / "metrics.jsonl").close()
    finally:
        is_done.set()
        thread.join()
    assert not (tmp_path / "job-2").exists()


@pytest.mark.parametrize("poll_interval", [1, 2, 100])
@pytest.mark.parametrize(
    ("resumed_steps", "expected_steps"),
    [
        ((0, 300, 400), [0, 100, 200, 300, 400]),
        ((300, 400), [0, 100, 200, 300, 400]),
        ((0, 150), [0, 100, 150]),
    ],
)
@pytest.mark.parametrize("sink_name", ["JsonlSink", "TensorBoardSink"])
def test_watch_matches_read_after_resume(
    tmp_path, poll_interval, resumed_steps, expected_steps, sink_name
):
    watcher = Watcher(tmp_path, None, None)
    for attempt, steps in enumerate([(0, 100, 200, 300), resumed_steps]):
        target = tmp_path / "metrics.jsonl" if sink_name == "JsonlSink" else tmp_path
        sinks = [getattr(safelog.sinks, sink_name)(target)]
        with safelog.Logger(tmp_path, sinks=sinks, resume=attempt > 0) as logger:
            for index, step in enumerate(steps, 1):
                if index % poll_interval == 0:
                    watcher.refresh()
                logger.log({"x": attempt}, step)
    expected = safelog.read(tmp_path).sort_values("step")
    assert list(expected["step"]) == expected_steps
    rows = watcher.refresh()[0].series["x"]
    assert list(rows["step"]) == list(expected["step"])
    assert list(rows["value"]) == list(expected["value"])
