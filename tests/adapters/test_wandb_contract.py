"""The adapter's public names and value types, compared with those of the real wandb."""

import copy
import json
import math
import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import safelog
import safelog.adapters.wandb as adapter
from safelog import SafelogWarning
from tests.support import run_python

pytestmark = pytest.mark.usefixtures("isolate_wandb_adapter")


def read_summary_file(run):
    return json.loads(Path(run.dir, "wandb-summary.json").read_text())


def to_json(summary, keys):
    """Unlike `==`, JSON distinguishes 1, 1.0 and True."""
    return {key: json.dumps(summary[key], default=dict, sort_keys=True) for key in keys}


def test_summary_types_match_wandb(wandb, torch, tmp_path):
    logged = {"int": 3, "whole": 3.0, "float": 0.5, "large": 10**12, "huge": 1e22, "bool": True}
    logged.update(np_int=np.int32(3), np_bool=np.bool_(False), array=np.arange(3), text="x")
    logged.update(tensor=torch.tensor(3), bool_tensor=torch.tensor(True), statistics=2)
    logged.update(shrinks=[1, 2.5], single=[7], matrix=[[1, 2], [3, 4.5]], flags=(True, False))
    nested = {"nested": {"a": 1, "b": {"c": True}}, "words": ["a", "b"]}
    assigned = {"set_int": np.int64(4), "set_bool": np.bool_(True), "set_array": np.arange(2)}
    keys = [*logged, *nested, *assigned]
    summaries = []
    for module in (wandb, adapter):
        with module.init(dir=tmp_path) as run:
            run.define_metric("statistics", summary="min,max,mean")
            run.log({"shrinks": [9, 9, 9], "statistics": 5})
            run.log({**logged, **nested})
            run.summary.update(assigned)
            summaries.append(to_json(run.summary, keys))
            assert (run.summary.nested.b.c, run.summary.statistics.max) == (True, 5)
            assert run.summary._step == 1
            assert "nested" in run.summary
    assert summaries[1] == summaries[0]
    keys = [*logged, *assigned]
    assert to_json(read_summary_file(run), keys) == {key: summaries[0][key] for key in keys}


@pytest.mark.parametrize("ending", ["os._exit(0)", "wandb.finish()"])
def test_summary_types_survive_resume(tmp_path, ending):
    code = f"""
        import os, sys, safelog.adapters.wandb as wandb
        wandb.init(id="a", dir=sys.argv[1])
        wandb.define_metric("loss", step_metric="epoch")
        wandb.summary.update(best=float("-inf"), counts=dict(a=1))
        wandb.log(dict(epoch=3, solved=True, returns=[1, 2.5], rate=0.5))
        {ending}
    """
    run_python(code, tmp_path)
    expected = {"epoch": "3", "solved": "true", "returns": "[1, 2.5]", "rate": "0.5"}
    with adapter.init(id="a", dir=tmp_path, resume="must") as run:
        assert list(range(run.summary["epoch"])) == [0, 1, 2]
        assert to_json(run.summary, expected) == expected
        assert (run.summary.best, run.summary.counts.a) == (-math.inf, 1)
        run.log({"loss": 1})
    assert to_json(read_summary_file(run), expected) == expected
    assert safelog.read(run.dir).query("key == 'loss'")["step"].tolist() == [3]


def test_integer_metrics_are_not_masked_as_secrets():
    logged = {"tokens": 123456789, "train/token": 123456789, "has_key": 1, "pass": 12345678}
    with adapter.init() as run:
        run.log(logged)
    assert read_summary_file(run) == {**logged, "_step": 0}
    assert type(read_summary_file(run)["pass"]) is int


def test_entries_hide_the_same_methods_as_in_wandb(wandb, tmp_path):
    names = {*dir(dict), *dir(wandb.Config), *dir(adapter.init().config)}
    adapter.finish()
    entries = {name: 50 for name in sorted(names) if name[0] != "_"}
    visible_names = []
    for module in (wandb, adapter):
        with module.init(dir=tmp_path, config=entries) as run:
            run.log(entries)
            for mapping in (run.config, run.summary):
                visible_names.append([name for name in entries if getattr(mapping, name) == 50])
    assert visible_names[2:] == visible_names[:2]
    assert "pop" in visible_names[2]


def test_mappings_work_when_entries_have_method_names():
    entries = {name: 50 for name in [*dir(dict), "setdefaults", "as_dict"] if name[0] != "_"}
    with adapter.init(config=entries) as run:
        run.log(entries)
        for mapping in (run.config, run.summary):
            clones = [copy.copy(mapping), copy.deepcopy(mapping)]
            clones.append(pickle.loads(pickle.dumps(mapping)))
            for clone in (mapping, *clones):
                assert clone.pop == 50
                assert json.loads(json.dumps(dict(clone))) == dict(**clone) == entries
                assert json.loads(json.dumps(clone)) == entries
        run.config.values = 7
        run.summary["image"] = adapter.Image(np.ones((4, 4)))
    assert json.loads(Path(run.dir, "safelog.json").read_text())["config"]["values"] == 7
    assert read_summary_file(run) == {**entries, "_step": 0}
    assert adapter.init(config={"lr": 1}).config.pop("lr") == 1


