"""TensorBoard's own servers, the Rust one and the Python one, on files that are still live."""

import json
import pickle
import urllib.request

import pytest

from safelog import Logger
from safelog.adapters.tensorboard import SummaryWriter
from tests.support import read_tb_scalars, run_tensorboard_server, wait_until

POINTS_AFTER_PURGE = [(0, 1), (10, 1), (20, 2), (30, 2)]


def write_with_purge(directory):
    for value, steps, purge_step in ((1, range(0, 60, 10), None), (2, (20, 30), 20)):
        with SummaryWriter(directory, purge_step=purge_step) as writer:
            for step in steps:
                writer.add_scalar("x", value, step)


def test_event_accumulator_applies_purge_step(tmp_path):
    write_with_purge(tmp_path)
    assert read_tb_scalars(tmp_path) == {"x": POINTS_AFTER_PURGE}


@pytest.mark.parametrize("load_fast", ["true", "false"])
def test_servers_show_purges_resumes_and_every_live_writer(tmp_path, load_fast):
    write_with_purge(tmp_path / "purged")
    with Logger(tmp_path / "resumed") as logger:
        for step in (100, 110, 150):
            logger.log({"x": 1, "epochal": 1}, step)
    with Logger(tmp_path / "resumed", resume=True) as logger:
        logger.log({"x": 2}, 110)
    first = Logger(tmp_path / "live")
    second = Logger(tmp_path / "live")
    worker = pickle.loads(pickle.dumps(first))
    with first, second, worker, run_tensorboard_server(tmp_path, load_fast) as fetch_scalars:
        for step in range(2):
            for value, logger in enumerate([first, second, worker]):
                logger.log({"a": value, "b": value + 0.5}, step)
            (worker_directory,) = (tmp_path / "live").glob("worker-*")
            for value, run in enumerate(["live", "live/job-2", f"live/{worker_directory.name}"]):
                expected = [(s, value + 0.5) for s in range(step + 1)]
                wait_until(lambda run=run: fetch_scalars(run, "b"), expected)
        wait_until(lambda: fetch_scalars("purged", "x"), POINTS_AFTER_PURGE)
        wait_until(lambda: fetch_scalars("resumed", "epochal"), [(100, 1), (110, 1), (150, 1)])
        if load_fast == "true":
            wait_until(lambda: fetch_scalars("resumed", "x"), [(100, 1), (110, 2)])


@pytest.mark.parametrize("load_fast", ["true", "false"])
def test_hparams_tab_shows_the_config_of_a_resume(tmp_path, load_fast):
    for step, lr in enumerate([0.0003, 0.001]):
        with Logger(tmp_path / "run", config={"lr": lr}, resume=step > 0) as logger:
            logger.log({"x": 1}, step)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    query = {"allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS"], "sliceSize": 10}
    with run_tensorboard_server(tmp_path, load_fast) as fetch_scalars:
        wait_until(lambda: fetch_scalars("run", "x"), [(0, 1), (1, 1)])
        url = f"{fetch_scalars.address}data/plugin/hparams/session_groups"
        headers = {"Content-Type": "text/plain"}
        request = urllib.request.Request(url, json.dumps(query).encode(), headers)
        with opener.open(request) as response:
            (group,) = json.load(response)["sessionGroups"]
    assert group["hparams"] == {"lr": 0.001}
