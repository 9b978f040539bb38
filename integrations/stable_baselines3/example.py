"""PPO, logging through safelog."""

from stable_baselines3 import PPO

from safelog.adapters.sb3 import configure

model = PPO("MlpPolicy", "CartPole-v1", n_steps=256, seed=0)
model.set_logger(configure("runs/sb3", ["stdout", "csv", "tensorboard"]))
model.learn(512)
