"""Panels by task, and the table of tasks by methods."""

import contextlib
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from safelog import InputError, Logger, SafelogWarning, results
from safelog.results.analysis.statistics import Estimator

SCORES = {
    "a": {"ant": [10, 11, 12], "hop": [1, 2, 3]},
    "b": {"ant": [9, 10, 12], "hop": [100, 101, 102]},
    "c": {"ant": [-1, -2, -3]},
}


def parse_cells(text):
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in text.splitlines()[:4]]


def test_table_has_row_per_task_and_marks_best_and_not_worse(make_sweep):
    sweep = make_sweep(SCORES)
    header, _, ant, hop = parse_cells(results.table(sweep, "score", format="markdown"))
    assert header == ["task", "a", "b", "c"]
    assert ant == ["ant", "**11.0 ± 2.5**", "_10.3 ± 3.8_", "-2.0 ± 2.5"]
    assert hop == ["hop", "2.0 ± 2.5", "**101.0 ± 2.5**", "-"]
    lowest = parse_cells(results.table(sweep, "score", format="markdown", lower_is_better=True))
    assert [["**" in cell for cell in row[1:4]] for row in lowest[2:]] == [[0, 0, 1], [1, 0, 0]]


def test_best_option_scores_extreme_value(make_run, tmp_path):
    make_run("run", {0: 1, 10: 7, 20: -2, 30: 9, 40: 3})
    option_sets = [{}, {"at": 20}, {"lower_is_better": True}]
    actual = [
        results.scores(tmp_path, "score", best=True, **options)["value"][0]
        for options in option_sets
    ]
    assert actual == [9, 7, -2]


@pytest.mark.parametrize("seed", range(3))
def test_significance_matches_scipy_welch_test(seed):
    rng = np.random.default_rng(seed)
    outcomes = set()
    for _ in range(100):
        a, b = (rng.normal(rng.normal(), rng.random(), rng.integers(2, 9)) for _ in range(2))
        is_different = Estimator("mean", 0.9).are_different(a, b)
        outcomes.add(is_different)
        assert is_different == (stats.ttest_ind(a, b, equal_var=False).pvalue < 0.1)
    assert outcomes == {True, False}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_special_characters_in_names(make_sweep, tmp_path):
    sweep = make_sweep(
        {"Q(λ) Δ≥ é_$x^2$": {"[a]&%#": [1, 2], "*--\\end{x}~": [-1, -1e3]}, "b": {"t": [1]}}
    )
    tables = [results.table(sweep, "score", format="latex", long=long) for long in (False, True)]
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(
        "\n".join([preamble, *tables, r"\end{document}"]), encoding="utf-8"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "t.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


def test_where_filters_runs_and_labels_rename_groups(make_sweep):
    make_sweep({"a": {"ant": [1, 2], "hop": [3, 4]}}, lr=0.001, on=True)
    sweep = make_sweep({"a": {"ant": [5, 6]}, "b": {"ant": [7, 8]}}, lr=0.01, on=False)

    def get_score_rows(**options):
        frame = results.scores(sweep, "score", **options)
        return frame[["method", "task", "value"]].values.tolist()

    assert get_score_rows(where={"lr": "1e-3", "task": "an*"}) == [["a", "ant", 1.5]]
    assert get_score_rows(where={"on": "False", "method!": "a", "seed": [1, 5]}) == [
        ["b", "ant", 8]
    ]
    labels = {"b": "B", "ant": "Ant"}
    assert get_score_rows(where={"lr": 0.01}, labels=labels) == [
        ["B", "Ant", 7.5],
        ["a", "Ant", 5.5],
    ]
    with pytest.raises(InputError, match="two groups or keys one name"):
        get_score_rows(where={"lr": 0.01}, labels={"b": "a"})


def test_plot_has_panel_per_task_colour_per_method_and_one_legend(make_sweep, tmp_path):
    file = tmp_path / "p.png"
    options = {"xlim": (100, None), "ylim": (None, 500)}
    figure = results.plot(make_sweep(SCORES), "score", file, size=(5.5, 2), **options)
    assert Image.open(file).size == (1100, 400)
    custom_figure = results.plot(tmp_path / "sweep", "score", colours={"b": "red"}, caption=False)
    assert custom_figure.axes[0].lines[1].get_color() == "red"
    assert [axes.get_title() for axes in figure.axes] == ["ant", "hop"]
    ant, hop = ([line.get_color() for line in axes.lines] for axes in figure.axes)
    assert len(set(ant)) == 3
    assert ant[:2] == hop
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.get_texts()] == ["a", "b", "c"]
    assert figure.axes[1].get_xlim()[0] == 100
    assert figure.axes[1].get_ylim()[1] == 500


def test_band_options_and_log_axis_give_expected_bounds(make_sweep):
    sweep = make_sweep({"a": {"ant": [1, 2, 6]}})
    deviation = np.std([1, 2, 6], ddof=1)
    bands = {"std": [3 - deviation, 3 + deviation], "range": [1, 6], "none": [np.nan] * 2}
    bands["se"] = [3 - deviation / 3**0.5, 3 + deviation / 3**0.5]
    for band, bounds in bands.items():
        last = results.curves(sweep, "score", band=band).iloc[-1]
        assert [last["low"], last["high"]] == pytest.approx(bounds, nan_ok=True)
    (axes,) = results.plot(sweep, "score", band="runs", logy=True).axes
    assert [line.get_ydata()[-1] for line in axes.lines] == [1, 2, 6, 3]
    assert 0 < axes.get_ylim()[0] < 0.5 < 6 < axes.get_ylim()[1] < 7
    assert all(label.get_parse_math() for label in axes.get_yticklabels())
    assert list(results.curves(sweep, "score", window=0.6)["value"]) == [0, 0.75, 2.25]


def test_runs_are_scored_at_final_step_when_at_is_last(make_run, tmp_path):
    for seed, last_step in enumerate([100, 95, 50]):
        make_run(str(seed), {0: 0, last_step: last_step}, seed=seed)
    with pytest.warns(SafelogWarning, match="short"):
        frame = results.scores(tmp_path, "score", at="last", window=0)
    assert frame[["step", "value", "n"]].values.tolist() == [[50, 245 / 3, 3]]


def test_crashed_run_does_not_lower_scoring_step(tmp_path):
    for seed, last_step in enumerate([100, 100, 91]):
        config = {"seed": seed}
        with contextlib.suppress(KeyError), Logger(tmp_path / str(seed), config=config) as logger:
            logger.log_series({"score": range(last_step + 1)}, range(last_step + 1))
            if last_step < 100:
                raise KeyError(last_step)
    with pytest.warns(SafelogWarning) as caught:
        frame = results.scores(tmp_path, "score")
    assert frame[["step", "value", "n"]].values.tolist() == [[100, 98, 2]]
    assert "ended with an error: 2" in str(caught[0].message)


def test_single_run_is_not_tested_for_significance(make_sweep):
    text = results.table(make_sweep({"a": {"t": [1]}, "b": {"t": [90, 99]}}), "score")
    assert "~" not in text
    assert "a single run is not tested" in " ".join(text.split())
