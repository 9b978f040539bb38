import ctypes.util
import functools
import importlib.util
import os
import random
import sys
import tracemalloc

import av
import numpy as np
import pytest

pytest.importorskip("gymnasium")
import gymnasium
from gymnasium import spaces, vector, wrappers

import safelog
from safelog import InputError, SafelogWarning, video
from safelog.adapters.gymnasium import finished_episodes, play
from safelog.adapters.tensorboard import SummaryWriter
from safelog.evaluation import prepare_rendering
from safelog.video import spool
from tests.support import read_gif_frames, read_mp4_frames, read_tb_image, run_python

MODES = list(vector.AutoresetMode)


class CountingEnv(gymnasium.Env):
    """Lasts for its seed plus two steps. A frame's red is the seed, and its green the step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    observation_space = spaces.Box(0, 1e6, (2,))
    action_space = spaces.Discrete(3)

    def __init__(self, side=48):
        self.render_mode = None
        self.side = side
        self.episode_seed = 0

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.episode_seed = seed
        self.time = 0
        return np.float32([self.episode_seed, 0]), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        terminated = self.time == self.episode_seed + 2
        return np.float32([self.episode_seed, self.time]), float(action), terminated, False, {}

    def render(self):
        color = (self.episode_seed % 256, self.time % 256, 0)
        return np.full((self.side, self.side, 3), color, "u1") if self.render_mode else None


def list_frame_colors(recording):
    return [[tuple(frame[0, 0, :2]) for frame in clip] for clip in recording]


def test_episode_i_uses_seed_plus_i_and_includes_reset_frame():
    env = CountingEnv()
    recording = play(env, lambda _: 2, episodes=3, seed=1)
    assert (recording.lengths, recording.returns) == ([3, 4, 5], [6, 8, 10])
    assert list_frame_colors(recording) == [
        [(seed, t) for t in range(seed + 3)] for seed in (1, 2, 3)
    ]
    assert env.render_mode is None


@pytest.mark.parametrize("size", [1, 2, 7])
@pytest.mark.parametrize("mode", MODES)
def test_vector_environment_matches_single_environment(mode, size):
    def create_env():
        return vector.SyncVectorEnv([CountingEnv] * size, autoreset_mode=mode)

    recording = play(create_env, lambda o: np.ones(len(o), int), 5)
    single = play(CountingEnv, lambda _: 1, 5)
    assert (recording.lengths, recording.returns) == (single.lengths, single.returns)
    end = -1 if mode is vector.AutoresetMode.SAME_STEP else None  # That mode hides the last frame.
    assert list_frame_colors(recording) == [clip[:end] for clip in list_frame_colors(single)]


def test_torch_and_jax_actions_are_converted(torch, jax):
    for action in (torch.tensor([2]), torch.tensor(2), jax.numpy.array(2), np.array([[2]])):
        assert play(CountingEnv, lambda _, action=action: action, 1).returns == [4]


def test_recurrent_state_is_reset_for_each_episode():
    class StatefulPolicy:
        def __init__(self):
            self.hidden = np.array([7])

        def reset(self):
            self.hidden[:] = 0

        def __call__(self, observation):
            self.hidden += 1
            return int(self.hidden[0] == 1)

    def apply_recurrent_policy(observation, state):
        state += 1
        return int(state[0] == 1), state

    stateful_policy = StatefulPolicy()
    assert play(CountingEnv, stateful_policy, 3).returns == [1, 1, 1]
    assert play(CountingEnv, apply_recurrent_policy, 3, state=np.zeros(1)).returns == [1, 1, 1]
    assert stateful_policy.hidden == [7]


def test_play_does_not_affect_training(torch):
    def run_training(is_recording):
        random.seed(0)
        np.random.seed(0)
        torch.manual_seed(0)
        layers = torch.nn.Linear(2, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout()
        net = torch.nn.Sequential(*layers)
        env = wrappers.NormalizeObservation(CountingEnv())
        evaluation_env = wrappers.NormalizeObservation(CountingEnv())
        evaluation_env.obs_rms = env.obs_rms
        numbers = []

        def select_action(observation):
            net.eval()
            random.random()
            np.random.rand()
            return (net(torch.tensor(observation[None])) + torch.rand(4))[0, :3].argmax()

        for step in range(3):
            numbers += [*env.reset(seed=step)[0], random.random(), np.random.rand()]
            numbers += [net(torch.rand(8, 2)).sum().item(), *layers[1].running_mean.tolist()]
            if is_recording:
                play(evaluation_env, select_action, 2)
        return numbers

    assert run_training(is_recording=True) == run_training(is_recording=False)


def test_return_excludes_reward_scaling():
    env = wrappers.TransformReward(
        wrappers.RecordEpisodeStatistics(CountingEnv()), lambda r: r / 10
    )
    assert play(env, lambda _: 1, 2).returns == [2, 3]


def test_all_writers_use_recording_fps_and_captions(tmp_path):
    recording = play(CountingEnv, lambda _: 1, 2, seed=8)
    with safelog.Logger(tmp_path) as logger:
        logger.log_video("v", recording, 0)
        video.EpochVideo(logger, lambda: recording, key="slow", fps=5, captions=None)(0)
    with SummaryWriter(tmp_path / "writer") as writer:
        writer.add_video("v", recording)
    files = [video.write(tmp_path / "v.mp4", recording), *sorted(tmp_path.glob("videos/*"))]
    rates = [av.open(str(file)).streams.video[0].average_rate for file in files]
    assert rates == [20, 5, 20]
    assert sum(read_gif_frames(read_tb_image(tmp_path / "writer", "v"))[1]) == 12 * 50
    expected = video.grid(list(recording), scale=4, border=2, border_color=90, captions=[10, 11])
    assert np.array_equal(video.grid(recording), expected)
    assert read_mp4_frames(files[0]).shape == expected.shape


@pytest.mark.parametrize(("side", "tile", "fps"), [(6, 192, 8), (64, 192, 20), (1000, 334, 20)])
def test_default_scale_and_fps_depend_on_frame_size(side, tile, fps):
    recording = play(CountingEnv(side), lambda _: 1)
    assert video.grid(recording).shape[2] == 3 * (tile + 4)
    assert recording.choose_options()["fps"] == fps


def test_memory_is_bounded_for_long_episode(monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1 << 20)
    tracemalloc.start()
    recording = play(CountingEnv(100), lambda _: 1, 1, seed=1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 << 20  # The frames have 30 MB.
    assert list_frame_colors(recording)[0][-1] == (1000 % 256, 1002 % 256)


def test_episode_is_truncated_at_max_steps():
    with pytest.warns(SafelogWarning, match="truncated"):
        assert play(CountingEnv, lambda _: 1, 1, seed=99, max_steps=5).lengths == [5]


def test_missing_renderer_warns_once_without_raising(tmp_path, monkeypatch):
    monkeypatch.setattr(CountingEnv, "render", lambda _: __import__("no_such_renderer"))
    with pytest.warns(SafelogWarning) as caught, safelog.Logger(tmp_path) as logger:
        for step in range(3):
            recording = play(CountingEnv, lambda _: 1, 2)
            logger.log_video("v", recording, step)
    assert ["pip install no_such_renderer" in str(warning.message) for warning in caught] == [
        True,
        False,
    ]
    assert recording.returns == [2, 3]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux runs with no display")
def test_headless_backends_do_not_override_user_settings(monkeypatch):
    monkeypatch.setattr(os, "environ", {"SDL_VIDEODRIVER": "mine"})
    prepare_rendering()
    assert (os.environ["SDL_VIDEODRIVER"], os.environ["PYGLET_HEADLESS"]) == ("mine", "1")
    monkeypatch.setattr(os, "environ", {"DISPLAY": ":0"})
    prepare_rendering()
    assert os.environ == {"DISPLAY": ":0"}


def test_cartpole_renders_without_display_or_render_mode():
    code = """
        import os
        [os.environ.pop(name, None) for name in ("DISPLAY", "SDL_VIDEODRIVER")]
        import gymnasium, safelog
        from safelog.adapters.gymnasium import play
        print(safelog.video.grid(play(gymnasium.make("CartPole-v1"), lambda _: 0, 1)).shape)
    """
    assert run_python(code).stdout.strip() == "(12, 452, 604, 3)"


@pytest.mark.parametrize("is_vector_wrapper", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_finished_episodes_supports_all_autoreset_modes(mode, is_vector_wrapper):
    def create_env():
        return (
            CountingEnv() if is_vector_wrapper else wrappers.RecordEpisodeStatistics(CountingEnv())
        )

    env = vector.SyncVectorEnv([create_env] * 3, autoreset_mode=mode)
    env = wrappers.vector.RecordEpisodeStatistics(env) if is_vector_wrapper else env
    env.reset(seed=[0, 5, 0])
    assert finished_episodes(env.step(np.array([1, 1, 2]))[-1]) == []
    info = env.step(np.array([1, 1, 2]))[-1]
    assert finished_episodes(info) == [{"return": 2, "length": 2}, {"return": 4, "length": 2}]
    with pytest.raises(InputError, match="finished_episodes"):
        safelog.Logger(sinks=[]).log(info, 0)


def test_finished_episodes_supports_single_legacy_and_sb3_infos():
    single_info = {"episode": {"r": np.float32([2.5]), "l": np.int32([3]), "t": np.float32([1])}}
    legacy_info = {
        "final_info": np.array([None, single_info]),
        "_final_info": np.array([False, True]),
    }
    for info in (single_info, legacy_info, [{}, {"TimeLimit.truncated": False}, single_info]):
        assert repr(finished_episodes(info)) == "[{'return': 2.5, 'length': 3}]"
    assert finished_episodes({}) == finished_episodes({"episode": 5}) == []


@pytest.mark.parametrize("form", ["method", "lambda", "partial"])
def test_agent_state_is_restored_for_each_callable_type(torch, form):
    class Agent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.rng = np.random.default_rng(0)
            self.space = spaces.Discrete(99, seed=0)
            self.calls = 0
            self.samples = []
            self.memory = {"h": np.zeros(1)}

        def act(self, observation):
            assert not self.training
            self.calls += 1
            self.samples.append(self.space.sample())
            self.memory["h"] += 1
            return int(self.rng.integers(3))

        def get_state(self):
            draws = self.rng.random(), self.space.sample()
            return self.calls, self.samples, self.memory["h"].item(), self.training, draws

    agent = Agent()
    forms = {"method": agent.act, "lambda": lambda o: agent.act(o)}
    play(CountingEnv, forms.get(form, functools.partial(agent.act)), 2)
    assert agent.get_state() == Agent().get_state()


def test_render_error_during_rollout_discards_all_frames(tmp_path):
    env = CountingEnv()
    env.render = lambda: np.full((4, 4, 3), 1 // (env.episode_seed - 1) * 0, "u1")
    with pytest.warns(SafelogWarning, match="ZeroDivisionError"):
        recording = play(env, lambda _: 1, 3)
    assert recording.returns == [2, 3, 4]
    with pytest.raises(InputError, match="rendering failed"):
        video.write(tmp_path / "v.mp4", recording)


def test_tuple_and_float_actions_are_converted():
    assert play(CountingEnv, lambda _: (np.array(2), None), 1).returns == [4]
    pendulum = gymnasium.make("Pendulum-v1", max_episode_steps=2)
    assert play(pendulum, lambda _: 0.5, 1).lengths == [2]
    with pytest.raises(InputError, match=r"expected \(action, state\)"):
        play(CountingEnv, lambda *_: 1, state=None)


class ModeArgumentEnv(CountingEnv):
    """Has the `render` of gym 0.21, which returns an array only on request."""

    def render(self, mode="human"):
        return super().render() if mode == "rgb_array" else True


@pytest.mark.parametrize("is_vector", [False, True])
def test_play_passes_the_render_mode_argument_through_wrappers(is_vector):
    inner = ModeArgumentEnv()
    env = wrappers.TimeLimit(inner, 100)
    if is_vector:
        recording = play(vector.SyncVectorEnv([lambda: env]), lambda _: np.array([0]), episodes=1)
    else:
        recording = play(env, lambda _: 0, episodes=1)
    assert list_frame_colors(recording) == [[(0, 0), (0, 1), (0, 2)]]
    assert inner.render() is True


@pytest.mark.skipif(not ctypes.util.find_library("GLU"), reason="needs Mesa")
def test_optimizer_can_be_created_after_rendering_with_mesa(torch):
    if not importlib.util.find_spec("lbforaging"):
        pytest.skip("needs lbforaging")
    code = """
        import gymnasium, lbforaging, torch
        from safelog.adapters.gymnasium import play

        env = gymnasium.make("Foraging-5x5-2p-1f-v3")
        recording = play(env, lambda _: (0, 0), episodes=2)
        torch.optim.Adam([torch.zeros(1, requires_grad=True)])
        print([next(iter(clip)).shape for clip in recording])
    """
    assert run_python(code).stdout == "[(256, 256, 3), (256, 256, 3)]\n"
