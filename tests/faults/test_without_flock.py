"""Two live writers never share a file, also where `flock` fails or is local to one machine."""

import io
import os
import socket
import subprocess
import sys
import textwrap

import pytest

import safelog
from safelog.system import owner_files
from tests.support import read_jsonl_rows

JOB = """
    import sys, safelog
    logger = safelog.Logger(sys.argv[1])
    logger.log({sys.argv[2]: 1}, 0)
    print("ready", file=sys.stderr, flush=True)
    sys.stdin.read()
"""
WORKERS = """
    import multiprocessing, sys, safelog
    context = multiprocessing.get_context("fork")
    logger = safelog.Logger(sys.argv[1])
    barrier = context.Barrier(3, timeout=30)

    def log_key(key):
        barrier.wait()
        logger.log({key: 1}, 0)
        barrier.wait()

    workers = [context.Process(target=log_key, args=[key]) for key in "abc"]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
"""


@pytest.fixture
def start_program(slow_environment, tmp_path):
    def start_process(code, *arguments):
        command = [sys.executable, "-c", textwrap.dedent(code), tmp_path / "slow" / "run"]
        environment = {**slow_environment, "SLOW_US": "0", "NO_FLOCK": "1"}
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*command, *arguments], env=environment, text=True, **pipes)

    return start_process


def read_keys_by_directory(root):
    return {
        file.parent.name: [key for row in read_jsonl_rows(file) for key in row if key[0] != "_"]
        for file in root.rglob("metrics.jsonl")
    }


def test_second_job_gets_its_own_directory_and_a_restart_does_not(tmp_path, start_program):
    with start_program(JOB, "a") as first:
        assert first.stderr.readline() == "ready\n"
        with start_program(JOB, "b") as second:
            assert second.stderr.readline() == "ready\n"
        first.kill()
    with start_program(JOB, "c") as restarted:
        assert restarted.stderr.readline() == "ready\n"
    assert read_keys_by_directory(tmp_path) == {"run": ["a", "c"], "job-2": ["b"]}


def test_simultaneous_workers_get_separate_directories(tmp_path, start_program):
    with start_program(WORKERS) as job:
        assert job.stderr.read() == ""
    assert sorted(read_keys_by_directory(tmp_path).values()) == [[], ["a"], ["b"], ["c"]]


def test_writer_on_another_machine_counts_as_live(tmp_path, monkeypatch):
    monkeypatch.setattr(owner_files, "has_local_locks", lambda directory: True)
    with safelog.Logger(tmp_path / "run") as first:
        monkeypatch.setattr(socket, "gethostname", lambda: "other-node")
        with safelog.Logger(tmp_path / "run") as second:
            first.log({"a": 1}, 0)
            second.log({"b": 1}, 0)
    assert read_keys_by_directory(tmp_path) == {"run": ["a"], "job-2": ["b"]}
    assert not list(tmp_path.rglob("*.owner"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize(
    ("mount", "expected"),
    [
        ("fuse.sshfs host:/data rw,user_id=0", True),
        ("nfs host:/data rw,vers=3,nolock,local_lock=all", True),
        ("lustre host:/data rw,localflock", True),
        ("nfs4 host:/data rw,vers=4.2,local_lock=none", False),
        ("lustre host:/data rw,flock", False),
        ("ext4 /dev/sda1 rw", False),
    ],
)
def test_mounts_with_local_locks_are_recognised(tmp_path, monkeypatch, mount, expected):
    device = tmp_path.stat().st_dev
    table = f"36 35 {os.major(device)}:{os.minor(device)} / /data rw shared:1 - {mount}\n"
    monkeypatch.setattr(owner_files, "open", lambda *_, **__: io.StringIO(table), raising=False)
    assert owner_files.has_local_locks(tmp_path) is expected
