"""A script written for W&B, of which only the import has changed."""

import numpy as np

import safelog.adapters.wandb as wandb

for seed in range(3):
    with wandb.init(project="wandb", group="noise", config={"lr": 0.1, "seed": seed}) as run:
        wandb.define_metric("eval/*", step_metric="frames")
        rng = np.random.default_rng(wandb.config.seed)
        for update in range(1, 21):
            wandb.log({"frames": 128 * update, "eval/return": update + rng.normal()})
        wandb.log({"eval/video": wandb.Video(rng.random((10, 3, 64, 64)), fps=10)})
        run.summary["is_solved"] = True
