"""An experiment that logs tensors, and gets plain floats, safe files and TensorBoard."""

from typing import Any

import sacred
import torch
from sacred.observers import FileStorageObserver

from safelog.adapters.sacred import attach

experiment = sacred.Experiment("fit", save_git_info=False)
experiment.observers.append(FileStorageObserver("runs/sacred"))
attach(experiment, "runs/sacred_mirror")


@experiment.automain
def fit_weight(_run: Any) -> torch.Tensor:
    weight = torch.zeros((), requires_grad=True)
    optimiser = torch.optim.SGD([weight], lr=0.1)
    for step in range(20):
        loss = (weight - 3) ** 2
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        _run.log_scalar("loss", loss, step)
    _run.info["weight"] = weight
    return loss
