"""Adapters that read a step themselves also correct one that has overflowed 32 bits."""

import logging

import numpy as np
import pytest

import safelog
from safelog import SafelogWarning
from safelog.adapters import pymarl, wandb

STEPS = [index * 700_000_000 for index in range(9)]
RAW_STEPS = np.array(STEPS, np.int64).astype("i4")


def read_steps(directory):
    return safelog.read(directory).query("key == 'a'")["step"].tolist()


@pytest.mark.parametrize("has_step_metric", [False, True])
def test_wandb_corrects_overflowed_steps(tmp_path, has_step_metric):
    with pytest.warns(SafelogWarning, match="32-bit"), wandb.init(dir=tmp_path) as run:
        if has_step_metric:
            run.define_metric("a", step_metric="env_step")
        for step in RAW_STEPS:
            run.log({"a": 1, "env_step": step}, None if has_step_metric else step)
    assert read_steps(run.dir) == STEPS


def test_pymarl_corrects_overflowed_steps():
    logger = pymarl.Logger(logging.getLogger(__name__))
    with pytest.warns(SafelogWarning, match="32-bit"):
        for step in RAW_STEPS:
            logger.log_stat("a", 1, step)
    assert [step for step, _ in logger.stats["a"]] == STEPS


def test_sacred_corrects_overflowed_steps(tmp_path):
    sacred = pytest.importorskip("sacred")
    from safelog.adapters.sacred import attach
    from tests.sacred_support import create_experiment

    def main(_run):
        for step in RAW_STEPS:
            _run.log_scalar("a", 1.0, step)

    sacred_experiment = create_experiment(main, sacred.observers.FileStorageObserver(tmp_path))
    attach(sacred_experiment)
    with pytest.warns(SafelogWarning, match="32-bit"):
        sacred_experiment.run()
    assert read_steps(tmp_path) == STEPS
