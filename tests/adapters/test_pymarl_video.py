"""The hosts can't be installed, so these runners only mimic their interface."""

import functools
import logging
import sys
import types

import numpy as np
import pytest

from safelog import InputError, SafelogWarning
from safelog.adapters.pymarl import Logger
from tests.support import load_events, read_gif_frames, read_tb_image


class FakeEnv:
    """Like Level-Based Foraging, it returns a frame only for mode="rgb_array"."""

    metadata = {"render_fps": 5}  # noqa: RUF012

    def reset(self):
        self.time = 0

    def render(self, mode="human"):
        return np.full((200, 200, 3), 50 * self.time, "u1") if mode == "rgb_array" else True


class Wrapper:
    def __init__(self):
        self._env = FakeEnv()
        self.is_closed = False

    def reset(self):
        self._env.reset()

    def step(self):
        self._env.time += 1
        return np.random.rand()

    def render(self):
        self._env.render()


class EpisodeRunner:
    def __init__(self, args, logger):
        self.args = args
        self.logger = logger
        self.env = Wrapper()
        self.t_env = 0

    def setup(self, scheme, groups, preprocess, mac):
        self.new_batch = functools.partial(dict, scheme, groups, 1, preprocess=preprocess)
        self.mac = mac
        self.n_agents = self.args.n_agents

    def run(self, test_mode=False):
        self.env.reset()
        self.t = 3
        self.mac.hidden_states += 1
        self.mac.action_selector.epsilon /= 2
        rewards = np.array([self.env.step() for _ in range(self.t)])
        self.t_env += 0 if test_mode else self.t
        state = self.mac.hidden_states + self.mac.action_selector.epsilon
        self.logger.log_stat("number", rewards.sum() + state, self.t_env)
        return {"reward": rewards}

    def close_env(self):
        self.env.is_closed = True


def run_training(directory, monkeypatch, **options):
    runners = types.SimpleNamespace(REGISTRY={"episode": EpisodeRunner})
    monkeypatch.setitem(sys.modules, "runners", runners)
    monkeypatch.setattr(EpisodeRunner, "__module__", "runners.episode_runner")
    np.random.seed(0)
    logger = Logger(logging.getLogger())
    logger.setup_tb(directory)
    runner = EpisodeRunner(types.SimpleNamespace(env_args={}), logger)
    if options:
        logger.record_tests(runner, **options)
    runner.args.n_agents = 2  # The hosts set it after they make the runner.
    selector = types.SimpleNamespace(epsilon=1)
    runner.setup({}, {}, {}, types.SimpleNamespace(hidden_states=0, action_selector=selector))
    for _ in range(3):
        runner.run()
        runner.run(test_mode=True)
        runner.run(test_mode=True)
    runner.close_env()
    assert runner.env.is_closed
    return logger.stats


def test_alternate_intervals_are_recorded_without_affecting_training(tmp_path, monkeypatch):
    assert run_training(tmp_path, monkeypatch, episodes=2, every=2) == run_training(
        tmp_path / "no", monkeypatch
    )
    assert [image.step for image in load_events(tmp_path).Images("test_video")] == [3, 9]
    frames, durations = read_gif_frames(read_tb_image(tmp_path, "test_video"))
    assert frames[:, 100, 100, 0].tolist() == pytest.approx([0, 50, 100, 150], abs=5)
    assert durations == [200] * 4


def test_frame_option_replaces_default_rendering(tmp_path, monkeypatch):
    run_training(
        tmp_path, monkeypatch, frame=lambda env: np.eye(4, dtype=bool)[[env._env.time] * 4]
    )
    assert len(read_gif_frames(read_tb_image(tmp_path, "test_video"))[0]) == 4


def test_render_error_is_reported_at_setup(tmp_path, monkeypatch):
    def raise_display_error(self, mode):
        raise RuntimeError("Cannot connect to the display")

    monkeypatch.setattr(FakeEnv, "render", raise_display_error)
    with pytest.warns(SafelogWarning, match="apt-get install libegl1") as caught:
        assert run_training(tmp_path, monkeypatch, every=1) == run_training(
            tmp_path / "no", monkeypatch
        )
    assert len(caught) == 1


def test_options_are_validated_at_setup_and_applied_to_frames(tmp_path, monkeypatch):
    for options in ({"fsp": 3}, {"fps": 0}, {"rows": 1, "columns": 2}, {"value_range": 3}):
        with pytest.raises(InputError):
            run_training(tmp_path / "no", monkeypatch, **options)
    run_training(
        tmp_path, monkeypatch, frame=lambda _: np.zeros((200, 200, 3)), value_range=(-1, 1)
    )
    frames, _ = read_gif_frames(read_tb_image(tmp_path, "test_video"))
    assert frames[0, 100, 100, 0] == pytest.approx(128, abs=5)
