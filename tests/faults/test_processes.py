import contextlib
import json
import multiprocessing
import subprocess
import sys

import numpy as np
import pytest

import safelog
from tests.support import build_torchrun_command, read_jsonl_rows, read_tb_scalars, run_python

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")


def test_fork_while_sink_is_blocked_does_not_deadlock(tmp_path):
    code = """
        import os, sys, threading, numpy, safelog
        from tests.support import MemorySink
        write_started = threading.Event()
        parent = os.getpid()

        class BlockingSink(MemorySink):
            def write(self, record):
                if os.getpid() == parent:
                    write_started.set()
                    threading.Event().wait()

        logger = safelog.Logger(sys.argv[1])
        logger.add_sink(BlockingSink())
        threading.Thread(target=logger.log, args=({"a": 1}, 0), daemon=True).start()
        write_started.wait()
        if not os.fork():
            with logger:
                logger.log({"b": 2}, 0)
                logger.log_video("v", numpy.zeros((2, 8, 8, 3)), 0)
            sys.exit()
        os.wait()
        safelog.Logger(sys.argv[1]).log({"c": 3}, 0)  # The child has not freed the parent's lock.
        os._exit(0)
    """
    run_python(code, tmp_path, timeout=30)
    (worker,) = tmp_path.glob("worker-*")
    assert [list(read_tb_scalars(f)) for f in (tmp_path, worker, tmp_path / "job-2")] == [
        ["a"],
        ["b"],
        ["c"],
    ]
    assert (worker / "videos" / "v-0.mp4").exists()
    assert (worker / "safelog.json").exists()


