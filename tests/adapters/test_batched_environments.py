"""Simulators that step a whole batch, as ManiSkill and Isaac Lab do."""

import numpy as np
import pytest

pytest.importorskip("gymnasium")
import gymnasium
from gymnasium import spaces

from safelog import InputError, SafelogWarning, video
from safelog.adapters.gymnasium import finished_episodes, play
from tests.support import read_mp4_frames

MASK = [False, True, False, True]
IMAGE = np.zeros((240, 320, 3), "u1")
IMAGE[:120, :, 0] = 200
IMAGE[:, :160, 2] = 200


class BatchedEnv(gymnasium.Env):
    """Environment `i` lasts for `i + 2` steps, and is reset in the step that ends it."""

    observation_space = spaces.Box(0, 9, (1,))

    def __init__(self, render, num_envs=4):
        self.num_envs = num_envs
        self.single_action_space = spaces.Discrete(2)
        self.render = lambda: render(self.lengths)

    def reset(self, *, seed=None, options=None):
        self.lengths = np.zeros(self.num_envs, int)
        return np.zeros((self.num_envs, 1), "f4"), {}

    def step(self, action):
        self.lengths = self.lengths + 1
        dones = self.lengths == np.arange(self.num_envs) + 2
        info = {"episode": {"return": 10.0 * self.lengths, "episode_len": self.lengths}}
        if dones.any():
            info = {"final_info": info, "_final_info": dones}
            self.lengths = np.where(dones, 0, self.lengths)
        rewards = np.ones(self.num_envs)
        return np.zeros((self.num_envs, 1), "f4"), rewards, dones, dones & False, info


def render_batch(lengths):
    """Red is the environment's index, and green the step."""
    colors = [(index, length, 0) for index, length in enumerate(lengths)]
    return np.stack([np.full((8, 8, 3), color, "u1") for color in colors])


@pytest.fixture(params=["numpy", "torch"])
def to_array(request):
    return pytest.importorskip(request.param).asarray


@pytest.mark.parametrize("keys", [("r", "l"), ("return", "episode_len")])
def test_outer_mask_selects_finished_episodes(to_array, keys):
    statistics = dict(zip(keys, [to_array([1.0, 2, 3, 4]), to_array([5, 6, 7, 8])]))
    info = {"final_info": {"episode": statistics}, "_final_info": to_array(MASK)}
    expected = [{"return": 2, "length": 6}, {"return": 4, "length": 8}]
    assert finished_episodes(info) == expected
    assert finished_episodes({**info, "episode": statistics}) == expected


@pytest.mark.parametrize("size", [1, 4])
def test_running_totals_are_not_finished_episodes(size):
    statistics = {"return": np.ones(size), "episode_len": np.ones(size, int)}
    assert finished_episodes({"episode": statistics}) == []
    assert finished_episodes({"episode": statistics, "_episode": np.ones(size, bool)}) == []


def test_ambiguous_info_layouts_raise():
    batch = {"episode": {"r": np.ones(4), "l": np.full(4, 5)}}
    for info in (batch, {"final_info": batch}, [batch] * 4):
        with pytest.raises(InputError, match="no mask"):
            finished_episodes(info)
    with pytest.raises(InputError, match="first axis of 2"):
        finished_episodes({**batch, "_episode": np.array([True, False])})
    with pytest.raises(InputError, match="but not 'l'"):
        finished_episodes({"episode": {"r": 1.0}})
    assert len(finished_episodes({**batch, "_episode": MASK})) == 2


def test_agent_returns_are_summed():
    expected = [{"return": 3, "length": 5}]
    single = {"episode": {"r": np.array([1.0, 2]), "l": 5}}
    batch = {"episode": {"r": np.array([[9.0, 9], [1, 2]]), "l": np.array([9, 5])}}
    assert finished_episodes(single) == finished_episodes([{}, single]) == expected
    assert finished_episodes({**batch, "_episode": np.array([False, True])}) == expected


@pytest.mark.parametrize("image", [IMAGE, IMAGE[None], IMAGE.transpose(2, 0, 1).copy()])
def test_shared_image_produces_one_clip(tmp_path, to_array, image):
    recording = play(BatchedEnv(lambda _: to_array(image)), lambda _: np.zeros(4), episodes=6)
    assert recording.returns == [20, 30, 40, 50, 20, 30]
    assert len(recording) == 6
    frames = video.grid(recording, border=0)
    assert frames.shape == (5 + 3, 240, 320, 3)
    assert (frames == IMAGE).all()
    assert read_mp4_frames(video.write(tmp_path / "v.mp4", recording)).shape == (8, 244, 324, 3)


def test_image_batch_produces_one_clip_per_episode(to_array):
    env = BatchedEnv(lambda lengths: to_array(render_batch(lengths)))
    recording = play(env, lambda _: np.zeros(4), episodes=4)
    colors = [[tuple(frame[0, 0, :2]) for frame in clip] for clip in recording]
    assert colors == [[(index, step) for step in range(index + 2)] for index in range(4)]


def test_wrapped_environment_with_num_envs_is_detected_as_batch():
    env = BatchedEnv(lambda _: IMAGE)
    del env.single_action_space
    assert play(gymnasium.Wrapper(env), lambda _: np.zeros(4), 4).lengths == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("shape", "message"), [((5, 8, 8, 3), "each of 3 environments"), ((3, 8, 8), "one CHW image")]
)
def test_invalid_render_shape_warns_and_records_no_video(shape, message):
    env = BatchedEnv(lambda _: np.zeros(shape, "u1"), num_envs=3)
    with pytest.warns(SafelogWarning, match=message):
        recording = play(env, lambda _: np.zeros(3), episodes=3)
    assert recording.lengths == [2, 3, 4]
    with pytest.raises(InputError, match="rendering failed"):
        video.grid(recording)


@pytest.mark.parametrize(
    ("render", "frame_shape"), [(lambda _: IMAGE, (244, 324, 3)), (render_batch, (428, 392, 3))]
)
def test_video_callback_records_a_batched_simulator(tmp_path, render, frame_shape):
    sb3 = pytest.importorskip("stable_baselines3")
    from safelog.adapters.sb3 import VideoCallback

    class SimulatorVecEnv(sb3.common.vec_env.VecEnv):
        """Like Isaac Lab's wrapper, it forwards `render`, and takes only a list of indices."""

        close = set_attr = env_is_wrapped = step_async = lambda *_: None

        def __init__(self):
            self.env = BatchedEnv(render)
            super().__init__(4, self.env.observation_space, self.env.single_action_space)

        def reset(self):
            return self.env.reset()[0]

        def step_wait(self):
            observations, rewards, dones, _, _ = self.env.step(None)
            return observations, rewards, dones, [{} for _ in dones]

        def get_attr(self, name, indices=None):
            return [getattr(self.env, name)] * (4 if indices is None else len(indices))

        def env_method(self, name):
            return getattr(self.env, name)()

    model = sb3.PPO("MlpPolicy", SimulatorVecEnv(), n_steps=2, batch_size=8, n_epochs=1)
    model.learn(8, VideoCallback(SimulatorVecEnv(), 8, 4, directory=tmp_path))
    assert read_mp4_frames(tmp_path / "videos" / "eval+video-8.mp4").shape == (5, *frame_shape)
