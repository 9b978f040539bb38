"""Random rollouts in a TorchRL environment, with their rewards and a video."""

from torchrl.envs import GymEnv

from safelog.adapters.torchrl import Logger

logger = Logger("random_cartpole", "runs/torchrl")
logger.log_hparams({"env_name": "CartPole-v1", "seed": 1})
env = GymEnv("CartPole-v1", from_pixels=True)
env.set_seed(1)
for iteration in range(3):
    rollout = env.rollout(50)
    logger.log_scalar("return", rollout["next", "reward"].sum(), step=iteration)
logger.log_video("rollout", rollout["pixels"].permute(0, 3, 1, 2)[None], step=iteration, fps=30)
logger.close()
