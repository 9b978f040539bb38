"""REINFORCE on CartPole under sacred, logging raw tensors through the pymarl logger."""

from __future__ import annotations

import functools
import os
import sys
from pathlib import Path
from typing import Any

import gymnasium
import sacred
import torch
from sacred.observers import FileStorageObserver

import safelog
from safelog.adapters.gymnasium import play
from safelog.adapters.pymarl import Logger

RESULTS = Path("runs/demo")

experiment = sacred.Experiment("cartpole", save_git_info=False)
experiment.add_config(epochs=40, batch=16, lr=0.02, max_steps=200, seed=1)
experiment.observers.append(FileStorageObserver(RESULTS / "sacred"))


def collect_episode(policy: Any, env: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Return one episode's observations and actions."""
    observation, _ = env.reset(seed=int(torch.randint(2**31, ())))
    observations = []
    actions = []
    is_done = False
    while not is_done:
        observations.append(torch.from_numpy(observation))
        with torch.no_grad():
            actions.append(torch.bernoulli(policy(observations[-1]).sigmoid()))
        observation, _, terminated, truncated, _ = env.step(int(actions[-1]))
        is_done = terminated or truncated
    return torch.stack(observations), torch.stack(actions)


@experiment.main
def train(_run: Any, _log: Any, epochs: int, batch: int, lr: float, max_steps: int) -> None:
    logger = Logger(_log)
    logger.setup_tb(RESULTS / "tensorboard" / str(_run._id))
    logger.setup_sacred(_run)

    policy = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    optimiser = torch.optim.Adam(policy.parameters(), lr)
    make_env = functools.partial(gymnasium.make, "CartPole-v1", max_episode_steps=max_steps)
    env = make_env()

    step = 0
    for epoch in range(epochs):
        observations, actions = zip(*(collect_episode(policy, env) for _ in range(batch)))
        returns = torch.tensor([len(episode) for episode in actions])
        returns_to_go = torch.cat([1 - 0.98 ** torch.arange(int(n), 0, -1) for n in returns])
        advantage = (returns_to_go - returns_to_go.mean()) / returns_to_go.std()
        distribution = torch.distributions.Bernoulli(logits=policy(torch.cat(observations)))
        loss = -(distribution.log_prob(torch.cat(actions))[:, 0] * advantage).mean()
        optimiser.zero_grad()
        loss.backward()
        grad_norm = torch.nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
        optimiser.step()

        step += int(returns.sum())
        # No .item() and no .detach(): these are tensors, and two of them hold a graph.
        logger.log_stat("loss", loss, step)
        logger.log_stat("entropy", distribution.entropy().mean(), step)
        logger.log_stat("grad_norm", grad_norm, step)
        logger.log_stat("return_mean", returns.float().mean(), step)
        logger.log_stat("episode", batch * (epoch + 1), step)
        if epoch % 5 == 4:
            logger.print_recent_stats()
        if epoch % 20 == 0 or epoch == epochs - 1:
            episodes = play(make_env, lambda state: int(policy(torch.from_numpy(state)) > 0))
            logger.log_video("eval", episodes, step)
    logger.finish()


if __name__ == "__main__":
    torch.set_num_threads(1)
    run = experiment.run_commandline()
    if run:
        tensorboard = os.path.relpath(Path(sys.executable).with_name("tensorboard"))
        print(f"\nNumbers and videos: {RESULTS / 'sacred' / str(run._id)}")
        print(f"Curves and previews: {tensorboard} --logdir {RESULTS}")
        safelog.results.report(RESULTS / "sacred", RESULTS / "report.html", title="CartPole")
        print(f"A report to open in your browser: {RESULTS / 'report.html'}")
