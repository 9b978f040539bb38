"""Rolling out episodes in a batch of environments, into a Recording."""

from __future__ import annotations

from typing import Any, Callable, Protocol, Sequence

from safelog.errors import InputError, warn
from safelog.evaluation.episode_statistics import find_episodes
from safelog.evaluation.rendering import report_render_error
from safelog.system.signals import reraise_user_exception, suppress
from safelog.validation.scalars import to_count
from safelog.video import Recording
from safelog.video.recording_config import RecordingConfig

MAX_STEPS = 100_000


class Batch(Protocol):
    """One or more environments that step together.

    Attributes:
        shows_last_frame: False if a step that ends an episode also resets its environment.
    """

    size: int
    fps: float | None
    shows_last_frame: bool

    def reset(self, seed: int) -> Any:
        """Reset environment `i` with `seed + i`, and return the observations."""

    def step(self, action: Any) -> tuple[Any, Sequence[float], Sequence[bool], Any]:
        """Return the observations, the rewards, which episodes ended, and the `info`."""

    def render(self) -> Sequence[Any]:
        """Return a frame for each environment, or a single frame that shows all of them."""


def can_render(config: RecordingConfig, render_frame: Callable[[], Any], hint: str = "") -> bool:
    """Render one frame. If that fails, warn and return False."""
    try:
        config.create_recording().add_frame(0, render_frame())
    except Exception as error:
        reraise_user_exception(error)
        report_render_error(error, hint)
        return False
    return True


def record_episodes(
    batch: Batch,
    create_policy: Callable[[], Callable[[Any], Any]],
    config: RecordingConfig,
    seed: int,
    max_steps: int = MAX_STEPS,
) -> Recording:
    """Run rounds of one episode per environment, since the first to end would be the shortest.

    `create_policy` returns the policy for one round, with its state as at the start of an episode.
    """
    recording = config.create_recording(batch.fps)
    seed = to_count("seed", seed, 0)
    is_rendering = True

    def record_frames(first_episode: int, indices: list[int]) -> None:
        nonlocal is_rendering
        if not (is_rendering and indices):
            return
        try:
            frames = batch.render()
            if len(frames) < batch.size:
                recording.add_shared_frame(frames[0])
            else:
                for index in indices:
                    recording.add_frame(first_episode + index, frames[index])
        except Exception as error:
            reraise_user_exception(error)
            report_render_error(error)
            is_rendering = False
            recording.drop_frames()

    for first_episode in range(0, len(recording), batch.size):
        active = list(range(min(batch.size, len(recording) - first_episode)))
        observation = batch.reset(seed + first_episode)
        policy = create_policy()
        record_frames(first_episode, active)
        for _ in range(to_count("max_steps", max_steps, 1)):
            observation, rewards, dones, info = batch.step(policy(observation))
            statistics = {}
            if any(dones):
                with suppress(InputError):  # The layout is ambiguous, so the rewards are summed.
                    statistics = find_episodes(info)
            for index in active:
                episode = first_episode + index
                recording.returns[episode] += rewards[index]
                recording.lengths[episode] += 1
                # A wrapper may have scaled the rewards, and the statistics are unscaled.
                if statistics.get(index, {}).get("length") == recording.lengths[episode]:
                    recording.returns[episode] = statistics[index]["return"]
            stepped = active
            active = [index for index in active if not dones[index]]
            record_frames(first_episode, stepped if batch.shows_last_frame else active)
            if not active:
                break
        else:
            warn(f"an episode was truncated after max_steps={max_steps}, and so was its return")
    return recording
