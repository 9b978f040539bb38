import numpy as np
import pytest

pytest.importorskip("stable_baselines3")
import gymnasium
from stable_baselines3 import DQN, PPO
from stable_baselines3.common import logger as host
from stable_baselines3.common import vec_env
from stable_baselines3.common.env_util import make_vec_env

import safelog
from safelog import InputError, SafelogWarning
from safelog.adapters import sb3
from tests.support import load_events, read_mp4_frames, read_tb_image

pytestmark = pytest.mark.filterwarnings("ignore:.*render_mode")


def create_cartpole():
    return gymnasium.make("CartPole-v1")


def make_model(algorithm=PPO):
    env = vec_env.VecNormalize(vec_env.VecFrameStack(make_vec_env(create_cartpole, 2, seed=0), 3))
    options = {"n_steps": 32, "n_epochs": 1} if algorithm is PPO else {"learning_starts": 16}
    return algorithm("MlpPolicy", env, seed=0, **options)


@pytest.mark.parametrize(("algorithm", "configure"), [(PPO, host.configure), (DQN, sb3.configure)])
def test_videos_are_written_without_affecting_training(tmp_path, algorithm, configure):
    results = []
    for name in ("without", "with"):
        model = make_model(algorithm)
        model.set_logger(configure(str(tmp_path / name), ["csv", "tensorboard"]))
        env = vec_env.VecNormalize(make_vec_env(create_cartpole))
        callback = sb3.VideoCallback(env, 64, 2, deterministic=False)
        np.random.seed(0)
        model.learn(192, callback if name == "with" else None)
        points = safelog.read(tmp_path / name / "progress.csv").drop(columns="run")
        results.append((points[~points["key"].str.startswith("time/")], model.env.obs_rms.mean))
    assert len(results[0][0]) > 5
    assert results[0][0].equals(results[1][0])
    assert np.array_equal(results[0][1], results[1][1])
    images = load_events(tmp_path / "with").Images("eval/video")
    assert [image.step for image in images] == [64, 128, 192]
    assert read_tb_image(tmp_path / "with", "eval/video").format == "GIF"
    assert read_mp4_frames(tmp_path / "with" / "videos" / "eval+video-192.mp4").shape[2] == 2 * 604
    assert len(list((tmp_path / "with").rglob("*tfevents*"))) == 1


def test_policy_receives_normalized_observations_and_recurrent_state(tmp_path):
    model = make_model()
    calls = []
    model.set_logger(sb3.configure(tmp_path, []))

    def predict(observation, state, episode_start, deterministic):
        calls.append((observation, state, list(episode_start)))
        return np.zeros(2, int), len(calls)

    model.predict = predict
    model.learn(64, sb3.VideoCallback(make_vec_env(create_cartpole, 2), 64, 2, seed=5))
    stacked = np.concatenate([np.zeros(8), create_cartpole().reset(seed=6)[0]])
    assert calls[0][0][1] == pytest.approx(model.env.normalize_obs(stacked), abs=1e-5)
    assert [call[1:] for call in calls[:2]] == [(None, [True, True]), (1, [False, False])]


def test_passing_training_environment_raises():
    env = create_cartpole()
    model = PPO("MlpPolicy", env)
    for training_env in (env, model.env):
        with pytest.raises(InputError, match="must not be the training one"):
            model.learn(1, sb3.VideoCallback(training_env, 1))


def test_missing_renderer_warns_once_and_training_continues(tmp_path):
    env = create_cartpole()
    model = make_model()
    env.unwrapped.render = lambda: __import__("missing_for_sb3")
    with pytest.warns(SafelogWarning, match="pip install missing_for_sb3") as caught:
        model.learn(128, sb3.VideoCallback(env, 32))
    assert [warning.category for warning in caught].count(SafelogWarning) == 1
    assert model.num_timesteps == 128


def test_maskable_policy_receives_action_masks(tmp_path):
    model = make_model()
    env = create_cartpole()
    received_masks = []
    model.set_logger(sb3.configure(tmp_path, []))
    env.unwrapped.action_masks = lambda: np.array([False, True])

    def predict(observation, state, episode_start, deterministic, action_masks=None):
        received_masks.append(action_masks.tolist())
        return np.ones(1, int), None

    model.predict = predict
    model.learn(64, sb3.VideoCallback(env, 64, 1))
    assert received_masks[0] == [[False, True]]
