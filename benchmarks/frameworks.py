"""The adapters for W&B, JAX, TorchRL and Lightning, and arrays of values."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from lightning.pytorch import loggers as lightning_loggers
from torchrl.record import loggers as torchrl_loggers

import safelog
from benchmarks import inputs
from benchmarks.harness import Job, compare_jobs, print_heading
from safelog.adapters import lightning, torchrl, wandb
from safelog.adapters.jax import SeedLogger


def make_wandb_job(module: Any, rows: inputs.Rows) -> Job:
    def run_job(directory: Path) -> None:
        options = {} if module.__name__ == "trackio" else {"dir": directory}
        module.init(project=directory.name, **options)
        for row in rows:
            module.log(row)
        module.finish()

    return run_job


def make_lightning_job(logger_class: type, rows: inputs.Rows) -> Job:
    def run_job(directory: Path) -> None:
        logger = logger_class(directory)
        for step, row in enumerate(rows):
            logger.log_metrics(row, step)
            logger.save()  # As a Trainer does.
        logger.finalize("success")

    return run_job


def make_torchrl_job(logger_class: type, rows: inputs.Rows) -> Job:
    def run_job(directory: Path) -> None:
        logger = logger_class("run", str(directory))
        for step, row in enumerate(rows):
            logger.log_metrics(row, step)
        logger.close()

    return run_job


def scan_seeds(log: Any, seeds: int, updates: int) -> None:
    def train_seed(index: Any) -> None:
        def run_update(_: None, step: Any) -> tuple[None, None]:
            log({f"metric_{k}": step / (k + 7) + index for k in range(20)}, step, index)
            return None, None

        jax.lax.scan(run_update, None, np.arange(updates))

    jax.jit(jax.vmap(train_seed))(np.arange(seeds))
    jax.effects_barrier()


def make_seed_jobs(host: Any, seeds: int, updates: int) -> tuple[Job, Job]:
    """JaxMARL uses a callback to `wandb.log`, with all seeds in one run."""

    def run_safelog_job(directory: Path) -> None:
        with SeedLogger(directory, range(seeds)) as logger:
            scan_seeds(logger.log, seeds, updates)

    def run_peer_job(directory: Path) -> None:
        with host.init(dir=directory) as run:
            scan_seeds(lambda row, *_: jax.debug.callback(run.log, row), seeds, updates)

    return run_safelog_job, run_peer_job


def make_series_jobs(steps: int, keys: int, convert: Any) -> tuple[Job, Job]:
    table = np.random.default_rng(0).normal(size=(keys, steps)).astype(np.float32)
    names = [f"train/metric_{k}" for k in range(keys)]
    columns = dict(zip(names, map(convert, table)))
    rows = [dict(zip(names, row)) for row in table.T.tolist()]

    def log_series(directory: Path) -> None:
        with safelog.Logger(directory) as logger:
            logger.log_series(columns, np.arange(steps))

    def log_in_loop(directory: Path) -> None:
        with safelog.Logger(directory) as logger:
            for step, row in enumerate(rows):
                logger.log(row, step)

    return log_series, log_in_loop


def main() -> None:
    import trackio
    import wandb as real_wandb

    shapes = {
        **{
            f"20 {value_type}": inputs.make_rows(100_000, value_type=value_type)
            for value_type in ("floats", "numpy", "tensors")
        },
        "1 key": inputs.make_rows(5000, key_count=1),
        "500 keys": inputs.make_rows(100_000, key_count=500),
    }
    print_heading("The wandb adapter's log, with init and finish, a call")
    for shape, rows in shapes.items():
        safelog_job = make_wandb_job(wandb, rows)
        items = len(rows)
        if "tensors" not in shape:  # trackio stores no number for a tensor.
            compare_jobs(
                f"trackio, {shape}",
                safelog_job,
                make_wandb_job(trackio, rows),
                items=items,
                target=4,
            )
        compare_jobs(
            f"wandb offline, {shape}",
            safelog_job,
            make_wandb_job(real_wandb, rows),
            items=items,
            rounds=1,
        )

    print_heading("Lightning and TorchRL, a call")
    for shape, rows in shapes.items():
        rows = rows[: len(rows) // 5]
        for name, make_job, safelog_class, host in [
            (
                "Lightning",
                make_lightning_job,
                lightning.Logger,
                lightning_loggers.TensorBoardLogger,
            ),
            ("Lightning", make_lightning_job, lightning.Logger, lightning_loggers.CSVLogger),
            ("TorchRL", make_torchrl_job, torchrl.Logger, torchrl_loggers.TensorboardLogger),
            ("TorchRL", make_torchrl_job, torchrl.Logger, torchrl_loggers.CSVLogger),
        ]:
            jobs = make_job(safelog_class, rows), make_job(host, rows)
            compare_jobs(f"{name}'s {host.__name__}, {shape}", *jobs, items=len(rows), rounds=2)

    print_heading("SeedLogger.log of 20 keys, with compiling, a seed's step")
    for seeds, updates in [(4, 1000), (64, 50)]:
        jobs = make_seed_jobs(real_wandb, seeds, updates)
        compare_jobs(
            f"a callback to wandb offline, {seeds} seeds", *jobs, items=seeds * updates, rounds=1
        )
    real_wandb.teardown()

    print_heading("log_series, against log in a loop on Python floats, a step")
    for steps, keys, target in [(100_000, 20, 3), (1000, 20, 1), (500_000, 1, 3), (1000, 1000, 1)]:
        for value_type, convert in {"numpy": np.asarray, "torch": torch.tensor}.items():
            name = f"{steps:,} steps of {keys} keys, {value_type}"
            compare_jobs(name, *make_series_jobs(steps, keys, convert), items=steps, target=target)
