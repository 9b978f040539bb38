"""play and finished_episodes."""

from __future__ import annotations

import contextlib
import copy
from typing import Any, Callable

from safelog import InputError, evaluation
from safelog.adapters.gymnasium.batches import create_batch
from safelog.validation.scalars import describe_value
from safelog.video import Recording

_NO_STATE: Any = object()


def play(
    env: Any,
    policy: Callable[..., Any],
    episodes: int = 6,
    seed: int = 0,
    *,
    state: Any = _NO_STATE,
    max_steps: int = evaluation.MAX_STEPS,
    value_range: tuple[float, float] | None = None,
) -> Recording:
    """Play evaluation episodes, for `log_video`, `video.write` or `EpochVideo`.

    Global random states, the policy's own state, train and eval modes and normalisation
    statistics are restored afterwards.

    Args:
        env: An environment, a vector environment, or a function that makes one. It is reset, so
            it must not be the one that you train in.
        policy: Takes an observation and returns the action, from numpy, torch or JAX. If it has a
            method `reset`, that is called before each episode.
        episodes: The number of episodes.
        seed: Episode `i` is reset with `seed + i`.
        state: The first state of a recurrent policy, which may be None. The policy then takes
            `(observation, state)` and returns `(action, state)`.
        max_steps: An episode is truncated at this length, with a warning.
        value_range: The frames' values for black and white, if not the defaults.

    Returns:
        The episodes, with their `returns` and `lengths`. If a vector environment renders one
        image for all of its environments, they share one clip.

    Example:
        >>> logger.log_video("eval", play(make_env, policy), step)
    """
    if not callable(policy):
        raise InputError(f"expected a function as the policy, got {describe_value(policy)}")
    config = evaluation.RecordingConfig(episodes, {"value_range": value_range})
    evaluation.prepare_rendering()
    with evaluation.preserve_training_state() as snapshot, contextlib.ExitStack() as stack:
        if isinstance(env, type) or (callable(env) and not hasattr(env, "reset")):
            env = stack.enter_context(contextlib.closing(env()))
        if not hasattr(env, "reset") or hasattr(env, "env_method"):  # That is SB3's VecEnv.
            received = describe_value(env)
            raise InputError(f"expected a Gymnasium environment or a function, got {received}")
        batch = create_batch(env)
        stack.enter_context(evaluation.force_rgb_array_mode(batch.members))
        for member in batch.members:
            for layer in evaluation.list_layers(member):
                if "obs_rms" in vars(layer) or "return_rms" in vars(layer):
                    snapshot.save_objects(layer)
                    vars(layer)["_update_running_mean"] = False
        snapshot.save_policy(policy)

        def create_policy() -> Callable[[Any], Any]:
            if hasattr(policy, "reset"):
                policy.reset()
            return policy if state is _NO_STATE else _bind_state(policy, _copy_state(state))

        return evaluation.record_episodes(batch, create_policy, config, seed, max_steps)


def finished_episodes(info: Any) -> list[dict[str, Any]]:
    """Return `{"return": r, "length": l}` for each episode that ended at this step.

    Args:
        info: What `step` returned: of one environment, of a vector environment in any autoreset
            mode or of version 0.29, of Stable-Baselines3's VecEnv, or of ManiSkill. The environment
            needs RecordEpisodeStatistics, Monitor, or ManiSkill's `record_metrics=True`.

    Returns:
        A list, which is empty if no episode has ended. The returns of several agents are summed.

    Raises:
        InputError: `info` has several lengths, and no mask that says which episodes have ended.

    Example:
        >>> for episode in finished_episodes(info):
        ...     logger.log({"episode": episode}, step)
    """
    return list(evaluation.find_episodes(info).values())


def _copy_state(state: Any) -> Any:
    """Return a copy, since a policy may change its state in place. torch can't copy a graph."""
    if type(state) in (tuple, list):
        return type(state)(map(_copy_state, state))
    return copy.deepcopy(state.detach() if hasattr(state, "detach") else state)


def _bind_state(policy: Callable[..., Any], state: Any) -> Callable[[Any], Any]:
    def select_action(observation: Any) -> Any:
        nonlocal state
        result = policy(observation, state)
        if not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise InputError(f"with state=, expected (action, state), got {describe_value(result)}")
        action, state = result
        return action

    return select_action
