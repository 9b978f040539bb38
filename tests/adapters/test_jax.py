import json

import numpy as np
import pytest

pytest.importorskip("jax")
import jax
import jax.numpy as jnp

import safelog
from safelog import InputError, SafelogWarning, results
from safelog.adapters.jax import SeedLogger
from tests.support import read_tb_scalars, run_python

SEEDS = [30, 1, 20]
UPDATES = 6


def read_history(directory):
    rows = safelog.read(directory)[["run", "key", "step", "value"]].itertuples(index=False)
    return {(run, key, step): value for run, key, step, value in rows}


@pytest.mark.parametrize("seed", range(3))
def test_log_and_log_series_write_masked_means(tmp_path, seed):
    rng = np.random.default_rng(seed)
    done = rng.random((len(SEEDS), UPDATES, 2, 2)) < 0.25
    returns = np.where(done[..., None], rng.normal(size=(*done.shape, 3)), np.nan).astype("f4")
    losses = rng.random((len(SEEDS), UPDATES), "f4")
    steps = 100 * np.arange(UPDATES)
    expected = {}
    for index, update in np.ndindex(losses.shape):
        run = f"seed{SEEDS[index]}"
        step = steps[update]
        expected[run, "loss", step] = losses[index, update]
        if (ended := returns[index, update][done[index, update]]).size:
            expected[run, "info/return", step] = ended.mean(dtype="f8")
    assert losses.size < len(expected) < 2 * losses.size

    with SeedLogger(tmp_path / "live", SEEDS) as logger:

        def train_seed(index, *data):
            def log_update(_, row):
                step, loss, update_returns, mask = row
                logger.log({"loss": loss, "info": {"return": update_returns}}, step, index, mask)
                return None, None

            jax.lax.scan(log_update, None, (steps, *data))

        with jax.checking_leaks():
            jax.jit(jax.vmap(train_seed))(jnp.arange(len(SEEDS)), losses, returns, done)
    with SeedLogger(tmp_path / "after", jnp.array(SEEDS)) as logger:
        logger.log_series({"loss": losses, "info": {"return": jnp.array(returns)}}, steps, done)
    for name in ("live", "after"):
        assert read_history(tmp_path / name) == pytest.approx(expected, rel=1e-12)
        assert [step for step, _ in read_tb_scalars(tmp_path / name / "seed1")["loss"]] == list(
            steps
        )


def test_seeds_are_pooled_and_console_prints_their_mean(tmp_path, capsys):
    for lr in (1, 2):
        with SeedLogger(tmp_path / f"lr{lr}", range(4), {"lr": lr, "seed": 42}) as logger:
            jax.vmap(lambda i, lr=lr: logger.log({"return": lr * i}, 5, i))(jnp.arange(4))
    lines = [line.partition(" ")[2] for line in capsys.readouterr().out.splitlines()]
    assert lines == ["step 5 | return 1.5", "step 5 | return 3"]
    scores = results.scores(tmp_path, "return")
    assert scores[["value", "n"]].to_numpy().tolist() == [[1.5, 4], [3, 4]]
    config = json.loads((tmp_path / "lr1" / "seed3" / "safelog.json").read_text())["config"]
    assert config == {"lr": 1, "base_seed": 42, "seed": 3}


def test_per_key_masks_and_per_seed_steps_are_applied(tmp_path):
    values = np.arange(8.0).reshape(2, 2, 2)
    with SeedLogger(tmp_path, [0, 1]) as logger:
        logger.log_series({"a": values, "b": values}, [[1, 2], [3, 4]], {"a": values > 4})
        for step in (8, 9):
            jax.jit(lambda step: logger.log({"c": 1.0}, step, 0, mask=step % 2 == 0))(step)
    b = {(f"seed{n // 2}", "b", n + 1): 2 * n + 0.5 for n in range(4)}
    a = {("seed1", "a", 3): 5, ("seed1", "a", 4): 6.5}
    assert read_history(tmp_path) == {**a, **b, ("seed0", "c", 8): 1}


def test_invalid_arguments_raise_descriptive_errors(tmp_path):
    for seeds in (4, [1, 1], [], jax.random.split(jax.random.PRNGKey(0), 3), [0.5]):
        with pytest.raises(InputError, match="distinct whole numbers"):
            SeedLogger(tmp_path, seeds)
    with SeedLogger(tmp_path, [10, 20]) as logger:
        with pytest.raises(InputError, match="not the seeds"):
            logger.log({"a": 1}, 0, 10)
        with pytest.raises(InputError, match=r"'a'.*doesn't start with the mask's"):
            jax.jit(lambda x: logger.log({"a": x}, 0, 0, x[:2] > 0))(jnp.ones(3))
        with pytest.raises(InputError, match="one step and one index"):
            jax.jit(lambda x: logger.log({"a": 1}, 0, x))(jnp.arange(2))
        with pytest.raises(
            InputError, match=r"seeds and updates, \(2, 3\), got the shape \(3, 2\)"
        ):
            logger.log_series({"a": np.ones((3, 2))}, range(3))


def test_open_file_limit_is_raised_for_many_seeds(tmp_path):
    code = """
        import resource, sys, numpy
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 1000))
        from safelog.adapters.jax import SeedLogger
        with SeedLogger(sys.argv[1], range(40)) as logger:
            logger.log_series({"a": numpy.ones((40, 2))}, [0, 1])
        SeedLogger(sys.argv[1], range(400))
    """
    assert "400 seeds need 4200 open files" in run_python(code, tmp_path, check=False).stderr
    assert len(read_history(tmp_path)) == 80


def test_overflowed_steps_are_corrected_with_per_update_mask(tmp_path):
    steps = jnp.arange(6) * 2**30
    with pytest.warns(SafelogWarning, match="32-bit"), SeedLogger(tmp_path, [0]) as logger:
        logger.log_series({"after": np.ones((1, 6))}, steps, mask=np.arange(6) != 1)
        jax.lax.scan(lambda _, step: (None, logger.log({"live": 1}, step, 0)), None, steps)
    actual = [(key, step / 2**30) for _, key, step in read_history(tmp_path)]
    assert actual == [("after", n) for n in (0, 2, 3, 4, 5)] + [("live", n) for n in range(6)]


def test_overflow_warns_once_for_all_seeds_and_applies_to_media(tmp_path):
    steps = jnp.arange(9) * 700_000_000
    with pytest.warns(SafelogWarning) as caught, SeedLogger(tmp_path, [0, 1]) as logger:
        logger.log_series({"a": np.ones((2, 9))}, steps)
        logger.loggers[1].log_video("v", np.zeros((2, 8, 8, 3)), steps[-1])
    assert len(caught) == 1
    assert read_tb_scalars(tmp_path / "seed1")["a"][-1] == (5_600_000_000, 1)
    assert (tmp_path / "seed1" / "videos" / "v-5600000000.mp4").exists()
