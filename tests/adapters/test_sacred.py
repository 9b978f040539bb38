import collections
import datetime
import errno
import json
import os
import pickle
import random
import time
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("sacred")
import sacred
from sacred.observers import FileStorageObserver, QueueObserver, RunObserver

import safelog
from safelog.adapters.sacred import SafeFileObserver, SafeObserver, attach, safelog_option
from safelog.sinks import SacredSink
from safelog.sinks.sacred_metrics_file import MetricsFile
from tests.sacred_support import create_experiment, read_run_file, run_experiment
from tests.support import (
    MemorySink,
    read_jsonl_rows,
    read_mp4_frames,
    read_tb_hparams,
    read_tb_image,
    read_tb_scalars,
)

CLIP = np.zeros((3, 8, 8, 3))


def create_attached_experiment(main, directory):
    ex = create_experiment(main)
    attach(ex)
    attach(ex)
    ex.observers.append(FileStorageObserver(directory))
    return ex


EXPERIMENT_FACTORIES = {
    "attach": create_attached_experiment,
    "observer": lambda main, directory: create_experiment(
        main, FileStorageObserver(directory), SafeObserver()
    ),
    "files": lambda main, directory: create_experiment(main, SafeFileObserver(directory)),
    "queue": lambda main, directory: create_experiment(
        main, QueueObserver(SafeFileObserver(directory), 0.01)
    ),
}


