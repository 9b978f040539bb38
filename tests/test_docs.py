"""The code blocks and examples of the docs run, and their links resolve."""

import itertools
import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from safelog.cli import main
from tests.support import ROOT, build_torchrun_command, read_mp4_frames, read_tb_scalars

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("integrations/**/*.md")]
# The Lightning adapter's tests run its example.
EXAMPLES = sorted(p for p in ROOT.glob("integrations/*/example.py") if p.parent.name != "lightning")
SNIPPET = re.compile(r"```python\n(.*?)```", re.DOTALL)
RELEASE_COMMITS = {"0.1.0": "a60b31c", "0.2.0": "1cf435e"}


def read_text(page):
    return page.read_text(encoding="utf-8")


def get_relative_path(path):
    return path.relative_to(ROOT).as_posix()


def run_script(script, directory, *arguments, launcher=(sys.executable,)):
    for module in ("torch", "sacred", "gymnasium", "stable_baselines3", "jax", "torchrl"):
        if re.search(rf"^(import|from) {module}\b", read_text(script), re.MULTILINE):
            pytest.importorskip(module)
    result = subprocess.run(
        [*launcher, script, *arguments], cwd=directory, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_python_blocks(markdown, directory):
    script = directory / "page.py"
    script.write_text("\n".join(SNIPPET.findall(markdown)), encoding="utf-8")
    run_script(script, directory)


def run_git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, encoding="utf-8")


def list_released_pages():
    """Return a (commit, path) parameter for each released page that has a Python block."""
    parameters = []
    for version, commit in RELEASE_COMMITS.items():
        if not shutil.which("git") or run_git("cat-file", "-e", commit).returncode != 0:
            skip = pytest.mark.skip(reason=f"needs git and commit {commit}")
            parameters.append(pytest.param(commit, None, id=version, marks=skip))
            continue
        matches = run_git("grep", "--files-with-matches", "```python", commit, "--", "*.md")
        matches.check_returncode()
        for match in matches.stdout.splitlines():
            _, _, path = match.partition(":")
            parameters.append(pytest.param(commit, path, id=f"{version}/{path}"))
    return parameters


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", sorted(p for p in PAGES if SNIPPET.search(read_text(p))), ids=get_relative_path
)
def test_python_blocks_run(page, tmp_path):
    run_python_blocks(read_text(page), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("commit", "path"), list_released_pages())
def test_python_blocks_of_released_docs_run(commit, path, tmp_path):
    markdown = run_git("show", f"{commit}:{path}").stdout
    assert SNIPPET.search(markdown)
    run_python_blocks(markdown, tmp_path)


def test_link_targets_and_anchors_exist():
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", read_text(page), flags=re.DOTALL)
        for path, anchor in re.findall(r'(?:\]\(|src=")([^)"#]*)#?([^)"]*)', prose):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", read_text(target).lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


@pytest.mark.slow
@pytest.mark.parametrize("script", EXAMPLES, ids=get_relative_path)
def test_example_runs_and_produces_output(script, tmp_path):
    launcher = build_torchrun_command(2) if script.parent.name == "torchrun" else [sys.executable]
    assert run_script(script, tmp_path, launcher=launcher) or list(tmp_path.rglob("*tfevents*"))


@pytest.mark.slow
def test_demo_improves_return_and_writes_outputs(tmp_path):
    stdout = run_script(ROOT / "integrations" / "demo" / "train.py", tmp_path, "with", "epochs=20")
    assert "--logdir" in stdout
    results = tmp_path / "runs" / "demo"
    assert (tmp_path / stdout.split()[-1]).read_bytes().count(b'"data:video/mp4;') == 2
    returns = json.loads((results / "sacred" / "1" / "info.json").read_text())["return_mean"]
    assert max(returns) > 2 * returns[0]
    assert len(read_tb_scalars(results / "tensorboard" / "1")["loss"]) == 20
    frame_shapes = [read_mp4_frames(file).shape[1:] for file in results.rglob("*.mp4")]
    assert frame_shapes == [(468, 912, 3)] * 2


def test_walkthrough_commands_write_figure_table_and_report(tmp_path, monkeypatch):
    """epymarl can't be installed, so these runs reproduce its directory layout and config."""
    pytest.importorskip("pandas")
    monkeypatch.chdir(tmp_path)
    for method, size, seed in itertools.product(["mappo", "ippo"], [5, 6], [1, 2, 3]):
        task = f"lbforaging:Foraging-{size}x{size}-2p-1f-v3"
        directory = tmp_path / "results" / "sacred" / method / task / str(seed)
        directory.mkdir(parents=True)
        info = {"test_return_mean": [0, seed], "test_return_mean_T": [0, 5000]}
        config = {"name": method, "seed": seed, "env_args": {"key": task}}
        for name, content in {"info": info, "config": config, "run": {}}.items():
            (directory / f"{name}.json").write_text(json.dumps(content))
    text = read_text(ROOT / "docs" / "walkthrough.md").replace("\\\n", "")
    for command in re.findall(r"^safelog (.*)", text, re.MULTILINE):
        assert main(shlex.split(command)) == 0
    assert "MAPPO & IPPO" in (tmp_path / "table.tex").read_text()
    assert {file.name for file in tmp_path.glob("*.*")} == {
        "curves.pdf",
        "table.tex",
        "report.html",
    }
