"""The time that logging 10 scalars adds to a 20 ms step, on storage that is slow or stalls."""

from __future__ import annotations

import contextlib
import io
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path
from typing import Any

from benchmarks.harness import check_target, format_duration
from tests.faults import writers

KEYS = [f"train/metric_{k}" for k in range(10)]
_WARM_UP_STEPS = 12
_STEPS = 50
_STALL_SECONDS = 30


class Torch(writers.SummaryWriter):
    def open_logger(self, directory: Path) -> Any:
        from torch.utils.tensorboard import SummaryWriter

        return SummaryWriter(str(directory))


class Sacred(writers.AttachedSacred):
    is_attached = False


def log_step(writer: Any, step: int) -> None:
    """Log as each host's users do: in one call or one dump, where the host has such."""
    row = dict.fromkeys(KEYS, step / 7)
    logger = writer.logger
    if isinstance(writer, (writers.Lightning, writers.TorchRL)):
        logger.log_metrics(row, step)
    elif type(writer) in (writers.Native, writers.Wandb):
        logger.log(row, step)
    elif isinstance(writer, writers.SeedLogger):
        logger.log(row, step, 0)
    else:
        *others, (last_key, last_value) = row.items()
        names = ("record", "record_tabular", "logkv") if type(writer) in writers.ROW_BASED else ()
        record = next((getattr(logger, name) for name in names if hasattr(logger, name)), None)
        for key, value in others:
            if record:
                record(key, value)
            else:
                writer.log(key, value, step)
        writer.log(last_key, last_value, step)


def measure_writer(name: str, directory: Path, stall: float) -> None:
    """Print the mean time of a step's logging, or during a stall the longest."""

    def run_training(writer: Any) -> None:
        flag = Path(os.environ["FAULT_FLAG"])
        times = []
        for step in range(_WARM_UP_STEPS + (int(stall / 0.02) or _STEPS)):
            if stall and step == _WARM_UP_STEPS:
                flag.touch()
                threading.Timer(stall, flag.unlink).start()
            time.sleep(0.02)
            start = time.perf_counter()
            log_step(writer, step)
            if step >= _WARM_UP_STEPS:
                times.append(time.perf_counter() - start)
            if times and times[-1] > stall / 2 > 0:
                break
        writer.close()
        print(max(times) if stall else statistics.mean(times), file=sys.__stdout__)

    warnings.simplefilter("ignore")
    logging.disable()
    with contextlib.redirect_stdout(io.StringIO()):
        (globals().get(name) or getattr(writers, name)).run_scenario(directory, run_training)


def main() -> None:
    if sys.platform != "linux":
        return
    print(f"\n{'Time added to a step on slow storage':<40}{'1 ms':>10}{'20 ms':>10}{'stall':>10}")
    safelog_writers = [writers.Native, writers.SeedLogger, *writers.ADAPTERS]
    with tempfile.TemporaryDirectory() as root:
        source = Path(writers.__file__).with_name("slowfs.c")
        library = f"{root}/slowfs.so"
        subprocess.run(
            ["gcc", "-shared", "-fPIC", "-O2", "-o", library, source, "-ldl"], check=True
        )

        def measure_in_subprocess(name: str, microseconds: int, stall: int = 0) -> float:
            directory = f"{root}/slow/{name}-{microseconds}-{stall}"
            variables = {"LD_PRELOAD": library, "SLOW_US": str(microseconds), "FAULT": "stall"}
            environment = {**os.environ, **variables, "FAULT_FLAG": f"{root}/flag"}
            command = [sys.executable, "-m", __name__, name, directory, str(stall)]
            result = subprocess.run(command, env=environment, capture_output=True, check=True)
            return float(result.stdout.split()[-1])

        for writer_class in (Sacred, Torch, *safelog_writers):
            name = "Logger" if writer_class is writers.Native else writer_class.__name__
            # To limit the total time, only Logger is measured with the long stall.
            stall = _STALL_SECONDS if writer_class is writers.Native else 3
            times = [
                measure_in_subprocess(writer_class.__name__, *case)
                for case in [(1000,), (20_000,), (1000, stall)]
            ]
            is_met = writer_class not in safelog_writers or (
                max(times[:2]) <= 0.0005 and times[2] <= 0.005
            )
            if writer_class not in safelog_writers:
                name += " (a peer)"
            label = f"{name}, stalled for {stall} s"
            check_target(
                f"{label:<38}" + "".join(f"{format_duration(seconds):>10}" for seconds in times),
                is_met,
            )


if __name__ == "__main__":
    measure_writer(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]))
