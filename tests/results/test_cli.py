import csv
import io
import re

import pytest
from PIL import Image

import safelog
from safelog.cli import main
from safelog.cli.parser import make_parser
from tests.support import read_tb_hparams, read_tb_scalars

SPECIAL_CHARACTERS = "=_a|b$1$ & \\input{x} <i>\x1b[2J"


@pytest.fixture
def run_command(tmp_path, make_run, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        make_run(
            f"runs/qmix/{seed}", {0: 0, 1000: seed}, name="qmix", seed=seed, password="hunter2"
        )
    make_run("runs/odd/0", {0: 0, 1000: -0.5}, name=SPECIAL_CHARACTERS, seed=0, password="hunter2")

    def run_main(line, exit_code=0):
        assert main(line.split()) == exit_code
        captured = capsys.readouterr()
        return captured.err if exit_code else captured.out

    return run_main


def test_ls_prints_run_rows_and_key_count(run_command):
    lines = run_command("ls runs").splitlines()
    assert re.fullmatch(
        r"qmix/0 running \d s 2 1,000 1 qmix - 0 its config has a seed", " ".join(lines[2].split())
    )
    assert lines[-1] == "1 key; list them with --keys"
    assert run_command("ls runs --keys").endswith("keys: score\n")


def test_table_escapes_special_characters_in_each_format(run_command, tmp_path):
    text = run_command("table runs -k score --long")
    assert text.splitlines()[2].split() == [
        "score",
        "qmix",
        "1.000",
        "[-1.484,",
        "3.484]",
        "3",
        "1,000",
    ]
    assert "\x1b" not in text
    assert r"=\_a\|b\$1\$ \& \\input{x} \<i\>" in run_command("table runs -k score -f markdown")
    run_command("table runs -k score --long -o out/t.tex")
    latex = (tmp_path / "out" / "t.tex").read_text()
    assert r"=\_a\textbar{}b\$1\$ \& \textbackslash{}input\{x\}" in latex
    assert r"95\% CI" in latex
    rows = list(csv.DictReader(io.StringIO(run_command("table runs -k score -f csv"))))
    assert [(row["group"], row["value"]) for row in rows] == [
        ("'" + SPECIAL_CHARACTERS, "-0.5"),
        ("qmix", "1.0"),
    ]


def test_plot_writes_png_pdf_and_svg(run_command, tmp_path):
    for suffix in ("png", "pdf", "svg"):
        run_command(f"plot runs -k score -o p.{suffix} --title $\\frac$ --statistic iqm")
    assert Image.open(tmp_path / "p.png").width > 800
    assert b"Type3" not in (tmp_path / "p.pdf").read_bytes()
    assert "qmix (n = 3)" in (tmp_path / "p.svg").read_text(encoding="utf-8")
    axes = safelog.results.plot(tmp_path / "runs", "score").axes[0]
    assert [line.get_xydata().tolist() for line in axes.lines] == [
        [[0, 0], [1000, y]] for y in (-0.5, 1)
    ]


def test_plot_trims_ends_that_few_seeds_cover(tmp_path, make_run):
    for seed in range(3):
        make_run(str(seed), {seed: 0, 500: 1, 1000 + seed: 100 * seed}, seed=seed)
    (line,) = safelog.results.plot(tmp_path, "score").axes[0].lines
    assert list(line.get_xdata()) == [2, 500, 1000]


def test_export_writes_csv_and_event_files(run_command, tmp_path):
    run_command("export runs -o all.csv")
    assert (tmp_path / "all.csv").read_text().splitlines()[:3] == [
        "run,key,step,time,value",
        "odd/0,score,0,,0.0",
        "odd/0,score,1000,,-0.5",
    ]
    run_command("export runs -o tb")
    assert read_tb_scalars(tmp_path / "tb" / "qmix" / "2") == {"score": [(0, 0), (1000, 2)]}
    assert read_tb_hparams(tmp_path / "tb" / "qmix" / "2") == {
        "name": "qmix",
        "seed": 2,
        "password": "***",
    }
    assert run_command("table tb -k score") == run_command("table runs -k score")
    assert "already contains" in run_command("export runs -o tb", exit_code=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plot runs -k scor", "did you mean 'score'"),
        ("plot runs -k score -o p.bmp", ".png"),
        ("table runs -k score --confidence 95", "0.95"),
        ("table runs -k score --smooth 0", "smooth"),
        ("export runs -o out.parquet", "a .csv file or a directory"),
        ("export runs -o runs/copy", "inside the tree"),
        ("table runs -k score --where nam=x", "did you mean 'name'"),
        ("table runs -k score --where seed=9", "seed is '0', '1', '2'"),
        ("table runs -k score --label qmx=Q", "did you mean 'qmix'"),
        ("table runs -k score --at 5000 --where name=qmix", "no run has points around step"),
        ("plot runs -k score --logy --ylim 0 auto", "above 0"),
        ("plot runs -k score --size 600 400", "inches"),
        ("aggregate runs -k score --figure profile", "needs a .png"),
        ("aggregate runs -k score --normalise range", "minmax, none or a file"),
        ("report runs -o r.pdf", ".html"),
        ("report runs --megabytes 1", "at least 6"),
        ("watch runs --every 0", "above 0"),
        ("ls runs --where name!=qmx", "did you mean 'qmix'"),
        ("table runs -k score -o t.pdf", "or --format"),
        ("table runs -k score --at 5k --where name=qmix", "around step 5000"),
        ("ls nowhere", "does not exist"),
        ("table runs -k score -o runs/odd/0/info.json/x", "info.json"),
        ("export runs -f csv -o runs/odd/0/info.json", "being read"),
    ],
)
def test_invalid_input_prints_one_error_line(run_command, line, message):
    (error,) = [
        text for text in run_command(line, exit_code=1).splitlines() if "warning" not in text
    ]
    assert message in error


def test_usage_error_prints_one_line(capsys):
    with pytest.raises(SystemExit):
        main(["plot", "runs"])
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_captions_name_statistic_window_and_smoothing(run_command, tmp_path):
    for table_format in ("text", "markdown", "latex"):
        text = run_command(f"table runs -k score -f {table_format} --window 0.1 --statistic iqm")
        assert "IQM over runs of each run's mean over the last 10" in text
    (row, _) = csv.DictReader(io.StringIO(run_command("table runs -k score -f csv")))
    assert (row["statistic"], row["confidence"], row["window"]) == ("mean", "0.95", "0.05")
    figure = safelog.results.plot(tmp_path / "runs", "score", smooth=2)
    assert "Mean over runs, smoothed over 2 points" in figure.legends[0].get_title().get_text()


def test_y_limits_are_clipped_to_data_range(tmp_path, make_run):
    for seed in range(2):
        make_run(str(seed), {0: 0, 10: seed}, seed=seed)
    assert safelog.results.plot(tmp_path, "score").axes[0].get_ylim() == (-0.05, 1.05)


@pytest.mark.parametrize("name", ["ls", "watch", "plot", "table", "aggregate", "report", "export"])
def test_help_documents_every_option_and_example_parses(name, capsys):
    parser = make_parser()
    with pytest.raises(SystemExit):
        parser.parse_args([name, "--help"])
    example = capsys.readouterr().out.splitlines()[-1].split()
    assert parser.parse_args(example[1:]).command.__name__ == f"run_{name}"
    assert all(action.help for action in parser._actions[-1].choices[name]._actions)
