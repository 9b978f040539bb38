import pickle
import tracemalloc

import numpy as np
import pytest

import safelog
from safelog import InputError, SafelogWarning
from safelog.video import EpisodeRecorder, spool
from tests.episodes import VideoCollector
from tests.support import read_mp4_frames

LENGTHS = np.array([3, 5, 4, 2, 6])


def run_steps(recorder, steps, render):
    """Environment `i` resets every LENGTHS[i] steps. Return the steps at which it was rendered."""
    rendered_steps = []
    for step in steps:

        def render_step(step=step):
            rendered_steps.append(step)
            return render(step)

        recorder.update(render_step, step % LENGTHS == 0, step)
    return rendered_steps


def render_batch(step):
    return np.full((len(LENGTHS), 8, 8, 3), step, np.uint8)


@pytest.mark.parametrize("convert", [np.asarray, list, lambda batch: batch.transpose(0, 3, 1, 2)])
def test_next_whole_episode_of_each_environment_is_recorded(convert):
    recorder = EpisodeRecorder(logger := VideoCollector(), "video", every=31, episodes=3)
    rendered_steps = run_steps(recorder, range(1, 75), lambda step: convert(render_batch(step)))
    assert logger.videos == [
        (31, [[33, 34, 35], [35, 36, 37, 38, 39], [32, 33, 34, 35]]),
        (62, [[63, 64, 65], [65, 66, 67, 68, 69], [64, 65, 66, 67]]),
    ]
    assert rendered_steps == [*range(32, 40), *range(63, 70)]


def test_one_image_for_all_environments_gives_one_clip():
    recorder = EpisodeRecorder(logger := VideoCollector(), "video", every=31)
    run_steps(recorder, range(1, 50), lambda step: render_batch(step)[0])
    assert logger.videos == [(31, [[33, 34, 35]])]


def test_grid_is_written_as_an_mp4(tmp_path):
    with safelog.Logger(tmp_path) as logger:
        recorder = EpisodeRecorder(
            logger, "train", every=100, episodes=9, scale=4, columns=5, border=0
        )
        run_steps(recorder, range(20), lambda step: render_batch(40 * step))
    frames = read_mp4_frames(tmp_path / "videos" / "train-0.mp4")
    assert frames.shape == (6, 32, 5 * 32, 3)
    assert np.allclose(frames[:, 16, 4 * 32 + 16, 0], [0, 40, 80, 120, 160, 200], atol=4)


def test_render_error_warns_once_and_a_later_recording_works():
    def render(step):
        if step < 50:
            raise RuntimeError("no camera")
        return render_batch(step)

    recorder = EpisodeRecorder(logger := VideoCollector(), "video", every=20, episodes=1)
    with pytest.warns(SafelogWarning, match="no camera") as caught:
        run_steps(recorder, range(1, 70), render)
    assert len(caught) == 1
    assert logger.videos == [(60, [[60, 61, 62]])]


def test_recorder_pickled_during_a_recording_starts_it_again():
    recorder = EpisodeRecorder(VideoCollector(), "video", every=31, episodes=1)
    run_steps(recorder, range(1, 35), render_batch)
    recorder = pickle.loads(pickle.dumps(recorder))
    run_steps(recorder, range(35, 45), render_batch)
    assert recorder._logger.videos == [(35, [[36, 37, 38]])]


def test_endless_episode_is_truncated():
    recorder = EpisodeRecorder(logger := VideoCollector(), "video", 100, episodes=1, max_length=3)
    with pytest.warns(SafelogWarning, match="max_length=3"):
        for step in range(10):
            recorder.update(lambda step=step: render_batch(step)[:1], [step == 0], step)
    assert logger.videos == [(0, [[0, 1, 2]])]


def test_memory_is_flat_in_the_episode_length(monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1 << 16)
    rng = np.random.default_rng(0)
    recorder = EpisodeRecorder(VideoCollector(), "video", every=10_000, episodes=1)
    tracemalloc.start()
    for step in range(500):  # 6 MB of noise.
        recorder.update(
            lambda: rng.integers(256, size=(1, 64, 64, 3), dtype="u1"), [not step], step
        )
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size < 2e6


def test_bad_arguments_raise_before_any_recording():
    with pytest.raises(InputError, match="colums"):
        EpisodeRecorder(VideoCollector(), "video", 10, colums=2)
    with pytest.raises(InputError, match="function as render"):
        EpisodeRecorder(VideoCollector(), "video", 10).update(render_batch(0), [True], 1)
