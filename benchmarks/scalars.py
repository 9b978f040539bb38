"""Scalars through Logger, Aggregator and SummaryWriter. Times are for each point."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable

import tensorboardX
import torch.utils.tensorboard
from stable_baselines3.common import logger as sb3

import safelog
from benchmarks.harness import Job, compare_jobs, print_heading
from benchmarks.inputs import Rows, make_input_shapes
from safelog.adapters.tensorboard import SummaryWriter
from safelog.sinks import CsvSink, JsonlSink, TensorBoardSink

TYPICAL_INPUTS = ("20 floats", "20 numpy", "20 tensors")


def make_logger_job(rows: Rows, sink: Callable[[Path], Any] | None) -> Job:
    def run_job(directory: Path) -> None:
        logger = safelog.Logger(sinks=[sink(directory)]) if sink else safelog.Logger(directory)
        with logger:
            for step, row in enumerate(rows):
                logger.log(row, step)

    return run_job


def make_writer_job(rows: Rows, writer_class: Any, flushes: bool = False) -> Job:
    def run_job(directory: Path) -> None:
        with writer_class(str(directory)) as writer:
            for step, row in enumerate(rows):
                for key, value in row.items():
                    writer.add_scalar(key, value, step)
                if flushes:
                    writer.flush()

    return run_job


def make_sb3_job(rows: Rows, formats: list[str], configure: Any = sb3.configure) -> Job:
    def run_job(directory: Path) -> None:
        logger = configure(str(directory), formats)
        for step, row in enumerate(rows):
            for key, value in row.items():
                logger.record(key, value)
            logger.dump(step)
        logger.close()

    return run_job


def make_aggregator_job(rows: Rows) -> Job:
    def run_job(_: Path) -> None:
        aggregator = safelog.Aggregator()
        for row in rows:
            aggregator.add(row)
        aggregator.pop()

    return run_job


def make_record_mean_job(rows: Rows, logger_class: Any = sb3.Logger) -> Job:
    def run_job(_: Path) -> None:
        logger = logger_class(None, [])
        for row in rows:
            for key, value in row.items():
                logger.record_mean(key, value)
        for mean in logger.name_to_value.values():
            float(mean)

    return run_job


def compare_inputs(
    title: str, inputs: dict[str, Rows], jobs: Callable[[Rows], tuple[Job, Job]], target: float = 1
) -> None:
    """The target is for TYPICAL_INPUTS. All others must only be no slower than the peer."""
    print_heading(title)
    for name, rows in inputs.items():
        points = sum(map(len, rows))
        compare_jobs(
            name, *jobs(rows), items=points, target=target if name in TYPICAL_INPUTS else 1
        )


def main() -> None:
    small_inputs = make_input_shapes(20_000)
    large_inputs = make_input_shapes(60_000)
    # torch's writer refuses JAX arrays, and Stable-Baselines3 leaves them out of TensorBoard.
    no_jax = {name: rows for name, rows in small_inputs.items() if "JAX" not in name}
    torch_writer = torch.utils.tensorboard.SummaryWriter
    compare_inputs(
        "SummaryWriter.add_scalar, against torch",
        no_jax,
        lambda rows: (make_writer_job(rows, SummaryWriter), make_writer_job(rows, torch_writer)),
        20,
    )
    print_heading("add_scalar and then flush() in each step, against torch")
    for name in ("1 key", "20 floats"):
        jobs = (
            make_writer_job(small_inputs[name], writer_class, flushes=True)
            for writer_class in (SummaryWriter, torch_writer)
        )
        compare_jobs(name, *jobs, items=sum(map(len, small_inputs[name])), target=5)
    compare_inputs(
        "SummaryWriter.add_scalar, against tensorboardX",
        {name: small_inputs[name] for name in TYPICAL_INPUTS},
        lambda rows: (
            make_writer_job(rows, SummaryWriter),
            make_writer_job(rows, tensorboardX.SummaryWriter),
        ),
        10,
    )
    compare_inputs(
        "Logger.log to TensorBoard, against torch",
        no_jax,
        lambda rows: (make_logger_job(rows, TensorBoardSink), make_writer_job(rows, torch_writer)),
        30,
    )
    compare_inputs(
        "Logger.log to JSONL, against SB3's json",
        large_inputs,
        lambda rows: (
            make_logger_job(rows, lambda f: JsonlSink(f / "m.jsonl")),
            make_sb3_job(rows, ["json"]),
        ),
        2,
    )
    compare_inputs(
        "Logger.log to CSV, against SB3's csv",
        small_inputs,
        lambda rows: (
            make_logger_job(rows, lambda f: CsvSink(f / "m.csv")),
            make_sb3_job(rows, ["csv"]),
        ),
    )
    compare_inputs(
        "Logger(directory).log, against SB3's json and tensorboard",
        {name: rows[: len(rows) // 2] for name, rows in no_jax.items()},
        lambda rows: (make_logger_job(rows, None), make_sb3_job(rows, ["json", "tensorboard"])),
    )
    print_heading("Aggregator.add, against SB3's record_mean")
    for name, rows in large_inputs.items():
        if name == "20 tensors":
            target = 10
        elif name in TYPICAL_INPUTS:
            target = 1.5
        else:
            target = 1
        jobs = make_aggregator_job(rows), make_record_mean_job(rows)
        compare_jobs(name, *jobs, items=sum(map(len, rows)), target=target)
