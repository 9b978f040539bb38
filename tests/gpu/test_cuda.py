"""Runs the cases in cases.py, on a GPU if there is one and otherwise on the simulator."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
from tests.gpu import cases

pytestmark = pytest.mark.xdist_group("cuda")
HOSTS = {
    "check_lightning_logger_does_not_wait": "lightning",
    "check_torchrl_logger_does_not_wait": "torchrl",
}
CASES = [name for name in vars(cases) if name.startswith("check_")]


def run_cases(directory, *names):
    command = [sys.executable, "-m", "tests.gpu.cases", directory, *names]
    root = Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=110)


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cuda")
    process = run_cases(directory, *CASES)
    assert process.returncode == 0, process.stderr
    return directory


@pytest.mark.parametrize("name", CASES)
def test_cuda_case_passes(name, results_directory):
    if name in HOSTS and not importlib.util.find_spec(HOSTS[name]):
        pytest.skip(f"needs {HOSTS[name]}")
    result = (results_directory / f"{name}.result").read_text()
    assert result == "passed", result


def test_exit_without_close_waits_for_pending_values(tmp_path):
    assert run_cases(tmp_path, "exit_without_close").returncode == 0
    assert cases.read_points(tmp_path / "exit_without_close", "x") == [(0, 1), (1, 1)]


def test_device_error_ends_the_program_and_loses_only_later_values(tmp_path):
    process = run_cases(tmp_path, "exit_after_device_error")
    assert process.returncode != 0
    assert "device-side assert" in process.stderr
    assert cases.read_points(tmp_path / "exit_after_device_error", "x") == [(0, 1), (1, 1)]