def create_objects(module):
    run = module.init()
    return {
        "module": module,
        "Run": run,
        "Config": run.config,
        "Summary": run.summary,
        "Table": module.Table(["a"]),
        "Artifact": module.Artifact("a", "model"),
        "Image": module.Image(np.ones((4, 4), np.uint8)),
        "Video": module.Video,
        "Histogram": module.Histogram,
        "Html": module.Html,
    }


def test_adapter_has_every_public_name_of_wandb(wandb):
    expected_objects = create_objects(wandb)
    # Other tests import further submodules, which become attributes of the package.
    module_names = run_python("import wandb; print(*dir(wandb))").stdout.split()
    missing_names = []
    for label, actual in create_objects(adapter).items():
        expected = expected_objects[label]
        names = set(module_names if label == "module" else dir(expected))
        for name in names - {"annotations", "wandb"}:  # These are wandb's own imports.
            if name[0] != "_" and not hasattr(actual, name):
                missing_names.append(f"{label}.{name}")
            elif name.isupper() and name[0] != "_":
                assert getattr(actual, name) == getattr(expected, name)
        with pytest.raises(AttributeError):
            _ = actual.plot_tabel
    wandb.finish()
    assert sorted(missing_names) == []


def test_computed_columns_are_logged_by_plot_table():
    table = adapter.Table(["x"], [[1], [2]])
    table.add_row(3)
    table.add_computed_columns(lambda index, row: {"square": row["x"] ** 2, "index": index})
    assert table.get_dataframe()["square"].tolist() == [1, 4, 9]
    assert table.get_column("index", convert_to="numpy").tolist() == table.get_index()
    run = adapter.init()
    run.log({"chart": adapter.plot_table("spec", data_table=table, fields={"x": "x"})})
    adapter.join()
    assert adapter.run is None
    assert run.project_url is None
    lines = Path(run.dir, "tables", "chart-0.csv").read_text().split()
    assert lines == ["x,square,index", "1,1,0", "2,4,1", "3,9,2"]


def test_submodules_work_as_attributes_and_imports():
    from safelog.adapters.wandb.sdk.lib.runid import generate_id

    assert len(generate_id(12)) == 12
    assert adapter.sdk.lib.runid.generate_id() != generate_id()


@pytest.mark.parametrize(
    ("pixels", "size"),
    [
        (np.ones((5, 6)), (6, 5)),
        (np.full((3, 5, 6), 255), (6, 5)),
        (np.ones((2, 1, 5, 6)), (12, 5)),
    ],
)
def test_image_converts_to_pil(pixels, size):
    image = adapter.Image(pixels).image
    assert image.size == size
    assert np.asarray(image).min() == 255


def test_monitor_gym_warns_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            adapter.init(monitor_gym=True).finish()
    assert [str(warning.message)[:24] for warning in caught] == ["monitor_gym does nothing"]


def test_skipped_calls_warn_once_and_unsupported_calls_raise():
    run = adapter.init()
    artifact = adapter.Artifact("model", "model")
    with pytest.warns(SafelogWarning, match=r"wandb\.Table\.cast is skipped") as caught:
        adapter.Table(["a"]).cast("a", int)
        adapter.sklearn.plot_roc([0], [0])
        adapter.pin_config_keys(["lr"])
        with artifact.new_file("weights", "wb") as file:
            file.write(b"1")
        assert run.upsert_artifact(artifact).version is None
    assert len(caught) == 1
    for call in (adapter.sweep, adapter.apis.public.Api, artifact.files, run.use_model):
        with pytest.raises(adapter.Error, match="needs W&B's service"):
            call()


def test_run_pickled_without_key_types_logs():
    run = adapter.init()
    clone = copy.copy(run)
    vars(clone).pop("_key_types", None)  # As pickled by 0.2.0.
    clone = pickle.loads(pickle.dumps(clone))
    clone.log({"solved": True})
    clone.finish()
    assert safelog.read(run.dir)["value"].tolist() == [1]


def test_run_pickle_names_no_adapter_module():
    run = adapter.init(config={"lr": 1})
    run.define_metric("a", step_metric="x", summary="max")
    run.log({"a": 1}, commit=False)
    assert set(re.findall(rb"safelog\.\w+\b", pickle.dumps(run))) <= {
        b"safelog.pickling",
        b"safelog.json",
    }


def test_init_reads_absl_flags(tmp_path):
    flags = pytest.importorskip("absl.flags")
    values = flags.FlagValues()
    flags.DEFINE_float("lr", 0.1, "", flag_values=values)
    values(["train.py", "--lr=0.5"])
    with adapter.init(dir=tmp_path, config=values) as run:
        assert run.config.lr == 0.5
    (manifest,) = tmp_path.rglob("safelog.json")
    assert json.loads(manifest.read_text())["config"] == {"lr": 0.5}
