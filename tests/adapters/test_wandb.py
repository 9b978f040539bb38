import argparse
import copy
import csv
import io
import json
import random

import numpy as np
import pytest
from PIL import Image

import safelog
import safelog.adapters.wandb as adapter
from safelog import SafelogWarning, results
from tests.support import (
    load_events,
    read_mp4_frames,
    read_tb_image,
    read_tb_scalars,
    read_wandb_rows,
    run_python,
)

pytestmark = pytest.mark.usefixtures("isolate_wandb_adapter")


def read_history(directory):
    points = {}
    for _, key, step, _, value in safelog.read(directory).itertuples(index=False):
        points.setdefault(key, []).append((step, value))
    return points


def read_run_file(run, name):
    with open(f"{run.dir}/{name}") as file:
        return json.load(file)


AXES = {"eval/a": "epoch", "eval/b": "epoch", "loss": "frames"}


def log_random_rows(wandb, run, rng, has_axes):
    """Log random rows. Return the points logged at past steps, which W&B drops."""
    if has_axes:
        wandb.define_metric("eval/*", step_metric=wandb.define_metric("epoch"))
        run.define_metric("loss", step_metric="frames", summary="min,max,mean")
    late = []
    for number in range(1, 80):
        keys = rng.sample([*AXES, "x", "epoch", "frames", "nested"], rng.randrange(4))
        data = {key: number * 10 + index for index, key in enumerate(keys)}
        if "nested" in data:
            data["nested"] = {"y": np.float32(data["nested"])}
        step = rng.choice([None, None, run.step, run.step + rng.randrange(5)])
        if run.step and rng.random() < 0.1:
            step = rng.randrange(run.step)
            data = {"late": number}
            late.append((step, number))
        wandb.log(data, step=step, commit=rng.choice([None, None, True, False]))
    wandb.log({"x": 0})
    return late


@pytest.mark.parametrize("seed", range(8))
def test_history_of_random_calls_matches_wandb(tmp_path, wandb, seed):
    outcomes = []
    for module in (wandb, adapter):
        run = module.init(dir=tmp_path)
        late = log_random_rows(module, run, random.Random(seed), has_axes=seed % 2)
        loss = run.summary["loss"]
        outcomes.append((late, run.step, run.summary["x"], dict(loss) if seed % 2 else loss))
        run.finish()
    assert outcomes[1][:3] == outcomes[0][:3]
    assert outcomes[1][3] == pytest.approx(outcomes[0][3])
    expected = {"late": late}
    axes = AXES if seed % 2 else {}
    for row in read_wandb_rows(tmp_path):
        for key in (key for key in row if key[0] != "_"):
            expected.setdefault(key, []).append((row[axes.get(key, "_step")], row[key]))
    for key in set(axes.values()):  # W&B copies a step metric into the rows that need it.
        first_points = {value: (step, value) for step, value in reversed(expected[key]) if value}
        expected[key] = sorted(first_points.values())
    assert read_history(run.dir) == expected
    for key, points in read_tb_scalars(run.dir).items():
        assert set(expected[key]) <= set(points)


def test_tensorboard_write_is_deferred_until_step_is_final():
    run = adapter.init()
    run.define_metric("return", step_metric="frames")
    for frames in (100, 200):
        run.log({"return": frames / 10}, commit=False)
        assert read_history(run.dir)["return"][-1][1] == frames / 10
        run.log({"frames": frames})
    assert (
        read_history(run.dir)["return"]
        == read_tb_scalars(run.dir)["return"]
        == [(100, 10), (200, 20)]
    )


JOB_SCRIPT = """
import os, sys
sys.modules["wandb"] = None
import safelog.adapters.wandb as wandb
run = wandb.init(project="p", name=sys.argv[1] or None, id="abc", resume="allow", dir=sys.argv[2],
                 config={sys.argv[3]: 1})
wandb.define_metric("eval", step_metric="frames", summary="max")
wandb.log({"a": run.starting_step, "frames": 500 + run.step, "eval": 9 - run.step})
wandb.log({"a": run.step}, commit=False)
wandb.summary[sys.argv[3]] = wandb.run.resumed
{"kill": lambda: os._exit(0), "crash": lambda: 1 / 0}.get(sys.argv[3], int)()
"""


def test_run_resumes_by_id_after_kill_and_exception(tmp_path):
    for name, end in [("first", "kill"), ("", "crash"), ("", "exit")]:
        run_python(JOB_SCRIPT, name, tmp_path, end, check=end != "crash")
    (directory,) = (tmp_path / "p").iterdir()
    assert read_history(directory)["a"] == [(step, step) for step in range(6)]
    assert read_history(directory)["eval"] == [(500, 9), (502, 7), (504, 5)]
    manifest = json.loads((directory / "safelog.json").read_text())
    assert manifest["config"] == {"kill": 1, "crash": 1, "exit": 1}
    ends = [("end" in start, start.get("error")) for start in manifest["starts"]]
    assert ends == [(False, None), (False, "ZeroDivisionError"), (True, None)]
    summary = json.loads((directory / "wandb-summary.json").read_text())
    assert [summary[key] for key in ("kill", "exit", "eval")] == [False, True, {"max": 9}]
    assert (
        json.loads((directory / "wandb-run.json").read_text())["name"] == directory.name == "first"
    )


