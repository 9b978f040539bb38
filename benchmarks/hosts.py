"""The adapters, against the code that they replace."""

from __future__ import annotations

import datetime
import logging
import math
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections import defaultdict
from pathlib import Path
from typing import Any

import sacred
from sacred.observers import FileStorageObserver
from tensorboard.compat.proto import event_pb2, summary_pb2

from benchmarks import inputs
from benchmarks.harness import (
    Job,
    check_target,
    compare_jobs,
    print_heading,
    report_ratio,
    time_job,
)
from benchmarks.scalars import TYPICAL_INPUTS, compare_inputs, make_record_mean_job, make_sb3_job
from safelog.adapters import pymarl, sb3
from safelog.adapters.sacred import SafeFileObserver, attach

_RELEASED_PEER = """
import sys, tensorboard_logger
from benchmarks import harness, inputs
rows = inputs.make_rows(10_000, value_type=sys.argv[1])
def run_job(directory):
    logger = tensorboard_logger.Logger(str(directory))
    for step, row in enumerate(rows):
        for key, value in row.items():
            logger.log_value(key, value, step)
print(min(harness.time_job(run_job) for _ in range(3)) / 10_000)
"""


def make_pymarl_job(rows: inputs.Rows) -> Job:
    def run_job(directory: Path) -> None:
        logger = pymarl.Logger(logging.getLogger())
        logger.setup_tb(directory)
        for step, row in enumerate(rows):
            for key, value in row.items():
                logger.log_stat(key, value, step)
        logger.finish()

    return run_job


def make_tensorboard_logger_job(rows: inputs.Rows) -> Job:
    """What pymarl's `log_stat` does, with the library sped up by today's protobuf classes."""
    for module in (event_pb2, summary_pb2):
        sys.modules["tensorboard_logger.tf_protobuf." + module.__name__.split(".")[-1]] = module
    import tensorboard_logger

    def run_job(directory: Path) -> None:
        logger = tensorboard_logger.Logger(str(directory))
        stats = defaultdict(list)
        for step, row in enumerate(rows):
            for key, value in row.items():
                stats[key].append((step, value))
                logger.log_value(key, value, step)

    return run_job


def time_released_peer(value_type: str) -> float:
    """The library as released imports only with pure-Python protobuf, so in its own process."""
    environment = {**os.environ, "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"}
    command = [sys.executable, "-c", _RELEASED_PEER, value_type]
    return float(subprocess.check_output(command, env=environment))


def make_experiment_job(rows: inputs.Rows, is_attached: bool) -> Job:
    def run_job(directory: Path) -> None:
        experiment = create_experiment(FileStorageObserver(directory))
        if is_attached:
            attach(experiment)

        @experiment.main
        def log_points(_run: Any) -> None:
            for step, row in enumerate(rows):
                for key, value in row.items():
                    _run.log_scalar(key, value, step)

        experiment.run(options={"--capture": "no"})._heartbeat.join()

    return run_job


def create_experiment(observer: Any) -> Any:
    experiment = sacred.Experiment("bench", save_git_info=False, interactive=True)
    experiment.logger = logging.getLogger("bench")
    experiment.logger.setLevel(logging.ERROR)
    experiment.observers.append(observer)
    return experiment


