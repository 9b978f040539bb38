import logging
import multiprocessing
import shutil
import subprocess
import sys

import pytest

from safelog import Logger
from safelog.sinks import run_record
from tests.faults import writers
from tests.support import parse_strict_json, read_jsonl_rows, read_tb_scalars, run_python


def read_manifest(directory):
    return parse_strict_json((directory / "safelog.json").read_text())


def test_starts_and_clean_ends_are_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--api-key", "X", "db.password=X", "--lr=1"])
    Logger(tmp_path).close()
    first = read_manifest(tmp_path)
    with pytest.raises(KeyError), Logger(tmp_path, resume=True):
        raise KeyError
    second = read_manifest(tmp_path)
    assert (second["id"], second["role"]) == (first["id"], "main")
    assert [("end" in s, s["resume"]) for s in second["starts"]] == [(True, False), (False, True)]
    (start,) = first["starts"]
    assert start["command"] == ["train.py", "--api-key", "***", "db.password=***", "--lr=1"]
    assert {"python", "safelog", "numpy"} <= start["versions"].keys()


def test_first_and_latest_starts_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(run_record, "MAX_STARTS", 3)
    for number in range(6):
        monkeypatch.setattr(sys, "argv", [str(number)])
        Logger(tmp_path, sinks=[]).close()
    assert [start["command"] for start in read_manifest(tmp_path)["starts"]] == [
        ["0"],
        ["4"],
        ["5"],
    ]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_commit_and_dirty_state_are_recorded(tmp_path):
    def run_git(*arguments):
        command = ["git", "-c", "user.name=x", "-c", "user.email=x@example.org", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    code = """
        import os, sys, safelog
        safelog.system.provenance._GIT_TIMEOUT_SECONDS = 60
        os.environ["PATH"] = os.environ["PATH"] if sys.argv[1] != "no git" else ""
        safelog.Logger("run").close()
    """
    run_python(code, "no repository", cwd=tmp_path)
    (tmp_path / "model.py").write_text("1")
    run_git("init", "-q")
    run_git("add", "model.py")
    run_git("commit", "-qm", "first")
    run_python(code, "clean", cwd=tmp_path)
    (tmp_path / "model.py").write_text("22")
    run_python(code, "dirty", cwd=tmp_path)
    run_python(code, "no git", cwd=tmp_path)
    states = [{"commit": run_git("rev-parse", "HEAD"), "dirty": dirty} for dirty in (False, True)]
    assert [start.get("git") for start in read_manifest(tmp_path / "run")["starts"]] == [
        None,
        *states,
        None,
    ]


def test_subdirectory_manifest_records_role_and_parent_run(tmp_path, monkeypatch):
    with Logger(tmp_path) as logger, Logger(tmp_path):
        worker = multiprocessing.get_context("spawn").Process(target=logger.log, args=({"a": 1}, 0))
        worker.start()
        worker.join()
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("RANK", "1")
        Logger(tmp_path).close()
    for name in ("job-2", "worker-1", "rank-1"):
        stored = read_manifest(tmp_path / name)
        assert (stored["role"], stored["part_of"]) == (name[:-2], read_manifest(tmp_path)["id"])


@pytest.mark.parametrize(
    "writer_class",
    [writers.SummaryWriter, writers.StableBaselines, writers.Rlkit, writers.Baselines],
)
def test_adapter_records_one_start_and_its_end(tmp_path, writer_class):
    if writer_class is writers.StableBaselines:
        pytest.importorskip("stable_baselines3")
    writer = writer_class(tmp_path)
    assert ["end" in start for start in read_manifest(tmp_path)["starts"]] == [False]
    writer.close()
    assert ["end" in start for start in read_manifest(tmp_path)["starts"]] == [True]
    assert len(list(tmp_path.rglob("safelog.json"))) == 1


def test_adapter_and_logger_share_directory(tmp_path):
    from safelog.adapters.pymarl import Logger as PymarlLogger

    host = PymarlLogger(logging.getLogger())
    host.setup_tb(tmp_path)
    with Logger(tmp_path, sinks=[], config={"lr": 1}):
        host.finish()
    assert (read_manifest(tmp_path)["config"], list(tmp_path.glob("job-*"))) == ({"lr": 1}, [])


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_successive_workers_reuse_files(tmp_path):
    code = """
        import multiprocessing, sys, safelog
        logger = safelog.Logger(sys.argv[1])
        context = multiprocessing.get_context("fork")
        for epoch in range(20):
            workers = [context.Process(target=logger.log, args=({"a": n}, epoch)) for n in (1, 2)]
            for worker in workers:
                worker.start()
            for worker in workers:
                worker.join()
    """
    run_python(code, tmp_path)
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) <= 20
    directories = list(tmp_path.glob("worker-*"))
    rows = [(r["_step"], r["a"]) for f in directories for r in read_jsonl_rows(f / "metrics.jsonl")]
    assert rows == [point for directory in directories for point in read_tb_scalars(directory)["a"]]
    assert sorted(rows) == [(epoch, n) for epoch in range(20) for n in (1, 2)]
