import math
import pickle
import subprocess

import numpy as np
import pytest

from safelog import Aggregator, EpisodeTracker, InputError
from safelog.aggregate.reducers import REDUCERS
from tests.episodes import compute_episode_statistics, generate_steps
from tests.support import build_torchrun_command


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("library", ["numpy", "torch", "jax.numpy"])
def test_statistics_match_a_python_loop_across_a_checkpoint(library, seed):
    convert = pytest.importorskip(library).asarray
    steps = generate_steps(seed, 200, keys=["return", "terms/speed"])
    tracker = EpisodeTracker({"return": REDUCERS})
    for index, (rewards, dones) in enumerate(steps):
        nested = {"return": convert(rewards["return"]), "terms": {"speed": rewards["terms/speed"]}}
        tracker.update(nested, convert(dones))
        if index == 123:
            tracker = pickle.loads(pickle.dumps(tracker))
    assert tracker.pop() == pytest.approx(compute_episode_statistics(steps), rel=1e-12)


def test_unfinished_episodes_carry_over_a_pop():
    tracker = EpisodeTracker()
    assert tracker.pop() == {}
    tracker.update([1, 10], [False, False])
    assert tracker.pop() == {}
    tracker.update(np.array([[2], [20]]), np.array([1.0, 0.0]))
    assert tracker.pop() == {"return": 3, "length": 2, "episodes": 1}
    tracker.update([4, 30], [True, True])
    assert tracker.pop() == {"return": 32, "length": 2, "episodes": 2}


def test_nan_reward_affects_only_its_episode():
    tracker = EpisodeTracker()
    tracker.update([math.nan], [True])
    assert math.isnan(tracker.pop()["return"])
    tracker.update([1.0], [True])
    assert tracker.pop()["return"] == 1


def test_update_does_not_wait_for_jax_and_survives_donation(jax):
    @jax.jit
    def compute_slowly(value):
        matrix = jax.lax.fori_loop(
            0, 100, lambda _, a: jax.numpy.tanh(a @ a), np.ones((500, 500)) * value
        )
        return matrix[0, :2] * value

    donate = jax.jit(lambda array: array + 1, donate_argnums=0)
    donate(compute_slowly(1.0)).block_until_ready()
    tracker = EpisodeTracker()
    rewards = compute_slowly(3.0)
    tracker.update(rewards, np.array([False, True]))
    host_rewards = np.ones(2)
    tracker.update(host_rewards, np.array([True, False]))
    assert not rewards.is_ready()
    host_rewards[:] = 100
    donate(rewards)
    assert tracker.pop() == {"return": 3.5, "length": 1.5, "episodes": 2}


@pytest.mark.parametrize(
    ("rewards", "dones", "message"),
    [
        ([1, 2, 3], [0, 0], r"'return' of shape \(2,\)"),
        ([1, 2, 3], [0, 0, 0], r"'dones' of shape \(2,\)"),
        (np.ones((2, 2)), [0, 0], r"shape \(2, 2\)"),
        ({"other": [1, 2]}, [0, 0], r"keys \['return'\], got \['other'\]"),
        ([1, 0], [0.5, -2], "all 0 or 1"),
        ([1, 0], [math.nan, 0], "all 0 or 1"),
        (np.array(["a", "b"]), [0, 0], "real numbers"),
    ],
)
def test_bad_step_raises_and_changes_nothing(rewards, dones, message):
    tracker = EpisodeTracker()
    tracker.update([1, 1], [0, 0])
    with pytest.raises(InputError, match=message):
        tracker.update(rewards, dones)
    tracker.update([1, 1], [1, 1])
    assert tracker.pop() == {"return": 2, "length": 2, "episodes": 2}


def test_reward_key_that_the_result_uses_is_refused():
    with pytest.raises(InputError, match="'length'"):
        EpisodeTracker().update({"length": [1]}, [0])


RANK_PROGRAM = """
import torch.distributed as dist, safelog
dist.init_process_group("gloo")
tracker = safelog.EpisodeTracker()
tracker.update(*[([1, 2, 3], [1, 1, 1]), ([10], [1])][dist.get_rank()])
assert tracker.pop(across_ranks=True) == {"return": 4, "length": 1, "episodes": 4}
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_ranks_pool_their_episodes(tmp_path, torch):
    (tmp_path / "job.py").write_text(RANK_PROGRAM)
    assert subprocess.run([*build_torchrun_command(2), tmp_path / "job.py"]).returncode == 0


def test_skip_nan_omits_nan_from_every_reducer():
    aggregator = Aggregator({"a": REDUCERS, "never": "max"}, skip_nan=True)
    reference = Aggregator({"a": REDUCERS})
    for index in range(600):
        if index == 300:
            aggregator = pickle.loads(pickle.dumps(aggregator))
        aggregator.add({"a": math.nan, "never": math.nan}, weight=5)
        for each in (aggregator, reference):
            each.add({"a": index}, weight=2)
    aggregator.extend({"a": [7, math.nan], "never": [math.nan]})
    reference.extend({"a": [7]})
    assert aggregator.pop() == pytest.approx(reference.pop(), rel=1e-12)