def test_orphaned_worker_does_not_keep_directory_lock(tmp_path):
    code = """
        import os, sys, safelog
        logger = safelog.Logger(sys.argv[1])
        if not os.fork():
            print("forked", flush=True)
            sys.stdin.read()
        os._exit(0)
    """
    command = [sys.executable, "-c", "if 1:" + code, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        job.wait()
        with safelog.Logger(tmp_path) as logger:
            logger.log({"a": 1}, 0)
    assert read_tb_scalars(tmp_path) == {"a": [(0, 1)]}


def test_pool_tasks_reuse_files_of_their_worker(tmp_path):
    with safelog.Logger(tmp_path) as logger, multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.starmap(logger.log, [({"a": step}, step) for step in range(20)], chunksize=1)
    assert len(list(tmp_path.glob("worker-*/*tfevents*"))) == 1
    (file,) = tmp_path.glob("worker-*/metrics.jsonl")
    assert [row["a"] for row in read_jsonl_rows(file)] == list(range(20))


def test_forked_aggregator_starts_empty():
    code = """
        import os, safelog
        aggregator = safelog.Aggregator({"a": "sum"})
        aggregator.add({"a": 5})
        if os.fork():
            os.wait()
        aggregator.add({"a": 1})
        print(aggregator.pop()["a"])
    """
    assert run_python(code).stdout.split() == ["1.0", "6.0"]


def test_sinks_with_different_files_share_directory(tmp_path):
    sinks = [safelog.sinks.JsonlSink(tmp_path / f"seed{seed}.jsonl") for seed in range(2)]
    safelog.Logger(sinks=sinks).close()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["seed0.jsonl", "seed1.jsonl"]


def test_chdir_does_not_change_output_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with safelog.Logger("run") as logger:
        monkeypatch.chdir(tmp_path / "run")
        logger.log_video("v", np.zeros((2, 8, 8, 3)), 0)
    assert (tmp_path / "run" / "videos" / "v-0.mp4").exists()


RANKS_PROGRAM = """
import json, pathlib, sys
import torch.distributed as dist
import safelog
from safelog.aggregate.reducers import REDUCERS

logger = safelog.Logger(sys.argv[1])
dist.init_process_group("gloo")
rank = dist.get_rank()
world_size = dist.get_world_size()
aggregator = safelog.Aggregator({"x": REDUCERS})
for index in range(300 * rank):  # Rank 0 has none.
    aggregator.add({"x": index * rank, "odd" if rank % 2 else "even": rank}, weight=rank)
results = [aggregator.pop(across_ranks=True), aggregator.pop(across_ranks=True)]
aggregator.add({"rank": rank})
results.append(aggregator.pop(across_ranks=dist.new_group([0, 1])))
for _ in range(rank + 1):  # Unequal numbers of calls would hang a collective.
    logger.log({f"from_{rank}": rank}, 0)
logger.close()
pathlib.Path(sys.argv[1], f"{rank}.result").write_text(json.dumps(results))
dist.destroy_process_group()
"""


@pytest.mark.parametrize("world_size", [2, pytest.param(4, marks=pytest.mark.slow)])
def test_torchrun_ranks_aggregate_and_write_separate_directories(tmp_path, torch, world_size):
    (tmp_path / "job.py").write_text(RANKS_PROGRAM)
    command = [*build_torchrun_command(world_size), tmp_path / "job.py", tmp_path / "run"]
    stdout = subprocess.check_output(command, text=True)

    weights = np.repeat(range(world_size), [300 * rank for rank in range(world_size)])
    values = np.concatenate([np.arange(300 * rank) * rank for rank in range(world_size)])
    mean = np.average(values, weights=weights)
    expected = {"x/mean": mean, "x/std": np.average((values - mean) ** 2, weights=weights) ** 0.5}
    expected.update({f"x/{name}": getattr(values, name)() for name in ("sum", "min", "max")})
    expected.update({"x/last": values[-1], "x/count": len(values)})
    if world_size == 2:
        expected.update(odd=1)
    else:
        expected.update(odd=2.8, even=2)
    for rank in range(world_size):
        results = json.loads((tmp_path / "run" / f"{rank}.result").read_text())
        assert results == [pytest.approx(expected), {}, {"rank": 0.5 if rank < 2 else rank}]
        directory = tmp_path / "run" / (f"rank-{rank}" if rank else "")
        assert read_tb_scalars(directory) == {f"from_{rank}": [(0, rank)] * (rank + 1)}
        assert (f"from_{rank}" in stdout) == (rank == 0)


DTENSOR_PROGRAM = """
import os, pytest, torch, torch.distributed as dist
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
import safelog

mesh = init_device_mesh("cpu", (2,))
numbers = torch.tensor([3.0, 0, 0, 4])
sharded = distribute_tensor(numbers, mesh, [Shard(0)])
for read in (lambda: safelog.to_float(sharded.sum()), lambda: safelog.arrays.stack([sharded])):
    with pytest.raises(safelog.InputError, match=r"\\.full_tensor\\(\\)"):
        read()
replicated = distribute_tensor(numbers, mesh, [Replicate()])
sharded_sum = safelog.to_float(sharded.sum().full_tensor())
print(sharded_sum + safelog.to_float(replicated.sum()), flush=True)
dist.barrier()
os._exit(0)  # With a live mesh, gloo's threads sometimes abort the interpreter's exit.
"""


@pytest.mark.slow
def test_sharded_dtensor_raises(tmp_path, torch):
    (tmp_path / "job.py").write_text(DTENSOR_PROGRAM)
    stdout = subprocess.check_output([*build_torchrun_command(2), tmp_path / "job.py"], text=True)
    assert stdout.count("14.0") == 2


LAUNCHERS = [
    ("SLURM_PROCID", "SLURM_NTASKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize(("rank_variable", "size_variable"), LAUNCHERS)
def test_tasks_keep_directories_after_requeue(
    tmp_path, monkeypatch, rank_variable, size_variable, order
):
    monkeypatch.setenv(size_variable, "2")
    for step, tasks in enumerate([order, order[::-1]]):
        with contextlib.ExitStack() as stack:
            for task in tasks:
                monkeypatch.setenv(rank_variable, str(task))
                for directory in ("shared", f"seed{task}"):
                    stack.enter_context(safelog.Logger(tmp_path / directory)).log({"a": task}, step)
    task_by_directory = {
        "shared": order[0],
        f"shared/rank-{order[1]}": order[1],
        "seed0": 0,
        "seed1": 1,
    }
    assert len(list(tmp_path.rglob("metrics.jsonl"))) == len(task_by_directory)
    for directory, task in task_by_directory.items():
        assert read_tb_scalars(tmp_path / directory) == {"a": [(0, task), (1, task)]}
    with pytest.raises(safelog.SafelogError, match="init_process_group"):
        safelog.Aggregator().pop(across_ranks=True)


def test_slurm_batch_script_is_treated_as_single_process(monkeypatch):
    for name, value in {"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "ENVIRONMENT": "BATCH"}.items():
        monkeypatch.setenv(name, value)
    assert safelog.Aggregator().pop(across_ranks=True) == {}


def test_fork_keeps_parent_lock_files(tmp_path):
    code = """
        import os, sys, safelog
        logger = safelog.Logger(sys.argv[1])
        logger.add_sink(safelog.sinks.CsvSink(sys.argv[1] + "/late.csv"))
        if not os.fork():
            os._exit(0)
        os.wait()
        print(sorted(name for name in os.listdir(sys.argv[1]) if name.endswith(".lock")))
    """
    names = ["events", "late.csv", "metrics.jsonl", "safelog.json"]
    assert run_python(code, tmp_path).stdout == f"{[f'.{name}.lock' for name in names]}\n"
