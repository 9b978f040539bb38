"""Secrets in the files of sacred's file observer."""

import json
import types

import numpy as np
import pytest

pytest.importorskip("sacred")
from sacred.observers import FileStorageObserver
from sacred.serializer import restore

from safelog import SafelogWarning
from safelog.adapters import pymarl
from safelog.adapters.sacred import SafeFileObserver, attach
from tests.sacred_support import create_experiment, read_run_file, run_experiment


def find_leaks(directory, secret):
    files = [path for path in (directory / "1").rglob("*") if path.is_file()]
    return [path.name for path in files if secret.encode() in path.read_bytes()]


@pytest.mark.parametrize("setup", ["observer", "attach", "pymarl"])
def test_secret_is_passed_to_main_and_masked_in_all_files(tmp_path, setup):
    secret = f"open sesame {setup}"
    received = []

    def main(_run, _config, api_key):
        received.append(api_key)
        print(_config)
        _run.info["judge"] = {"password": "swordfish", "url": f"h/{api_key}"}
        _run._emit_heartbeat()
        if setup == "pymarl":  # The plain observer has written every file by now.
            pymarl.Logger(types.SimpleNamespace(info=print)).setup_sacred(_run)
        print("logged in with", api_key)
        _run.log_scalar("note", api_key, 0)
        _run._emit_heartbeat()
        raise RuntimeError(f"rejected {api_key}")

    observer_class = SafeFileObserver if setup == "observer" else FileStorageObserver
    ex = create_experiment(main, observer_class(tmp_path))
    if setup == "attach":
        attach(ex)
    with pytest.raises(RuntimeError):
        ex.run_commandline(["main.py", "with", f"api_key={secret}", "--capture=sys", "--debug"])
    assert received == [secret]
    assert find_leaks(tmp_path, "sesame") == find_leaks(tmp_path, "swordfish") == []
    assert read_run_file(tmp_path, "config")["api_key"] == "***"
    assert read_run_file(tmp_path, "run")["meta"]["options"]["UPDATE"] == ["api_key=***"]
    assert read_run_file(tmp_path, "info")["judge"] == {"password": "***", "url": "h/***"}
    assert "logged in with ***\n" in (tmp_path / "1" / "cout.txt").read_text()


def test_config_json_differs_from_sacreds_only_in_secrets(tmp_path):
    ex = create_experiment(lambda: None, FileStorageObserver(tmp_path / "plain"))
    ex.observers.append(SafeFileObserver(tmp_path / "safe"))
    settings = {"clip": float("inf"), "sizes": (1, 2), "prompt": "The secret: be kind"}
    ex.add_config(prng_key=np.arange(100), by_level={1: "a"}, **settings)
    run_experiment(ex)
    expected = (tmp_path / "plain" / "1" / "config.json").read_text().replace("hunter2", "***")
    assert (tmp_path / "safe" / "1" / "config.json").read_text() == expected
    assert list(restore(json.loads(expected))["prng_key"]) == list(range(100))


def test_secret_split_between_heartbeats_is_masked(tmp_path):
    def main(_run):
        for chunk in ("first\npassword = 'split", "ting'\nlast", " line"):
            print(chunk, end="")
            _run._emit_heartbeat()

    run_experiment(create_experiment(main, SafeFileObserver(tmp_path)), capture="sys")
    assert "first\npassword = '***'\nlast line" in (tmp_path / "1" / "cout.txt").read_text()


@pytest.mark.parametrize(("depth", "width"), [(24, 2), (100, 1)])
def test_oversized_info_warns_and_the_run_completes(tmp_path, depth, width):
    def main(_run):
        value = [1]
        for _ in range(depth):
            value = [value] * width
        _run.info.update(tree=value, returns=[1.0])

    with pytest.warns(SafelogWarning, match="the excess is stored as"):
        run_experiment(create_experiment(main, SafeFileObserver(tmp_path)), beat=0)
    assert read_run_file(tmp_path, "run")["status"] == "COMPLETED"
    assert read_run_file(tmp_path, "info")["returns"] == [1.0]
