import numpy as np
import pytest

from safelog import InputError, SafelogWarning, results
from safelog.cli import main
from safelog.results.analysis.bootstrap import Bootstrap


@pytest.fixture
def rliable_metrics():
    metrics = pytest.importorskip("rliable.metrics")
    names = ("iqm", "mean", "median", "optimality_gap")
    metrics.statistics = lambda matrix: [
        getattr(metrics, f"aggregate_{name}")(matrix) for name in names
    ]
    return metrics


def get_values(frame, method="a"):
    return list(frame[frame["method"] == method]["value"])


@pytest.mark.parametrize("seed", range(8))
def test_aggregates_match_rliable_on_random_matrices(rliable_metrics, make_sweep, seed):
    rng = np.random.default_rng(seed)
    task_count = rng.integers(1, 7)
    a, b = (rng.normal(0.7, 0.5, (rng.integers(1, 6), task_count)).round(1) for _ in range(2))
    scores = {}
    for method, matrix in {"a": a, "b": b}.items():
        scores[method] = {f"t{index}": matrix[:, index] for index in range(task_count)}
    sweep = make_sweep(scores)
    frame = results.aggregate(sweep, "score", normalise=None, resamples=10)
    assert list(frame.columns) == ["method", "statistic", "value", "low", "high"]
    assert get_values(frame) + get_values(frame, "b") == pytest.approx(
        rliable_metrics.statistics(a) + rliable_metrics.statistics(b)
    )
    probabilities = frame.attrs["improvement"]
    assert probabilities["a"]["b"][0] == pytest.approx(
        rliable_metrics.probability_of_improvement(a, b)
    )
    assert probabilities["b"]["a"][0] == pytest.approx(
        rliable_metrics.probability_of_improvement(b, a)
    )


def test_bootstrap_intervals_match_reference_loop(rliable_metrics):
    rng = np.random.default_rng(0)
    a, b = rng.normal(0.7, 0.3, (2, 5, 4)) + np.arange(4) / 4

    def resample_runs(matrix):
        return np.take_along_axis(matrix, rng.integers(5, size=(5, 4)), axis=0)

    def compute_statistics(x, y):
        return [*rliable_metrics.statistics(x), (x > 1).mean(), (x[:, None] > y).mean()]

    expected = np.quantile(
        [compute_statistics(resample_runs(a), resample_runs(b)) for _ in range(2000)],
        [0.05, 0.95],
        0,
    )
    bootstrap = Bootstrap(0.9, 20_000)
    scores = list(a.T)
    statistics = bootstrap.compute_statistics(scores)
    profile = bootstrap.compute_profile(scores, np.ones(1))
    improvement = bootstrap.compute_improvement(scores, list(b.T))
    actual = np.hstack([statistics, profile, improvement])
    assert actual[1:] == pytest.approx(expected, abs=0.015)
    assert bootstrap.compute_iqm_curve([s[:, None] for s in scores])[:, 0] == pytest.approx(
        actual[:, 0]
    )
    assert Bootstrap(0.9, 20_000, seed=1).compute_statistics(scores)[1, 0] != actual[1, 0]


def test_aggregate_accepts_unequal_seed_counts_and_flags_missing_task(make_sweep):
    sweep = make_sweep(
        {
            "a": {"ant": [2, 4, 6, 8], "hop": [50]},
            "b": {"ant": [10]},
            "c": {"ant": [1], "hop": [100]},
        }
    )
    with pytest.warns(SafelogWarning, match="no score on 'hop', so not aggregated.*: b"):
        frame = results.aggregate(sweep, "score")
    assert get_values(frame) == pytest.approx([0.5, 0.5, 0.5, 0.5])
    assert np.isnan(get_values(frame, "b")).all()
    assert frame[frame["method"] == "c"]["low"].isna().all()
    lowest = results.aggregate(sweep, "score", lower_is_better=True, where={"task": "ant"})
    assert get_values(lowest, "c")[0] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.csv", "task,low,high\nant,1,3\nhop,-1.5,2.5"),
        ("r.csv", "\ufeffGame;Human;Random\r\nant;3;1\r\nhop;2,5;-1,5\r\n"),
        ("r.json", '{"ant": [1, 3],\n\t"hop": {"min": -1.5, "max": 25e-1}}'),
        ("r.yaml", "ant: [1, 3]\nhop: {random: -1.5, human: 2.5}\n"),
    ],
)
def test_reference_scores_are_read_from_csv_json_and_yaml(make_sweep, tmp_path, name, text):
    sweep = make_sweep({"a": {"ant": [5], "hop": [0.5]}})
    (tmp_path / name).write_bytes(text.encode())
    frame = results.aggregate(sweep, "score", normalise=tmp_path / name, labels={"ant": "Ant"})
    assert get_values(frame) == [1.25, 1.25, 1.25, 0.25]


def test_missing_or_invalid_reference_scores_raise(make_sweep):
    sweep = make_sweep({"a": {"ant": [5]}})
    for references in ({"Ant": (0, 1)}, {"ant": (1, 1)}, {"ant": "12"}, {"ant": 3}):
        with pytest.raises(InputError, match="reference scores for 'ant'"):
            results.aggregate(sweep, "score", normalise=references)


def test_figure_data_matches_table_values(make_sweep, tmp_path, capsys, monkeypatch):
    from matplotlib.figure import Figure

    sweep = make_sweep({"a": {"ant": [2, 4], "hop": [5, 10]}, "b": {"ant": [1, 2], "hop": [1, 2]}})
    figures = []

    def capture_figure(figure, path, **_):
        figures.append(figure)
        path.touch()

    monkeypatch.setattr(Figure, "savefig", capture_figure)
    for figure_type in ("intervals", "efficiency", "profile", "improvement"):
        command = f"aggregate {sweep} -k score -o {tmp_path}/f.pdf --figure {figure_type}"
        assert main(command.split()) == 0
    assert "a       0.750 [0.500, 1.000]" in capsys.readouterr().out
    intervals, efficiency, profile, improvement = (f.axes[0].lines[0].get_xydata() for f in figures)
    assert intervals[0, 0] == 0.75
    assert improvement[0, 0] == 0.9375
    assert efficiency[[0, 10, -1]].tolist() == [[0, 0], [500, 0.375], [1000, 0.75]]
    assert profile[[49, 50, 100], 1].tolist() == [1, 0.5, 0]
