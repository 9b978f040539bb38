"""torch's SummaryWriter calls, through safelog."""

import torch

from safelog.adapters.tensorboard import SummaryWriter

with SummaryWriter("runs/writer") as writer:
    for step in range(10):
        weights = torch.randn(1000, requires_grad=True) / (1 + step)
        writer.add_scalar("norm", weights.norm().bfloat16(), step)
        writer.add_histogram("weights", weights, step)
    writer.add_video("rollouts", torch.rand(4, 20, 3, 32, 32), 10)
    writer.add_hparams({"lr": 3e-4}, {"score": torch.tensor(1.5)}, run_name="final")
