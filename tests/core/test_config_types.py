"""The config types of real libraries, and the size limits of a config."""

import argparse
import collections
import dataclasses
import json
import time
from pathlib import Path

import pytest

from safelog import InputError, Logger, SafelogWarning
from safelog.adapters import kit
from safelog.config.serialization import read_config_entries
from tests.support import read_tb_hparams


def make_attrs(entries):
    config_class = pytest.importorskip("attrs").make_class("Config", list(entries), slots=True)
    return config_class(**entries)


def make_pydantic(entries, module="pydantic"):
    fields = dict.fromkeys(entries, (object, ...))
    return pytest.importorskip(module).create_model("Config", **fields)(**entries)


def make_flags(entries):
    flags = pytest.importorskip("absl.flags")
    values = flags.FlagValues()
    for name, value in entries.items():
        flags.DEFINE(flags.ArgumentParser(), name, None, "help", values, flags.ArgumentSerializer())
        values[name].value = value
    return values


FACTORIES = {
    "namespace": lambda entries: argparse.Namespace(**entries),
    "dataclass": lambda entries: dataclasses.make_dataclass("Config", entries)(**entries),
    "namedtuple": lambda entries: collections.namedtuple("Config", entries)(**entries),
    "attrs": make_attrs,
    "pydantic": make_pydantic,
    "pydantic_v1": lambda entries: make_pydantic(entries, "pydantic.v1"),
    "absl": make_flags,
    "ml_collections": lambda entries: pytest.importorskip("ml_collections").ConfigDict(entries),
    "hydra": lambda entries: pytest.importorskip("omegaconf").OmegaConf.create(entries),
}


def read_config(directory):
    return json.loads((directory / "safelog.json").read_text())["config"]


@pytest.mark.parametrize("make_config", FACTORIES.values(), ids=FACTORIES)
def test_config_object_is_stored_by_field_also_when_nested(tmp_path, make_config):
    inner = make_config({"lr": 0.1, "api_key": "swordfish"})
    Logger(tmp_path / "list", config={"models": [inner]}).close()
    Logger(tmp_path / "nested", config=make_config({"model": inner})).close()
    expected = {"lr": 0.1, "api_key": "***"}
    assert read_config(tmp_path / "list") == {"models": [expected]}
    assert read_config(tmp_path / "nested") == {"model": expected}
    assert read_tb_hparams(tmp_path / "nested") == {"model.lr": 0.1, "model.api_key": "***"}


@pytest.mark.parametrize("make_config", FACTORIES.values(), ids=FACTORIES)
def test_read_config_entries_keeps_leaves_and_secrets(make_config):
    entries = {"path": Path("data"), "api_key": "swordfish"}
    config = make_config({"model": make_config(entries)})
    assert read_config_entries(config) == {"model": entries}


def test_ml_collections_references_are_resolved_and_required_fields_are_marked(tmp_path):
    config_dict = pytest.importorskip("ml_collections").config_dict
    config = config_dict.ConfigDict({"lr": 1, "steps": config_dict.required_placeholder(int)})
    config.critic_lr = config.get_ref("lr") * 2
    Logger(tmp_path, config=config).close()
    assert read_config(tmp_path) == {"lr": 1, "steps": "???", "critic_lr": 2}


def make_nested_list(depth, width):
    value = [1]
    for _ in range(depth):
        value = [value] * width
    return value


@pytest.mark.parametrize(
    ("depth", "width", "message"),
    [(24, 2, "100,000 values repeated"), (100, 1, "80 levels"), (1, 600_000, "1,000,000 values")],
)
def test_oversized_config_raises_before_any_write(tmp_path, depth, width, message):
    start = time.process_time()
    with pytest.raises(InputError, match=message):
        Logger(tmp_path / "run", config={"c": make_nested_list(depth, width)})
    assert time.process_time() - start < 5
    assert not (tmp_path / "run").exists()


def test_config_at_the_depth_limit_is_stored_completely(tmp_path):
    config = {"c": make_nested_list(78, 1)}
    Logger(tmp_path, config=config).close()
    assert read_config(tmp_path) == config


@pytest.mark.parametrize(("depth", "width"), [(24, 2), (100, 1)])
def test_adapter_warns_of_oversized_config_and_keeps_other_entries(tmp_path, depth, width):
    with pytest.warns(SafelogWarning, match="the excess is stored as"):
        logger, _ = kit.open_run(
            tmp_path, {"c": make_nested_list(depth, width), "env": {"sizes": [1]}}
        )
    logger.close()
    assert read_config(tmp_path)["env"] == {"sizes": [1]}