@pytest.mark.parametrize("beat", [0, 0.001, 10])
@pytest.mark.parametrize("error_type", [None, RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("setup", EXPERIMENT_FACTORIES)
def test_all_numbers_are_builtin_for_every_run_status(tmp_path, setup, error_type, beat):
    def main(_run):
        value = np.zeros(1, "f4")
        for _ in range(3):
            value += 1
            _run.log_scalar("loss", value)
            time.sleep(0.002)
        _run.info.update(best=np.float64(2), nested={"curve": [np.ones(2), np.int8(1)]}, note="hi")
        if error_type:
            raise error_type
        return value

    ex = EXPERIMENT_FACTORIES[setup](main, tmp_path)
    for run_id in (1, 2):
        if error_type:
            with pytest.raises(error_type):
                run_experiment(ex, beat)
        else:
            assert run_experiment(ex, beat)._id == str(run_id)
            assert read_run_file(tmp_path, "run", run_id)["result"] == 3
        statuses = {None: "COMPLETED", RuntimeError: "FAILED", KeyboardInterrupt: "INTERRUPTED"}
        assert read_run_file(tmp_path, "run", run_id)["status"] == statuses[error_type]
        loss = read_run_file(tmp_path, "metrics", run_id)["loss"]
        assert (loss["steps"], loss["values"]) == ([0, 1, 2], [1, 2, 3])
        info = {"best": 2, "nested": {"curve": [[1, 1], 1]}, "note": "hi"}
        assert read_run_file(tmp_path, "info", run_id) == info


def test_log_scalar_converts_tensor_immediately(tmp_path, torch):
    def main(_run):
        loss = torch.ones((), dtype=torch.bfloat16, requires_grad=True) * 2
        _run.log_scalar("loss", loss, torch.tensor(5))
        _run.info["losses"] = [loss]
        assert [row["loss"] for row in read_jsonl_rows(tmp_path / "1" / "metrics.jsonl")] == [2]
        return loss

    result = run_experiment(create_attached_experiment(main, tmp_path)).result
    assert (type(result), result) == (float, 2)
    assert repr(read_run_file(tmp_path, "metrics")["loss"]["values"]) == "[2.0]"
    assert repr(read_run_file(tmp_path, "info")) == "{'losses': [2.0]}"


@pytest.mark.filterwarnings("ignore:.*is inf")
def test_files_match_file_storage_observer(tmp_path):
    def main(_run):
        _run.log_scalar("a", 1.5, 3)
        _run.log_scalar("é", float("inf"))
        _run.log_scalar("text", "word")
        _run.info.update(day=datetime.date(2027, 1, 1), pair=(1, 2), numbered={1: None}, big=10**30)
        _run.add_artifact(__file__, "copy.py")
        _run.add_resource(__file__)

    run_experiment(create_experiment(main, FileStorageObserver(tmp_path / "original")))
    run_experiment(create_experiment(main, SafeFileObserver(tmp_path / "safe")))
    names = []
    contents = []
    for directory in (tmp_path / "original", tmp_path / "safe"):
        names.append(sorted(path.relative_to(directory) for path in directory.rglob("*")))
        metrics = {
            k: {**v, "timestamps": len(v["timestamps"])}
            for k, v in read_run_file(directory, "metrics").items()
        }
        contents.append(
            (metrics, read_run_file(directory, "info"), list(read_run_file(directory, "run")))
        )
    assert names[1] == sorted([*names[0], Path("1", "metrics.jsonl")])
    assert contents[0] == contents[1]


def test_info_can_be_mutated_during_heartbeat(tmp_path):
    def main(_run):
        _run.info.update(counts=np.zeros(2), seen=collections.Counter())
        for index in range(3000):
            _run.info["counts"] += 1
            _run.info["seen"][f"key {index}"] += 1
            time.sleep(0.0001 * (index % 100 == 0))

    assert (
        run_experiment(create_attached_experiment(main, tmp_path), beat=0.0001)._failed_observers
        == []
    )
    info = read_run_file(tmp_path, "info")
    assert (info["counts"], len(info["seen"])) == ([3000, 3000], 3000)


def test_run_id_and_info_entries_of_other_observer_are_preserved():
    class DatabaseObserver(RunObserver):
        priority = 30

        def started_event(self, **_):
            return 77

        def log_metrics(self, metrics_by_name, info):
            for name, series in metrics_by_name.items():
                info.setdefault("metrics", []).append((name, series["values"]))

    def main(_run):
        _run.log_scalar("a", np.array(1.5))
        _run._emit_heartbeat()
        _run.log_scalar("b", np.array(2.5))

    finished = run_experiment(create_experiment(main, DatabaseObserver(), SafeObserver()))
    assert finished._id == 77
    assert repr(finished.info["metrics"]) == "[('a', [1.5]), ('b', [2.5])]"


def test_run_waits_for_slow_last_heartbeat(tmp_path):
    class SlowObserver(RunObserver):
        priority = 30

        def log_metrics(self, **_):
            time.sleep(2.2)

    run_experiment(
        create_experiment(
            lambda _run: _run.log_scalar("a", 1), SlowObserver(), SafeFileObserver(tmp_path)
        )
    )
    assert read_run_file(tmp_path, "metrics")["a"]["values"] == [1]


def test_heartbeat_without_new_points_does_not_rewrite_metrics(tmp_path):
    def main(_run):
        _run.log_scalar("a", 1)
        _run._emit_heartbeat()
        return (tmp_path / "1" / "metrics.json").stat().st_ino

    assert (
        run_experiment(create_attached_experiment(main, tmp_path)).result
        == (tmp_path / "1" / "metrics.json").stat().st_ino
    )


def test_full_disk_warns_once_and_next_heartbeat_retries(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def main(_run):
        for step in range(4):
            with monkeypatch.context() as patch:
                patch.setattr(os, "replace", raise_disk_full if step in (1, 2) else os.replace)
                _run.log_scalar("a", step)
                _run._emit_heartbeat()

    with pytest.warns(safelog.SafelogWarning, match="No space left") as caught:
        run_experiment(create_attached_experiment(main, tmp_path))
    assert [w.category for w in caught].count(safelog.SafelogWarning) == 1
    assert read_run_file(tmp_path, "metrics")["a"]["values"] == [0, 1, 2, 3]
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize("seed", range(5))
def test_metrics_file_appends_in_sacred_format(tmp_path, seed):
    rng = random.Random(seed)
    expected = {"old": {"steps": [0], "timestamps": ["t"], "values": [None]}}
    (tmp_path / "metrics.json").write_text(json.dumps(expected))
    file = MetricsFile(tmp_path)
    for step in range(30):
        name = rng.choice(["old", 'q"', "é", "z"])
        count = rng.randrange(3)
        new = {
            "steps": [step] * count,
            "timestamps": ["t"] * count,
            "values": [rng.random()] * count,
        }
        file.add(name, new)
        for column, items in new.items():
            expected.setdefault(name, {}).setdefault(column, []).extend(items)
        if rng.random() < 0.5:
            file.save()
            assert json.loads(file.path.read_text()) == expected


def test_file_observer_is_picklable(tmp_path):
    observer = pickle.loads(pickle.dumps(SafeFileObserver(tmp_path)))
    run_experiment(create_experiment(lambda _run: _run.log_scalar("a", 1), observer))
    assert read_run_file(tmp_path, "metrics")["a"]["values"] == [1]


@pytest.mark.parametrize("setup", ["attach", "observer"])
def test_observer_order_and_info_arrays_are_preserved(tmp_path, setup):
    def main(_run):
        _run.info.update(returns=np.ones(1), best=[np.float32(2)])
        return _run.observers[0].dir

    ex = EXPERIMENT_FACTORIES[setup](main, tmp_path)
    assert len(ex.observers) == (1 if setup == "attach" else 2)
    finished = run_experiment(ex)
    assert finished.result == str(tmp_path / "1")
    assert repr(finished.info) == "{'returns': array([1.]), 'best': [2.0]}"


def test_journal_includes_hook_points_with_fractional_steps(tmp_path):
    ingredient = sacred.Ingredient("data", save_git_info=False, interactive=True)
    ingredient.pre_run_hook(lambda _run: _run.log_scalar("early", 1, 2.5))
    ex = create_experiment(lambda: None, FileStorageObserver(tmp_path), ingredients=[ingredient])
    attach(ex)
    run_experiment(ex)
    assert read_run_file(tmp_path, "metrics")["early"]["steps"] == [2.5]
    assert [row["_step"] for row in read_jsonl_rows(tmp_path / "1" / "metrics.jsonl")] == [2]


def test_queued_run_has_queued_status(tmp_path):
    run_experiment(create_attached_experiment(lambda: None, tmp_path), queue=True)
    assert read_run_file(tmp_path, "run")["status"] == "QUEUED"


def test_command_line_option_enables_conversion_and_journal(tmp_path):
    ex = create_experiment(
        lambda _run: _run.log_scalar("a", np.ones(1)), additional_cli_options=[safelog_option]
    )
    ex.run_commandline(["train.py", "-Z", "-F", str(tmp_path), "-C", "no"])
    assert read_run_file(tmp_path, "metrics")["a"]["values"] == [1]
    assert len(read_jsonl_rows(tmp_path / "1" / "metrics.jsonl")) == 1


def test_mirror_includes_config_and_videos_of_each_run(tmp_path):
    def main(_run):
        _run.log_scalar("loss", np.ones(1), 7)
        _run.log_scalar("text", "no number")
        _run.add_artifact(safelog.video.write(tmp_path / "eval.mp4", CLIP))
        _run.add_artifact(safelog.video.write(tmp_path / "other.gif", CLIP))

    ex = create_experiment(main, SafeObserver(tmp_path / "tb"))
    for directory in (tmp_path / "tb" / "1", tmp_path / "tb" / "2"):
        run_experiment(ex)
        assert read_tb_scalars(directory) == {"loss": [(7, 1)]}
        assert (read_tb_hparams(directory)["lr"], read_tb_hparams(directory)["api_key"]) == (
            0.1,
            "***",
        )
        assert read_tb_image(directory, "eval").format == "GIF"
        assert (directory / "videos" / "eval-7.mp4").read_bytes() == (
            tmp_path / "eval.mp4"
        ).read_bytes()
        assert len(read_mp4_frames(directory / "videos" / "other-7.mp4")) == 3


def test_mirror_and_export_record_failed_status(tmp_path):
    pytest.importorskip("pandas")
    ex = create_experiment(lambda _run: (_run.log_scalar("a", 1), 1 / 0))
    attach(ex, tmp_path / "mirror")
    with pytest.raises(ZeroDivisionError):
        run_experiment(ex)
    safelog.results.export(tmp_path / "mirror", tmp_path / "export")
    assert list(safelog.results.ls(tmp_path)["status"]) == ["FAILED"] * 2


def test_mirror_in_sacred_directory_writes_each_point_once(tmp_path):
    ex = create_experiment(lambda _run: _run.log_scalar("a", 1), FileStorageObserver(tmp_path))
    attach(ex, tmp_path)
    run_experiment(ex)
    assert [len(read_jsonl_rows(file)) for file in tmp_path.rglob("*.jsonl")] == [1]
    assert read_tb_scalars(tmp_path / "1") == {"a": [(0, 1)]}


def test_events_without_sacred_run_are_converted_in_place():
    sink = MemorySink()
    info = {"best": np.float32(1)}
    observer = SafeObserver(sinks=[sink])
    metrics = {
        "a": {"values": [np.ones(1)], "steps": [4], "timestamps": [datetime.datetime(2027, 1, 1)]}
    }
    observer.started_event({}, "main", {}, None, {}, {}, None)
    observer.log_metrics(metrics, info)
    observer.heartbeat_event(info, "", None, None)
    observer.completed_event(None, None)
    assert repr((info, metrics["a"]["values"])) == "({'best': 1.0}, [1.0])"
    assert (sink.points, sink.close_count) == ([("a", 4, 1)], 1)


@pytest.mark.parametrize("setup", ["attach", "queue"])
def test_sacred_sink_writes_metrics_and_artifacts(tmp_path, setup):
    def main(_run):
        with safelog.Logger(sinks=[SacredSink(_run)]) as logger:
            logger.log({"a": np.float32(1.5)}, 2)
            logger.log_video("eval/grid", CLIP, 2)
            logger.log_video("eval/grid", CLIP[:2], 2)
            logger.log_text("note", "words", 2)

    run_experiment(EXPERIMENT_FACTORIES[setup](main, tmp_path))
    assert read_run_file(tmp_path, "metrics")["a"]["values"] == [1.5]
    assert [len(read_jsonl_rows(file)) for file in tmp_path.rglob("*.jsonl")] == [1]
    artifacts = read_run_file(tmp_path, "run")["artifacts"]
    assert artifacts == ["eval+grid-2.mp4", "eval+grid-2.2.mp4", "note-2.txt"]
    assert [len(read_mp4_frames(tmp_path / "1" / name)) for name in artifacts[:2]] == [3, 2]


def test_config_json_matches_sacred_format(tmp_path):
    for name in ("plain", "attached"):
        ex = create_experiment(lambda: None, FileStorageObserver(tmp_path / name))
        ex.add_config(weights=np.array([0.5]), nested={"sizes": np.arange(3), "pair": (1, 2)})
        if name == "attached":
            attach(ex)
        ex.run(config_updates={"seed": 1}, options={"--capture": "no"})
    expected = {**read_run_file(tmp_path / "plain", "config"), "api_key": "***"}
    assert read_run_file(tmp_path / "attached", "config") == expected


def test_journal_uses_local_observer_directory_not_bucket_key(tmp_path, monkeypatch):
    class RemoteObserver(sacred.observers.RunObserver):
        priority = 30
        dir = "bucket-key/1"

    monkeypatch.chdir(tmp_path)
    ex = create_experiment(
        lambda _run: _run.log_scalar("a", 1), RemoteObserver(), FileStorageObserver("local")
    )
    attach(ex)
    run_experiment(ex)
    assert list(tmp_path.rglob("metrics.jsonl")) == [tmp_path / "local" / "1" / "metrics.jsonl"]
