"""Metrics pooled over ranks. Start it with torchrun."""

import torch
import torch.distributed as dist

import safelog

dist.init_process_group("gloo")
rank = dist.get_rank()

with safelog.Logger("runs/torchrun") as logger:
    train = safelog.Aggregator(reduce={"return": ["mean", "max", "count"]})
    for step in range(1, 101):
        if step % (rank + 2) == 0:  # Ranks finish different numbers of episodes, or none.
            train.add({"return": torch.randn(()) + step / 10})
        if step % 50 == 0:
            pooled = train.pop(across_ranks=True)  # Every rank makes this call.
            if rank == 0:
                logger.log(pooled, step)
            logger.log({"buffer_size": step * (rank + 1)}, step)  # To this rank's own directory.

dist.destroy_process_group()