def test_resume_modes_match_existing_runs_or_raise():
    with pytest.raises(adapter.Error, match="as resume, got 'alow'"):
        adapter.init(resume="alow")
    with pytest.raises(adapter.Error, match="has no run 'x'"):
        adapter.init(id="x", resume="must")
    adapter.init(id="x", resume="never").finish()
    with pytest.raises(adapter.Error, match="has a run 'x'"):
        adapter.init(id="x", resume="never")
    run = adapter.init(resume="auto")
    assert not run.resumed
    run.finish(exit_code=1)
    assert adapter.init(resume="auto").id == run.id


def test_concurrent_runs_get_separate_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "../up")
    first = adapter.init(name="a/b", entity="")
    assert adapter.init(config={"new": 1}) is first is adapter.run
    second = adapter.init(name="a/b", reinit="create_new")
    second.log({"x": 2})
    adapter.log({"x": 1})
    third = adapter.init(name="c", reinit=True)
    assert (first.is_finished, second.is_finished, adapter.run) == (True, True, third)
    assert first.dir == str(tmp_path / "runs" / "%2E.+up" / "a+b")
    assert second.dir == f"{first.dir}~{second.id}"
    assert [read_history(run.dir) for run in (first, second)] == [{"x": [(0, 1)]}, {"x": [(0, 2)]}]
    adapter.finish()
    with pytest.raises(adapter.Error, match=r"wandb\.init"):
        adapter.log({"x": 1})


def test_config_secrets_are_masked_only_in_files():
    arguments = argparse.Namespace(lr=0.1, api_key="abcdef123456", out=1)
    with adapter.init(config=arguments, config_exclude_keys=["out"], notes="n") as run:
        adapter.config.layers = (1, 2)
        adapter.config.update({"lr": 0.2}, allow_val_change=True)
        adapter.config.setdefaults({"lr": 0.3, "new": 1})
        run.tags += ("later",)
        assert (adapter.config.api_key, adapter.config["layers"]) == ("abcdef123456", (1, 2))
        copy.deepcopy(adapter.config).lr = 9
    expected = {"lr": 0.2, "api_key": "***", "layers": [1, 2], "new": 1}
    assert read_run_file(run, "safelog.json")["config"] == expected
    assert read_run_file(run, "wandb-run.json")["tags"] == ["later"]


def test_scores_aggregate_by_group_by_default():
    for group, scores in {"ppo": [1, 3], "dqn": [10, 30]}.items():
        for score in scores:
            with adapter.init(project="p", group=group, config={"lr": 1}) as run:
                run.log({"return": score})
    scores = results.scores("runs", "return")
    assert scores.set_index("method")[["value", "n"]].T.to_dict("list") == {
        "p/ppo": [2, 2],
        "p/dqn": [20, 2],
    }


def test_duplicate_run_name_does_not_split_seeds():
    for lr, seed in [(1, 1), (2, 1), (2, 2)]:
        with adapter.init(name=f"ppo_s{seed}", config={"lr": lr, "seed": seed}) as run:
            run.log({"return": seed})
    assert sorted(results.scores("runs", "return")["n"]) == [1, 2]


def test_log_stores_every_value_type(tmp_path, torch):
    from matplotlib.figure import Figure

    clip = np.full((3, 3, 32, 48), 128.0)
    safelog.video.write("own.mp4", np.full((5, 16, 16, 3), 200, "u1"))
    Image.new("P", (5, 4)).save("own.png")
    table = adapter.Table(columns=["text", "n"], data=[["=1+1", torch.tensor(2)]])
    table.add_data(adapter.Image(np.ones((6, 6))), np.float32(0.5))
    with adapter.init() as run:
        data = {
            "levels": adapter.Video(clip, fps=4, format="gif", caption="hello"),
            "unit": adapter.Video(clip[None] / 255),
            "file": adapter.Video("own.mp4"),
            "bytes": adapter.Video(io.BytesIO((tmp_path / "own.mp4").read_bytes())),
            "images": [adapter.Image(torch.ones(3, 8, 9)), adapter.Image("own.png")],
            "figure": Figure(figsize=(1, 1)),
            "histogram": adapter.Histogram(torch.arange(9.0)),
            "counted": adapter.Histogram(np_histogram=np.histogram(np.arange(7))),
            "long": np.arange(100),
            "short": torch.tensor([[4.0], [5.0]], requires_grad=True),
            "table": adapter.plot.line(table, "text", "n"),
            "text": "words",
            "none": None,
        }
        clip[:] = 0
        run.log(data, step=3)
    directory = tmp_path / run.dir
    for name, level in {"levels": 128, "unit": 128, "file": 200, "bytes": 200}.items():
        assert read_mp4_frames(directory / "videos" / f"{name}-3.mp4").mean() == pytest.approx(
            level, abs=3
        )
    sizes = [read_tb_image(directory, key).size for key in ("images.0", "images.1", "figure")]
    assert sizes == [(9, 8), (5, 4), (100, 100)]
    events = load_events(directory)
    counts = [events.Histograms(k)[0].histogram_value.num for k in ("histogram", "counted", "long")]
    assert counts == [9, 7, 100]
    texts = [
        events.Tensors(key)[0].tensor_proto.string_val
        for key in ("text/text_summary", "levels.caption")
    ]
    assert texts == [[b"words"], [b"hello"]]
    assert read_history(directory) == {"short.0": [(3, 4)], "short.1": [(3, 5)]}
    rows = list(csv.reader((directory / "tables" / "table-3.csv").read_text().splitlines()))
    assert rows == [["text", "n"], ["'=1+1", "2"], ["table.1.text", "0.5"]]
    assert read_tb_image(directory, "table.1.text").size == (6, 6)
    assert read_run_file(run, "wandb-summary.json")["text"] == "words"


