"""Every sink and adapter behind one interface, with default settings."""

import logging
import types

import safelog
from safelog import sinks


class Native:
    required_module = "safelog"
    """A module that is imported once, before the scenarios fork."""

    def __init__(self, directory):
        self.logger = self.open_logger(directory)

    def open_logger(self, directory):
        return safelog.Logger(directory)

    def log(self, key, value, step):
        self.logger.log({key: value}, step)

    def close(self):
        self.logger.close()

    def reopen_files(self, directory):
        self.logger.release()
        sink = sinks.JsonlSink(directory / "extra.jsonl")
        self.logger.add_sink(sink)
        self.logger.remove_sink(sink)

    @classmethod
    def run_scenario(cls, directory, scenario):
        scenario(cls(directory))


class Jsonl(Native):
    def open_logger(self, directory):
        return safelog.Logger(sinks=[sinks.JsonlSink(directory / "metrics.jsonl")])


class Csv(Native):
    def open_logger(self, directory):
        return safelog.Logger(sinks=[sinks.CsvSink(directory / "progress.csv")])


class TensorBoard(Native):
    def open_logger(self, directory):
        return safelog.Logger(sinks=[sinks.TensorBoardSink(directory)])


class SummaryWriter(Native):
    def open_logger(self, directory):
        from safelog.adapters import tensorboard

        return tensorboard.SummaryWriter(directory)

    def log(self, key, value, step):
        self.logger.add_scalar(key, value, step)

    def reopen_files(self, directory):
        self.open_logger(directory).close()


class SacredSink(Native):
    required_module = "safelog.adapters.sacred"
    is_attached = False

    def open_logger(self, run):
        return safelog.Logger(sinks=[sinks.SacredSink(run)])

    @classmethod
    def run_scenario(cls, directory, scenario):
        from sacred.observers import FileStorageObserver

        from safelog.adapters.sacred import attach
        from tests.sacred_support import create_experiment, run_experiment

        ex = create_experiment(lambda _run: scenario(cls(_run)), FileStorageObserver(directory))
        if cls.is_attached:
            attach(ex)
        run_experiment(ex, loglevel="ERROR")


class AttachedSacred(SacredSink):
    is_attached = True

    def open_logger(self, run):
        self.reopen_files = lambda directory: safelog.Logger(sinks=[sinks.SacredSink(run)]).close()
        return types.SimpleNamespace(log_scalar=run.log_scalar, close=lambda: None)

    def log(self, key, value, step):
        self.logger.log_scalar(key, value, step)


class Pymarl(SacredSink):
    def open_logger(self, run):
        from safelog.adapters.pymarl import Logger

        logger = Logger(logging.getLogger())
        logger.setup_tb(run.observers[0].dir)
        logger.setup_sacred(run)
        return logger

    def log(self, key, value, step):
        self.logger.log_stat(key, value, step)

    def reopen_files(self, directory):
        self.logger.setup_tb(directory / "1")

    def close(self):
        self.logger.finish()


class StableBaselines(Native):
    required_module = "safelog.adapters.sb3"

    def open_logger(self, directory):
        from safelog.adapters.sb3 import configure

        return configure(directory, ["log", "csv", "json", "tensorboard"])

    def log(self, key, value, step):
        self.logger.lock.call(self.log_row, key, value, step)  # No other thread adds to the row.

    def log_row(self, key, value, step):
        self.logger.record("time/total_timesteps", step)
        self.logger.record(key, value)
        self.logger.dump(step)

    reopen_files = SummaryWriter.reopen_files


class Rlkit(Native):
    def open_logger(self, directory):
        from safelog.adapters.rlkit import install
        from tests.stand_ins import RlkitLogger

        logger = RlkitLogger()
        install(logger)
        logger.add_tabular_output(directory / "progress.csv")
        return logger

    def log(self, key, value, step):
        self.logger._safelog.lock.call(self.log_row, key, value, step)

    def log_row(self, key, value, step):
        self.logger.record_tabular("expl/num steps total", step)
        self.logger.record_tabular(key, value)
        self.logger.dump_tabular()

    def reopen_files(self, directory):
        self.open_logger(directory).reset()

    def close(self):
        self.logger.reset()


class Baselines(Native):
    def open_logger(self, directory):
        from safelog.adapters.baselines import install
        from tests.stand_ins import baselines_module

        self.module = baselines_module()
        install(self.module)
        return self.module.configure(directory, ["log", "csv", "json"])

    def log(self, key, value, step):
        self.logger._safelog.lock.call(self.log_row, key, value, step)

    def log_row(self, key, value, step):
        self.logger.logkv("total_timesteps", step)
        self.logger.logkv(key, value)
        self.logger.dumpkvs()

    reopen_files = SummaryWriter.reopen_files


class Wandb(Native):
    required_module = "safelog.adapters.wandb"

    def open_logger(self, directory):
        from safelog.adapters import wandb

        return wandb.init(dir=directory, id="id", name="run", resume="allow", reinit="create_new")

    def log(self, key, value, step):
        self.logger.log({key: value}, step=step)

    def reopen_files(self, directory):
        self.logger._logger.release()

    def close(self):
        self.logger.finish()


class SeedLogger(Native):
    required_module = "safelog.adapters.jax"

    def open_logger(self, directory):
        from safelog.adapters import jax

        return jax.SeedLogger(directory, [7])

    def log(self, key, value, step):
        self.logger.log({key: value}, step, 0)

    def reopen_files(self, directory):
        self.logger.loggers[0].release()


class Lightning(Native):
    required_module = "safelog.adapters.lightning"

    def open_logger(self, directory):
        from safelog.adapters.lightning import Logger

        logger = Logger(directory, version=0)
        logger.log_hyperparams({"lr": 1})
        return logger

    def log(self, key, value, step):
        self.logger.log_metrics({key: value}, step)

    def reopen_files(self, directory):
        self.close()

    def close(self):
        self.logger.finalize("success")


class TorchRL(Native):
    required_module = "safelog.adapters.torchrl"

    def open_logger(self, directory):
        from safelog.adapters.torchrl import Logger

        return Logger("run", directory)

    def log(self, key, value, step):
        self.logger.log_scalar(key, value, step)

    def reopen_files(self, directory):
        self.logger.experiment.close()


JSONL = "metrics.jsonl"
CSV = "progress.csv"
JSON = "progress.json"
EVENTS = "*tfevents*"
FILES = {
    Native: [JSONL, EVENTS],
    Jsonl: [JSONL],
    Csv: [CSV],
    TensorBoard: [EVENTS],
    SummaryWriter: [EVENTS],
    SacredSink: [JSONL],
    AttachedSacred: [JSONL],
    Pymarl: [JSONL, EVENTS],
    StableBaselines: [CSV, JSON, EVENTS],
    Rlkit: [CSV, EVENTS],
    Baselines: [CSV, JSON, EVENTS],
    Wandb: [JSONL, EVENTS],
    SeedLogger: [JSONL, EVENTS],
    Lightning: [JSONL, EVENTS],
    TorchRL: [JSONL, EVENTS],
}
"""The files of each writer that must hold every point."""
PICKLABLE = [Native, Jsonl, Csv, TensorBoard, SummaryWriter, SacredSink, Pymarl, Wandb]
ROW_BASED = [StableBaselines, Rlkit, Baselines]
"""As in the hosts, a dump from a signal handler includes the row's values recorded so far."""
ADAPTERS = [SummaryWriter, AttachedSacred, Pymarl, Wandb, Lightning, TorchRL, *ROW_BASED]
