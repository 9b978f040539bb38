"""Reading results back. Times are for each point."""

from __future__ import annotations

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import safelog
from benchmarks import inputs
from benchmarks.comparing import measure_command
from benchmarks.harness import check_target, compare_jobs, print_heading
from benchmarks.scalars import make_logger_job, make_writer_job
from safelog.adapters.tensorboard import SummaryWriter
from safelog.sinks import CsvSink, JsonlSink, TensorBoardSink

POINTS = 100_000


def read_with_event_accumulator(directory: Path) -> None:
    accumulator = EventAccumulator(str(directory), size_guidance={"scalars": 0}).Reload()
    for tag in accumulator.Tags()["scalars"]:
        accumulator.Scalars(tag)


def compare_read(name: str, directory: Path, peer: object, target: float = 1) -> None:
    compare_jobs(
        name,
        lambda _: safelog.read(directory),
        lambda _: peer(directory),
        items=POINTS,
        target=target,
    )


def read_jsonl_with_pandas(directory: Path) -> None:
    pandas.read_json(directory / "m.jsonl", lines=True, precise_float=True).melt(["_step", "_time"])


def measure_table_command(root: Path) -> None:
    values = np.random.default_rng(0).normal(size=(20, 500_000))
    with contextlib.redirect_stdout(io.StringIO()), safelog.Logger(root) as logger:
        columns = {f"train/metric_{k}": column for k, column in enumerate(values)}
        logger.log_series(columns, np.arange(500_000))
    megabytes, seconds = measure_command("table", root, "-k", "train/metric_7")
    print("\ntable -k of one key, on a run of 10 million points")
    check_target(f"{megabytes:.0f} MB at the peak, {seconds:.1f} s", megabytes < 300)


def main() -> None:
    rows = inputs.make_rows(POINTS)
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        make_writer_job(rows, SummaryWriter)(root / "single")
        make_logger_job(rows, TensorBoardSink)(root / "joint")
        make_logger_job(rows, lambda directory: JsonlSink(directory / "m.jsonl"))(root / "jsonl")
        make_logger_job(rows, lambda directory: CsvSink(directory / "m.csv"))(root / "csv")
        print_heading("read of event files, against EventAccumulator")
        compare_read("one value an event", root / "single", read_with_event_accumulator, 15)
        compare_read("20 values an event", root / "joint", read_with_event_accumulator)
        print_heading("read of tables, against pandas")
        compare_read("JSONL, with melt", root / "jsonl", read_jsonl_with_pandas)
        compare_read(
            "CSV, against read_csv alone",
            root / "csv",
            lambda f: pandas.read_csv(f / "m.csv"),
            0.33,
        )
        if sys.platform == "linux":
            measure_table_command(root / "large")
