"""32-bit steps that overflow are corrected, and a restart or a rollback is left as it is."""

import numpy as np
import pytest

import safelog
from safelog import SafelogWarning
from safelog.adapters.tensorboard import SummaryWriter
from tests.support import load_events, read_jsonl_rows, read_tb_scalars

STEPS = [index * 700_000_000 for index in range(9)]


def wrap_steps(steps, dtype="int32"):
    return np.array(steps, np.int64).astype(dtype)


def read_steps(directory, key="a"):
    return [step for step, _ in read_tb_scalars(directory)[key]]


def log_steps(logger, raw_steps, chunk_size, key="a"):
    """Use `log` if `chunk_size` is 1, and else `log_series`."""
    for start in range(0, len(raw_steps), chunk_size):
        chunk = raw_steps[start : start + chunk_size]
        if chunk_size == 1:
            logger.log({key: 1.0}, chunk[0])
        else:
            logger.log_series({key: np.ones(len(chunk))}, chunk)


@pytest.mark.parametrize("chunk_size", [1, 2, 9])
@pytest.mark.parametrize("dtype", ["int32", "uint32"])
@pytest.mark.parametrize("library", ["numpy", "torch", "jax.numpy"])
def test_overflow_is_corrected_with_one_warning(tmp_path, library, dtype, chunk_size):
    raw_steps = pytest.importorskip(library).asarray(wrap_steps(STEPS, dtype))
    with pytest.warns(SafelogWarning, match="32-bit") as caught, safelog.Logger(tmp_path) as logger:
        log_steps(logger, raw_steps, chunk_size)
    assert len(caught) == 1
    assert read_steps(tmp_path) == STEPS
    pytest.importorskip("pandas")
    assert safelog.read(tmp_path)["step"].tolist() == STEPS


@pytest.mark.filterwarnings("ignore:the step has overflowed")
@pytest.mark.parametrize("chunk_size", [1, 7, 10_000])
@pytest.mark.parametrize("dtype", ["int32", "uint32"])
@pytest.mark.parametrize(
    "steps",
    [
        pytest.param(STEPS + STEPS, id="restart after overflow"),
        pytest.param([*range(0, 3 * 10**9, 10**7), 0, 10**7], id="restart past 2**31"),
        pytest.param([*range(0, 5 * 10**9, 10**7), 1, 2], id="restart at another step"),
        pytest.param([*range(0, 4 * 10**9, 10**7), 5 * 10**8], id="long rollback"),
        pytest.param([*range(0, 6 * 10**9, 10**7), 5 * 10**9], id="rollback after overflow"),
        pytest.param([*range(0, 5 * 10**9, 10**7), 4 * 10**9], id="rollback across overflow"),
        pytest.param([index * 2**30 for index in range(10)], id="overflow to exactly 0"),
        pytest.param([3 * 10**9, 3 * 10**9 + 5], id="start past 2**31"),
        pytest.param(
            np.random.default_rng(0).integers(0, 2**24, 1500).cumsum().tolist(), id="irregular"
        ),
    ],
)
def test_true_steps_are_recovered(tmp_path, steps, dtype, chunk_size):
    with safelog.Logger(sinks=[safelog.sinks.JsonlSink(tmp_path / "m.jsonl")]) as logger:
        log_steps(logger, wrap_steps(steps, dtype), chunk_size)
    assert [row["_step"] for row in read_jsonl_rows(tmp_path / "m.jsonl")] == steps


@pytest.mark.parametrize("chunk_size", [1, 9])
@pytest.mark.parametrize(
    "raw_steps",
    [
        wrap_steps([-3, -2, 0, 2 * 10**9, 0, 5, -1]),
        wrap_steps([0, 10**6, 4 * 10**9, 5], "int64"),
        [2**31 - 1, -(2**31)],
    ],
)
def test_other_steps_are_unchanged_and_do_not_warn(tmp_path, raw_steps, chunk_size):
    with safelog.Logger(tmp_path) as logger:
        log_steps(logger, raw_steps, chunk_size)
    assert read_steps(tmp_path) == list(raw_steps)


def test_overflow_is_tracked_per_key(tmp_path):
    frames = list(range(0, 9 * 10**9, 10**7))
    with pytest.warns(SafelogWarning, match="32-bit"), SummaryWriter(tmp_path) as writer:
        for update, raw_step in enumerate(wrap_steps(frames)):
            writer.add_scalar("by_frame", 1, raw_step)
            writer.add_scalar("by_update", 1, np.int32(update))
    assert read_steps(tmp_path, "by_frame") == frames
    assert read_steps(tmp_path, "by_update") == list(range(len(frames)))


def test_second_series_starts_at_same_offset_as_first(tmp_path):
    with pytest.warns(SafelogWarning, match="32-bit"), safelog.Logger(tmp_path) as logger:
        for key in "ab":
            log_steps(logger, wrap_steps(STEPS[1:7]), 9, key)
    assert read_steps(tmp_path, "b") == STEPS[1:7]


def test_media_and_new_keys_use_overflow_offset_of_scalars(tmp_path):
    with pytest.warns(SafelogWarning, match="32-bit"), safelog.Logger(tmp_path) as logger:
        for index, raw_step in enumerate(wrap_steps(STEPS)):
            if index in (1, 8):
                logger.log_image("image", np.zeros((8, 8, 3)), raw_step)
            logger.log({"a": 1}, raw_step)
        logger.log({"late": 1}, raw_step)
        logger.log_video("video", np.zeros((2, 8, 8, 3)), raw_step)
    assert [image.step for image in load_events(tmp_path).Images("image")] == [STEPS[1], STEPS[8]]
    assert read_steps(tmp_path, "late") == [STEPS[8]]
    assert (tmp_path / "videos" / "video-5600000000.mp4").exists()


def test_steps_that_jax_is_still_computing_are_corrected(tmp_path, jax):
    @jax.jit
    def advance_step(step, matrix):
        product = jax.lax.fori_loop(0, 20, lambda _, result: result @ matrix, matrix)
        return step + 700_000_000 + product.sum().astype("int32")

    step = jax.numpy.int32(0)
    matrix = jax.numpy.zeros((300, 300))
    with pytest.warns(SafelogWarning, match="32-bit"), safelog.Logger(tmp_path) as logger:
        for _ in STEPS:
            logger.log({"a": 1}, step)
            step = advance_step(step, matrix)
    assert read_steps(tmp_path) == STEPS


def test_point_is_written_when_warning_raises(tmp_path):
    with safelog.Logger(tmp_path) as logger, pytest.raises(SafelogWarning):
        log_steps(logger, wrap_steps(STEPS), 1)
    assert read_steps(tmp_path) == STEPS[:5]
