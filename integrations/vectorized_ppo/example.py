"""PPO on thousands of environments that are stepped and rendered in torch, on a GPU if possible."""

import torch
from torch import nn

import safelog
from safelog.video import EpisodeRecorder

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ENVIRONMENT_COUNT = 4096 if DEVICE == "cuda" else 256
HORIZON = 32
ITERATION_COUNT = 30
MAX_EPISODE_LENGTH = 40
GAMMA = 0.95


class ReachEnvironments:
    """Each agent moves toward its goal in a square. An environment resets inside `step`."""

    def __init__(self):
        self.state = self.sample_states()  # The agent's x and y, then the goal's.
        self.time = torch.zeros(ENVIRONMENT_COUNT, device=DEVICE)
        axis = torch.linspace(-1, 1, 64, device=DEVICE)
        self.pixels = torch.cartesian_prod(axis, axis).reshape(64, 64, 2)

    def sample_states(self):
        return torch.rand(ENVIRONMENT_COUNT, 4, device=DEVICE) * 1.8 - 0.9

    def step(self, action):
        self.state[:, :2] = (self.state[:, :2] + 0.08 * action.clamp(-1, 1)).clamp(-1, 1)
        self.time += 1
        distance = (self.state[:, :2] - self.state[:, 2:]).norm(dim=1)
        has_arrived = distance < 0.12
        dones = has_arrived | (self.time >= MAX_EPISODE_LENGTH)
        self.state = torch.where(dones[:, None], self.sample_states(), self.state)
        self.time = torch.where(dones, 0, self.time)
        return {"distance": -0.1 * distance, "success": has_arrived.float()}, dones

    def render(self):
        """Return (N, H, W, 3), with the agent in red and the goal in green."""
        centres = self.state.reshape(-1, 1, 1, 2, 2)
        discs = ((self.pixels[:, :, None] - centres).norm(dim=-1) < 0.1).float()
        return nn.functional.pad(discs, (0, 1), value=0.3)


def create_network(output_size):
    layers = [nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, output_size)]
    return nn.Sequential(*layers).to(DEVICE)


def compute_log_probability(mean, action):
    return -2 * (action - mean).square().sum(-1)  # A Gaussian with std 0.5, up to a constant.


torch.manual_seed(0)
envs = ReachEnvironments()
actor = create_network(2)
critic = create_network(1)
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 3e-3)

logger = safelog.Logger("runs/vectorized_ppo", config={"environments": ENVIRONMENT_COUNT})
tracker = safelog.EpisodeTracker(reduce={"return": ["mean", "std"]})
recorder = EpisodeRecorder(logger, "video", every=9 * HORIZON * ENVIRONMENT_COUNT, fps=15)
train = safelog.Aggregator(reduce={"ratio": "max"})

step = 0
for _ in range(ITERATION_COUNT):
    rollout = []
    with torch.no_grad():
        for _ in range(HORIZON):
            state = envs.state.clone()
            action = actor(state) + 0.5 * torch.randn(ENVIRONMENT_COUNT, 2, device=DEVICE)
            terms, dones = envs.step(action)
            rewards = terms["distance"] + terms["success"]
            rollout.append((state, action, rewards, dones))
            step += ENVIRONMENT_COUNT
            tracker.update({"return": rewards, "terms": terms}, dones)
            recorder.update(envs.render, dones, step)

        states, actions, returns, dones = map(torch.stack, zip(*rollout))
        future = critic(envs.state)[:, 0]
        for index in reversed(range(HORIZON)):
            returns[index] += GAMMA * future * ~dones[index]
            future = returns[index]
        advantages = returns - critic(states)[..., 0]
        advantages = (advantages - advantages.mean()) / advantages.std()
        old_log_probability = compute_log_probability(actor(states), actions)

    for _ in range(8):
        ratio = (compute_log_probability(actor(states), actions) - old_log_probability).exp()
        policy_loss = -torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
        value_loss = (critic(states)[..., 0] - returns).square().mean()
        optimizer.zero_grad()
        (policy_loss + value_loss).backward()
        optimizer.step()
        # Neither of these calls waits for the GPU.
        train.add({"policy_loss": policy_loss, "value_loss": value_loss})
        train.extend({"ratio": ratio})

    logger.log({"mean_discounted_return": returns.mean()}, step)
    logger.log({"episode": tracker.pop(), "train": train.pop()}, step)  # `pop` does wait.
logger.close()