def test_service_calls_warn_once_that_nothing_is_uploaded():
    with pytest.warns(SafelogWarning, match="uploads nothing") as caught:
        assert adapter.login(key="k")
        run = adapter.init(settings=adapter.Settings(start_method="thread"), save_code=True)
        adapter.watch(object(), log="all")
        adapter.save("*.pt")
        run.log_code(".")
        artifact = adapter.Artifact("model", type="model")
        artifact.add_file("missing.pt")
        assert run.log_artifact(artifact, aliases=["best"]).wait() is artifact
    assert len(caught) == 1
    for call in (adapter.sweep, adapter.agent, adapter.Api, adapter.use_artifact("a:v0").download):
        with pytest.raises(adapter.Error, match="needs W&B's service"):
            call()


def test_disabled_run_writes_nothing(tmp_path):
    with pytest.warns(SafelogWarning, match="disabled"):
        adapter.init(mode="disabled", config={"lr": 1})
    adapter.log({"a": 1, "image": adapter.Image(np.ones((8, 8)))})
    assert (adapter.config.lr, adapter.summary["a"]) == (1, 1)
    adapter.finish()
    assert not list(tmp_path.iterdir())


def test_log_works_in_jax_callback(jax):
    run = adapter.init()
    run.define_metric("*", step_metric="env_step")

    def log_iteration(_, number):
        jax.debug.callback(adapter.log, {"env_step": number * 64, "loss": number / 2}, ordered=True)
        return None, None

    jax.lax.scan(log_iteration, None, jax.numpy.arange(3))
    jax.effects_barrier()
    assert read_history(run.dir)["loss"] == [(0, 0), (64, 0.5), (128, 1)]


def test_sweep_without_finish_creates_separate_runs():
    for name, seed in [("ppo", 1), ("ppo", 2), ("sac", 1), ("sac", 2)]:
        adapter.init(name=name, config={"seed": seed})
        adapter.log({"return": seed + 10 * (name == "sac")})
    assert results.scores("runs", "return")[["value", "n"]].values.tolist() == [[1.5, 2], [11.5, 2]]
    assert len(results.scores(["runs/uncategorized/ppo", "runs/uncategorized/sac"], "return")) == 2


def test_init_in_forked_child_starts_separate_run(tmp_path):
    code = """
        import os, safelog.adapters.wandb as wandb
        wandb.init(dir=os.sys.argv[1])
        if os.fork():
            os.wait()
        else:
            wandb.init(dir=os.sys.argv[1])
        wandb.log({"a": 1})
    """
    run_python(code, tmp_path)
    assert len(list(tmp_path.glob("*/*/metrics.jsonl"))) == len(safelog.read(tmp_path)) == 2


def test_legacy_config_assignment_and_best_summary_work():
    with adapter.init() as run:
        adapter.config = {"nested": {"a": 1}}
        adapter.config.nested["a"] = 2
        adapter.define_metric("*", step_metric="frames")
        adapter.define_metric("loss", summary="best", goal="minimize")
        with pytest.warns(SafelogWarning, match="only W&B can show"):
            adapter.log({"frames": 50, "loss": 3, "n": {"b": 4}, "sound": adapter.Audio([0])})
        assert [run.summary[key] for key in ("_step", "n", "loss")] == [0, {"b": 4}, {"min": 3}]
        with pytest.warns(SafelogWarning, match="1 of 'sound'"):
            adapter.finish()
    assert read_history(run.dir)["loss"] == [(50, 3)]
    assert read_run_file(run, "safelog.json")["config"] == {"nested": {"a": 2}}
