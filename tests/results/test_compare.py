import math
import re

import numpy as np
import pytest
from scipy import stats

from safelog import InputError, Logger, SafelogWarning, results
from safelog.results import curves, scores
from safelog.results.analysis.statistics import Estimator


def get_rows(frame, *names):
    return list(zip(*(frame[name] for name in names)))


def test_seeds_are_aligned_by_step_and_never_extrapolated(tmp_path, make_run):
    make_run("1", {100: 1, 250: 2}, seed=1)
    make_run("2", {90: 1, 180: 3, 260: 4}, seed=2)
    frame = curves(tmp_path, "score")
    assert get_rows(frame, "step", "n") == [(90, 1), (100, 2), (180, 2), (250, 2), (260, 1)]
    expected = [1, (1 + 11 / 9) / 2, (23 / 15 + 3) / 2, (2 + 31 / 8) / 2, 4]
    assert list(frame["value"]) == pytest.approx(expected)
    assert list(frame["low"].isna()) == [True, False, False, False, True]
    assert get_rows(scores(tmp_path, "score"), "step", "n") == [(250, 2)]
    with pytest.warns(SafelogWarning, match="no points around step 1000"):
        assert get_rows(scores(tmp_path, "score", at=1e3), "step", "n") == [(1000, 0)]


@pytest.mark.parametrize("count", [2, 3, 5, 8, 21])
def test_estimator_matches_scipy(count):
    samples = np.random.default_rng(count).normal(size=(count, 3))
    centre, *interval = Estimator("mean", 0.9).summarise_samples(samples)
    assert centre == pytest.approx(samples.mean(axis=0))
    assert np.allclose(interval, stats.t.interval(0.9, count - 1, centre, stats.sem(samples)))
    functions = {"median": np.median, "iqm": lambda x, axis: stats.trim_mean(x, 0.25, axis)}
    for name, function in functions.items():
        centre, *interval = Estimator(name, 0.9).summarise_samples(samples)
        assert centre == pytest.approx(function(samples, axis=0))
        options = {"confidence_level": 0.9, "method": "percentile", "random_state": 1}
        resampled = stats.bootstrap((samples,), function, **options).bootstrap_distribution
        for bound, quantile in zip(interval, (0.05, 0.95)):  # Tolerate resampling noise.
            low, high = np.quantile(resampled, [quantile - 0.01, quantile + 0.01], axis=1)
            assert ((low - 1e-9 <= bound) & (bound <= high + 1e-9)).all()


def test_groups_are_configs_that_differ_only_in_seed(tmp_path, make_run):
    for index, (name, lr) in enumerate([("a", 1), ("a", 1), ("b", 1), ("b", 2)]):
        make_run(
            f"{name}/{index}",
            {0: index},
            name=name,
            lr=lr,
            gain=lr,
            seed=index,
            env={"seed": index},
        )
    assert get_rows(scores(tmp_path, "score"), "group", "n") == [
        ("a", 2),
        ("b, gain=1", 1),
        ("b, gain=2", 1),
    ]
    assert get_rows(scores(tmp_path, "score", by="lr"), "group", "value") == [
        ("lr=1", 1),
        ("lr=2", 3),
    ]
    assert get_rows(scores(tmp_path, "score", by="folder"), "group", "n") == [("a", 2), ("b", 2)]
    with pytest.raises(InputError, match="did you mean 'name'"):
        scores(tmp_path, "score", by="nmae")


def test_duplicate_failed_short_restarted_and_empty_runs_are_flagged(tmp_path, make_run):
    make_run("good", {0: 0, 100: 1}, seed=1)
    make_run("again", {0: 0, 95: 50}, seed=1)
    make_run("failed", {0: 0, 100: 50}, "FAILED", seed=2)
    make_run("short", {0: 0, 10: 50}, seed=3)
    make_run("restarted", [(0, 0), (90, 50), (200, 50), (90, 0), (100, 2), (100, 4)], seed=4)
    make_run("empty", {}, seed=5)
    with pytest.warns(SafelogWarning):
        frame = scores(tmp_path, "score")
        unfiltered = scores(tmp_path, "score", keep_flagged=True)
    assert get_rows(frame, "step", "value", "n") == [(100, 2, 2)]
    reasons = {run: reason.split()[0].strip(",") for run, reason in frame.attrs["flags"]}
    assert reasons == {
        "again": "repeated",
        "failed": "failed",
        "short": "short",
        "restarted": "steps",
        "empty": "no",
    }
    assert get_rows(unfiltered, "step", "n") == [(95, 4)]


