"""Every sacred run has a local journal, whatever its observers."""

import json
import shutil
import socket
import subprocess

import pytest

pytest.importorskip("sacred")
import safelog
from safelog.adapters.sacred import attach
from tests.sacred_support import create_experiment, run_experiment
from tests.support import read_jsonl_rows, run_python

KILLED_RUN = """
    import logging, os, signal, sys
    import numpy as np
    from sacred.observers import FileStorageObserver, MongoObserver, RunObserver
    import safelog
    from safelog.adapters import pymarl
    from safelog.adapters.sacred import SafeObserver, attach
    from tests.sacred_support import create_experiment, run_experiment

    interface, observer = sys.argv[1], eval(sys.argv[2])

    def train(_run):
        log = _run.log_scalar
        if interface == "pymarl":
            logger = pymarl.Logger(logging.getLogger())
            logger.setup_sacred(_run)
            log = logger.log_stat
        elif interface == "sink":
            logger = safelog.Logger(sinks=[safelog.sinks.SacredSink(_run)])
            log = lambda key, value, step: logger.log({key: value}, step)
        for step in range(100):
            log("a", float(step), step)
        if interface != "sink":
            log("agent_return", np.array([1.0, 3.0]), 100)
        os.kill(os.getpid(), signal.SIGKILL)

    ex = create_experiment(train, observer)
    if interface == "attach":
        attach(ex)
    elif interface == "observer":
        ex.observers.append(SafeObserver())
    run_experiment(ex)
"""
INTERFACES = ["attach", "observer", "pymarl", "sink"]


@pytest.fixture(autouse=True)
def journal_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SAFELOG_JOURNAL_DIR", str(tmp_path / "journals"))
    return tmp_path / "journals"


@pytest.fixture
def mongodb_url(tmp_path):
    pytest.importorskip("pymongo")
    if not shutil.which("mongod"):
        pytest.skip("needs mongod")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    data = tmp_path / "database"
    data.mkdir()
    options = ["--bind_ip=127.0.0.1", f"--port={port}", f"--dbpath={data}", "--nounixsocket"]
    with subprocess.Popen(["mongod", *options], stdout=subprocess.DEVNULL) as server:
        yield f"mongodb://127.0.0.1:{port}"  # The client waits until the server is ready.
        server.kill()


def run_and_kill(interface, observer, root):
    """Check that the one journal under `root` has every point, and return it with stderr."""
    result = run_python(KILLED_RUN, interface, observer, check=False)
    assert result.returncode == -9, result.stderr
    (journal,) = root.rglob("metrics.jsonl")
    rows = read_jsonl_rows(journal)
    assert [row["a"] for row in rows[:100]] == list(range(100))
    if interface != "sink":
        assert (rows[100]["agent_return"], rows[100]["_vectors"]) == (2, {"agent_return": [1, 3]})
    return journal.parent, result.stderr


@pytest.mark.parametrize("interface", INTERFACES)
def test_run_without_file_observer_keeps_all_points_after_kill(interface, journal_directory):
    directory, stderr = run_and_kill(interface, "RunObserver()", journal_directory)
    assert str(directory) in stderr
    config = json.loads((directory / "safelog.json").read_text())["config"]
    assert (config["lr"], config["api_key"]) == (0.1, "***")


def test_vector_is_journaled_in_file_observer_directory(tmp_path):
    directory, _ = run_and_kill("attach", f"FileStorageObserver({str(tmp_path)!r})", tmp_path)
    assert directory == tmp_path / "1"
    points = safelog.read(directory)
    assert list(points[points["key"] != "a"]["value"]) == [2]


@pytest.mark.slow
@pytest.mark.parametrize("interface", INTERFACES)
def test_run_with_only_mongodb_keeps_all_points_after_kill(
    interface, mongodb_url, journal_directory
):
    from pymongo import MongoClient

    directory, stderr = run_and_kill(
        interface, f"MongoObserver({mongodb_url!r})", journal_directory
    )
    assert directory == journal_directory / "test" / "1"
    assert str(directory) in stderr
    with MongoClient(mongodb_url) as client:
        assert client.sacred.runs.find_one({"_id": 1})["status"] == "RUNNING"


def test_journal_records_end_state(journal_directory):
    finishing = create_experiment(lambda _run: _run.log_scalar("a", 1.0))
    failing = create_experiment(lambda _run: 1 / 0)
    attach(finishing)
    attach(failing)
    run_experiment(finishing)
    with pytest.raises(ZeroDivisionError):
        run_experiment(failing)
    assert list(safelog.results.ls(journal_directory)["state"]) == ["finished", "failed"]


def test_unobserved_run_has_no_journal(journal_directory):
    ex = create_experiment(lambda _run: _run.log_scalar("a", 1.0))
    attach(ex)
    run_experiment(ex, unobserved=True)
    assert not journal_directory.exists()


def test_unwritable_journal_directory_does_not_end_the_run(journal_directory):
    journal_directory.touch()
    ex = create_experiment(lambda _run: _run.log_scalar("a", 1.0))
    attach(ex)
    with pytest.warns(safelog.SafelogWarning, match="SAFELOG_JOURNAL_DIR"):
        assert run_experiment(ex).status == "COMPLETED"
