"""One suite of faults, in real processes, over every sink and adapter."""

import ast
import collections
import contextlib
import csv
import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("resource")
from tests.faults import writers
from tests.faults.scenarios import POINT_COUNT
from tests.support import ROOT, read_jsonl_rows, read_tb_scalars

# Each fault's exit code, and the keys that it logs.
FAULTS = {
    "sigkill": (-9, "a"),
    "sigterm": (-15, "a"),
    "os_exit": (7, "a"),
    "exception": (1, "a"),
    "full_disk": (-9, "a"),
    "restart": (0, "a"),
    "threads": (0, "abcd"),
    "child_processes": (-9, "a"),
    "reopening": (0, "a"),
    "raising_handler": (0, "a"),
    "timer_interrupts": (0, "a"),
    "logging_handler": (0, "ab"),
    "deleted": (0, "a"),
    "replaced": (0, "a"),
    "fork": (0, "abcd"),
    "spawn": (0, "abcd"),
    "two_jobs": (0, "ab"),
}
SCENARIO_KEYS = [*"abcd", "interrupted"]


def read_lines(path):
    """Join a file and its segments as docs/format.md describes."""
    data = path.read_bytes()
    for segment in sorted(path.parent.glob(f"{path.name}.part-*")):
        data = data[: int(segment.name.rpartition("-")[2])] + segment.read_bytes()
    return data.decode().splitlines()


def read_jsonl_series(path):
    series = collections.defaultdict(list)
    for line in read_lines(path):
        with contextlib.suppress(ValueError):
            for key, value in json.loads(line).items():
                series[key].append(value)
    return series


def read_csv_series(path):
    series = collections.defaultdict(list)
    for row in csv.DictReader(read_lines(path)):
        for key in SCENARIO_KEYS:
            if row.get(key):
                series[key].append(float(row[key]))
    return series


def read_series(directory, pattern):
    if pattern == writers.EVENTS:
        scalars = read_tb_scalars(directory)
        return {key: [value for _, value in points] for key, points in scalars.items()}
    if pattern == writers.CSV:
        return read_csv_series(directory / pattern)
    return read_jsonl_series(directory / pattern)


def read_values_by_key_and_directory(root, pattern):
    values = collections.defaultdict(dict)
    for directory in sorted({file.parent for file in root.rglob(pattern)}):
        for key, series in read_series(directory, pattern).items():
            values[key][directory] = series
    return values


def check_points(root, fault, pattern):
    _, keys = FAULTS[fault]
    values = read_values_by_key_and_directory(root / fault, pattern)
    for key in keys:
        actual = [value for series in values[key].values() for value in series]
        assert actual == list(range(POINT_COUNT)), (fault, pattern)
    if fault in ("fork", "spawn", "two_jobs"):
        assert len({directory for key in keys for directory in values[key]}) == len(keys)
    if fault == "raising_handler":
        (interrupted,) = values["interrupted"].values()
        assert interrupted == sorted(set(interrupted)), pattern


def check_steps_match_values(directory):
    for file in directory.rglob("*tfevents*"):
        scalars = read_tb_scalars(file)
        assert all(step == value for key in "ab" for step, value in scalars.get(key, []))
    for file in directory.rglob(writers.JSONL):
        assert all(row["_step"] == row.get("a", row.get("b")) for row in read_jsonl_rows(file))


@pytest.mark.parametrize("writer_class", writers.FILES, ids=lambda cls: cls.__name__)
@pytest.mark.parametrize(
    "storage",
    ["fast", *(pytest.param(name, marks=pytest.mark.slow) for name in ("slow", "rclone"))],
)
def test_points_are_written_once_under_each_fault(tmp_path, writer_class, storage, request):
    pytest.importorskip(writer_class.required_module, exc_type=ImportError)
    root = tmp_path / storage
    environment = None
    expected_faults = set(FAULTS)
    if writer_class not in writers.PICKLABLE:
        expected_faults.remove("spawn")
    if storage == "slow":
        environment = request.getfixturevalue("slow_environment")
    elif storage == "rclone":
        root = request.getfixturevalue("rclone_mount") / storage
        environment = {**os.environ, "WRITE_ONCE": "1"}
        expected_faults -= {"deleted", "replaced"}
    root.mkdir()

    command = [sys.executable, "-m", "tests.faults.scenarios", writer_class.__name__, root]
    stderr = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, check=True
    ).stderr

    exit_codes = ast.literal_eval((root / "exit_codes.txt").read_text())
    assert exit_codes.keys() == expected_faults
    for fault, exit_code in exit_codes.items():
        expected_exit_code, _ = FAULTS[fault]
        assert exit_code == expected_exit_code, (fault, stderr)
        for pattern in writers.FILES[writer_class]:
            check_points(root, fault, pattern)
    if writer_class not in writers.ROW_BASED:
        check_steps_match_values(root / "logging_handler")
    messages = (root / "full_disk" / "warnings.txt").read_text().splitlines()
    assert len(messages) == 1, messages
    assert "File too large" in messages[0]