def test_final_evaluations_with_no_common_step_are_pooled_with_warning(tmp_path, make_run):
    for seed in range(3):
        make_run(str(seed), {1000 + seed: 5 + seed}, seed=seed)
    with pytest.warns(SafelogWarning, match="no step in common"):
        assert get_rows(scores(tmp_path, "score"), "value", "n") == [(6, 3)]


def test_nan_in_one_seed_propagates_to_iqm(tmp_path, make_run):
    for seed in range(5):
        make_run(str(seed), {0: 1, 10: 1 if seed else math.nan}, seed=seed)
    with pytest.warns(SafelogWarning, match="NaN"):
        assert list(map(str, curves(tmp_path, "score", statistic="iqm")["value"])) == ["1.0", "nan"]


def test_ranks_are_not_counted_as_seeds(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        with Logger(tmp_path, config={"seed": rank}) as logger:
            metrics = {"loss": rank}
            if rank:
                metrics["actors"] = rank
            logger.log(metrics, 0)
    assert get_rows(scores(tmp_path, ["loss", "actors"]), "value", "n") == [(0, 1), (1.5, 1)]


def test_smoothing_uses_trailing_window(tmp_path, make_run):
    make_run("1", {0: 0, 1: 2, 2: 10})
    assert list(curves(tmp_path, "score", smooth=2)["value"]) == [0, 1, 6]


def test_score_is_mean_over_final_window(tmp_path, make_run):
    for seed in range(3):  # One noisy point an episode.
        make_run(str(seed), {step: 100 * (step % 2) + seed for step in range(1, 1001)}, seed=seed)
    assert get_rows(scores(tmp_path, "score"), "step", "value") == [(1000, 51)]
    assert list(scores(tmp_path, "score", window=0)["value"]) == [1]
    assert list(scores(tmp_path, "score", window=0.003, at=501)["value"]) == [51]
    with pytest.raises(InputError, match="from 0 to 1"):
        scores(tmp_path, "score", window=5)


@pytest.mark.parametrize("count", [3, 20])
def test_score_is_last_value_when_evaluations_are_sparse(tmp_path, make_run, count):
    for seed in range(3):
        steps = range(1000 + seed, (count + 1) * (1000 + seed), 1000 + seed)
        make_run(str(seed), {step: index + seed for index, step in enumerate(steps)}, seed=seed)
    assert list(scores(tmp_path, "score")["value"]) == [count]


def test_methods_on_one_task_are_scored_at_one_step_or_flagged(tmp_path, make_run):
    budgets = [("a", "x", 1000), ("b", "x", 950), ("c", "x", 500), ("a", "y", 200)]
    for name, env, budget in budgets:
        make_run(name + env, {s: s for s in range(0, budget + 1, 50)}, name=name, env=env, seed=1)
    with pytest.warns(SafelogWarning, match="earlier step than others on its task: cx$"):
        frame = scores(tmp_path, "score")
    assert sorted(get_rows(frame, "method", "task", "step", "value")) == [
        ("a", "x", 950, 950),
        ("a", "y", 200, 200),
        ("b", "x", 950, 950),
        ("c", "x", 500, 500),
    ]


def test_dense_curve_is_averaged_into_bins(tmp_path, make_run):
    noise = np.random.default_rng(0).normal(size=100_000)
    make_run("1", dict(enumerate((np.arange(100_000) / 1000 + noise).tolist())))
    frame = curves(tmp_path, "score")
    assert len(frame) == 1000
    assert np.std(frame["value"] - frame["step"] / 1000) < 0.12


def test_window_is_fraction_of_run_span_and_excludes_later_steps(tmp_path, make_run):
    make_run("1", {step: step for step in range(10_000, 11_001, 10)})
    assert list(scores(tmp_path, "score")["value"]) == [10_980]
    assert list(scores(tmp_path, "score", at=10_999)["value"]) == [10_970]
    with pytest.warns(SafelogWarning, match="no points around"):
        assert list(scores(tmp_path, "score", at=11_001)["n"]) == [0]


@pytest.mark.parametrize("name", ["curves", "scores", "plot", "table", "aggregate", "report"])
def test_selection_options_are_documented_and_unknown_keyword_raises(tmp_path, name):
    function = getattr(results, name)
    for option in ("by", "task", "where", "labels", "smooth", "keep_flagged", "step_key"):
        assert re.search(rf"\b{option}\b", function.__doc__.partition("options:")[2])
    with pytest.raises(TypeError, match=rf"^{name}\(\) got an unexpected keyword argument 'smoth'"):
        function(tmp_path, "a", smoth=3)
