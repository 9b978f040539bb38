"""The calls and the ending of a pymarl run, without its learners."""

import os
import threading
from typing import Any

import sacred
import torch
from sacred.observers import FileStorageObserver

from safelog.adapters.pymarl import Logger

experiment = sacred.Experiment("pymarl", save_git_info=False)
experiment.observers.append(FileStorageObserver("runs/pymarl/sacred"))


@experiment.automain
def run_training(_run: Any, _log: Any) -> None:
    logger = Logger(_log)
    logger.setup_tb(f"runs/pymarl/tb_logs/{_run._id}")
    logger.setup_sacred(_run)
    for episode in range(1, 11):
        logger.log_stat("grad_norm", torch.rand((), requires_grad=True), 100 * episode)
        logger.log_stat("episode", episode, 100 * episode)
    logger.print_recent_stats()
    logger.log_stat("test_return_mean", torch.tensor([9.0, 11.0]), 1000)

    for thread in threading.enumerate():
        if thread is not threading.main_thread():
            thread.join(timeout=1)
    os._exit(0)  # info.json holds every point despite this.