def time_heartbeat(observer_class: Any, point_count: int, has_info: bool) -> tuple[float, bool]:
    """Time a heartbeat with 1,000 new points. Also return whether an empty one rewrites metrics."""
    now = datetime.datetime(2027, 1, 1, microsecond=1)
    with tempfile.TemporaryDirectory() as directory:
        observer = observer_class(directory)
        experiment = create_experiment(observer)
        best = math.inf
        is_rewritten = False

        @experiment.main
        def emit_heartbeats(_run: Any) -> None:
            nonlocal best, is_rewritten
            steps = list(range(point_count // 20))
            series = {
                "steps": steps,
                "values": [s / 7 for s in steps],
                "timestamps": [now] * len(steps),
            }
            observer.log_metrics({f"metric_{k}": series for k in range(20)}, {})
            if has_info:  # As pymarl's logger fills it.
                for k in range(20):
                    _run.info[f"metric_{k}"] = series["values"][:]
                    _run.info[f"metric_{k}_T"] = steps[:]
            for _ in range(2):
                for point in range(1000):
                    _run.log_scalar(f"metric_{point % 20}", point / 7)
                start = time.perf_counter()
                _run._emit_heartbeat()
                best = min(best, time.perf_counter() - start)
            before = Path(observer.dir, "metrics.json").stat().st_mtime_ns
            if observer_class is SafeFileObserver:
                _run._emit_heartbeat()
            is_rewritten = Path(observer.dir, "metrics.json").stat().st_mtime_ns != before

        experiment.run(options={"--capture": "no", "--beat-interval": "0"})
    return best, is_rewritten


def measure_pymarl_memory(points: int) -> float:
    """Return the bytes that stay in use for each point, with sacred."""
    with tempfile.TemporaryDirectory() as directory:
        experiment = create_experiment(FileStorageObserver(directory))

        @experiment.main
        def log_points(_run: Any) -> float:
            logger = pymarl.Logger(logging.getLogger())
            logger.setup_sacred(_run)
            tracemalloc.start()
            for point in range(points):
                logger.log_stat(f"metric_{point % 20}", point / 7, 1000 + point // 20)
            logger.finish()
            allocated_bytes = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
            return allocated_bytes / points

        return experiment.run(options={"--capture": "no", "--beat-interval": "0"}).result


def main() -> None:
    print(f"\nThe pymarl logger keeps {measure_pymarl_memory(100_000):.0f} bytes a point")
    shapes = inputs.make_input_shapes(10_000)
    print_heading("pymarl log_stat with TensorBoard, against tensorboard_logger")
    for name in TYPICAL_INPUTS:
        safelog_seconds = min(time_job(make_pymarl_job(shapes[name])) for _ in range(3)) / 10_000
        report_ratio(name, safelog_seconds, time_released_peer(name.split()[1]), 3)
    compare_inputs(
        "The same, with the peer given today's protobuf classes",
        {name: rows for name, rows in shapes.items() if "JAX" not in name},
        lambda rows: (make_pymarl_job(rows), make_tensorboard_logger_job(rows)),
    )
    print_heading("sacred heartbeat, against FileStorageObserver")
    for point_count, has_info in ((30_000, True), (1_000_000, True), (1_000_000, False)):
        safelog_seconds, is_rewritten = time_heartbeat(SafeFileObserver, point_count, has_info)
        peer_seconds, _ = time_heartbeat(FileStorageObserver, point_count, has_info)
        info = "pymarl's info" if has_info else "no info"
        report_ratio(
            f"1,000 new points on {point_count:,}, with {info}", safelog_seconds, peer_seconds, 1
        )
    check_target(f"a beat with no new points writes the metrics: {is_rewritten}", not is_rewritten)
    print_heading("A whole sacred run with attach, against one without")
    for name, rows in (
        ("floats", inputs.make_rows(50_000)),
        ("tensors", inputs.make_rows(2000, value_type="tensors")),
    ):
        jobs = make_experiment_job(rows, True), make_experiment_job(rows, False)
        compare_jobs(f"20 {name}", *jobs, items=20 * len(rows))
    for formats in (["csv"], ["json"], ["stdout", "log", "csv", "tensorboard"]):
        compare_inputs(
            f"SB3 dump to {', '.join(formats)}, against SB3",
            {name: shapes[name] for name in (*TYPICAL_INPUTS, "1 key")},
            lambda rows, f=formats: (make_sb3_job(rows, f, sb3.configure), make_sb3_job(rows, f)),
        )
    compare_inputs(
        "SB3 record_mean, against SB3",
        {name: shapes[name] for name in TYPICAL_INPUTS},
        lambda rows: (make_record_mean_job(rows, sb3.Logger), make_record_mean_job(rows)),
    )
