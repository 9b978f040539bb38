"""sacred on current Python: the start-up import hook, and Ctrl-C."""

import importlib.metadata
import importlib.util
import json
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support import read_jsonl_rows, run_python

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("sacred"), reason="needs sacred")


def test_sacred_imports_without_safelog_and_records_dependencies(tmp_path):
    (tmp_path / "main.py").write_text(
        "import json, sys, sacred, numpy, PIL\n"
        "experiment = sacred.Experiment('test', save_git_info=False)\n"
        "experiment.main(lambda: 1)\n"
        "print(json.dumps([experiment.run().experiment_info['dependencies'], list(sys.modules)]))\n"
    )
    output = subprocess.check_output([sys.executable, "main.py"], cwd=tmp_path)
    dependencies, modules = json.loads(output)
    expected = [f"{name}=={importlib.metadata.version(name)}" for name in ("numpy", "pillow")]
    assert set(expected) <= set(map(str.lower, dependencies))
    assert "safelog" not in modules


def test_pkg_resources_shim_is_not_importable_by_other_libraries():
    code = """
        import importlib.util
        was_available = importlib.util.find_spec("pkg_resources") is not None
        import sacred
        try:
            import pkg_resources
        except ImportError:
            assert not was_available
        else:
            assert was_available
    """
    run_python(code)


def test_hook_changes_nothing_in_a_program_without_sacred(tmp_path):
    code = "import sys, pkgutil; print(sorted(vars(pkgutil)), 'safelog' in sys.modules)"
    with_hook = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    without_site = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=tmp_path)
    assert with_hook == without_site


LOGGING_LOOP = """
import itertools, os, signal, sys
from sacred import Experiment
from sacred.observers import FileStorageObserver
from safelog.adapters.sacred import attach

signal.signal(signal.SIGINT, signal.default_int_handler)
experiment = Experiment("test", save_git_info=False, interactive=True)
experiment.observers.append(FileStorageObserver(sys.argv[1]))
attach(experiment)

@experiment.main
def train(_run):
    step = -1
    try:
        print("started", flush=True)
        for step in itertools.count():
            _run.log_scalar("a", 1.0, step)
    finally:
        print(step, flush=True)

for _ in range(int(sys.argv[2])):
    try:
        experiment.run(options={"--capture": "no", "--loglevel": "ERROR"})
    except KeyboardInterrupt:
        pass
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGINT")
def test_ctrl_c_in_a_logging_loop_ends_the_run_with_every_point_saved(tmp_path):
    run_count = 25
    command = [sys.executable, "-c", LOGGING_LOOP, tmp_path, str(run_count)]
    last_steps = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            for _ in range(run_count):
                assert process.stdout.readline() == "started\n"
                time.sleep(0.01)
                process.send_signal(signal.SIGINT)
                last_steps.append(int(process.stdout.readline()))
            assert process.wait(30) == 0
        finally:
            process.kill()
    for run_id, last_step in enumerate(last_steps, 1):
        directory = tmp_path / str(run_id)
        assert json.loads((directory / "run.json").read_text())["status"] == "INTERRUPTED"
        journal_steps = [row["_step"] for row in read_jsonl_rows(directory / "metrics.jsonl")]
        metrics = json.loads((directory / "metrics.json").read_text())
        for steps in (journal_steps, metrics.get("a", {"steps": []})["steps"]):
            # The call that the signal interrupted may be missing.
            assert steps in (list(range(last_step)), list(range(last_step + 1)))
