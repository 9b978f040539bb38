"""Workers behave identically under every start method of multiprocessing."""

import multiprocessing
import pickle
import subprocess
import sys
import textwrap

import pytest

import safelog
from tests.support import read_jsonl_rows, read_tb_scalars

pytestmark = pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())

PROGRAM = """
import multiprocessing, sys, time
import safelog
{module_level}

def run_task(step):
    {task_body}

if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    {set_up}
    with multiprocessing.Pool(1) as pool:
        pool.map(run_task, range(1, 5), chunksize=1)
    run_task(5)
"""


def run_program(directory, method, module_level, task_body, set_up="pass"):
    source = PROGRAM.format(
        module_level=textwrap.dedent(module_level), task_body=task_body, set_up=set_up
    )
    (directory / "main.py").write_text(source)
    command = [sys.executable, "main.py", method]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    assert "SafelogWarning" not in result.stderr
    return result.stdout


def list_directories(root):
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_dir())


def read_steps(directory):
    return [row["_step"] for row in read_jsonl_rows(directory / "metrics.jsonl")]


@pytest.mark.parametrize("name", ["'job'", "str(time.time_ns())"])
def test_module_level_logger_writes_to_a_worker_directory(tmp_path, method, name):
    module_level = f"""
        logger = safelog.Logger("runs/" + {name}, config={{"lr": 0.1}})
        logger.add_sink(safelog.sinks.CsvSink("runs/table.csv"))
        logger.log({{"parent_key": 0}}, 0)
    """
    output = run_program(tmp_path, method, module_level, 'logger.log({f"key{step}": 1}, step)')
    (manifest,) = tmp_path.glob("runs/*/safelog.json")
    run = manifest.parent
    expected = [run.name, f"{run.name}/worker-1", "worker-1"]
    assert list_directories(tmp_path / "runs") == expected
    assert read_steps(run) == [0, 5]
    assert read_steps(run / "worker-1") == [1, 2, 3, 4]
    assert len((tmp_path / "runs/worker-1/table.csv").read_text().splitlines()) == 5
    assert "parent_key" in output
    assert "key1" not in output


def test_module_level_summary_writer_writes_to_a_worker_directory(tmp_path, method):
    module_level = """
        from safelog.adapters.tensorboard import SummaryWriter
        writer = SummaryWriter(f"runs/{time.time_ns()}")
    """
    run_program(tmp_path, method, module_level, 'writer.add_scalar("a", 1, step)')
    (run,) = (tmp_path / "runs").iterdir()
    assert list_directories(run) == ["worker-1"]
    assert read_tb_scalars(run) == {"a": [(5, 1)]}
    assert read_tb_scalars(run / "worker-1") == {"a": [(step, 1) for step in range(1, 5)]}


@pytest.mark.parametrize("is_module_level", [False, True])
def test_wandb_log_in_a_worker_uses_the_parent_run(tmp_path, method, is_module_level):
    init = 'wandb.init(project="p", config={"scale": 2, "schedule": lambda: 1})'
    module_level = "import safelog.adapters.wandb as wandb\n" + (init if is_module_level else "")
    task_body = 'wandb.log({"a": wandb.config.scale}, step=step)'
    run_program(tmp_path, method, module_level, task_body, "pass" if is_module_level else init)
    (run,) = (tmp_path / "runs" / "p").iterdir()
    assert list_directories(run) == ["worker-1"]
    assert read_steps(run) == [5]
    assert read_tb_scalars(run / "worker-1") == {"a": [(step, 2) for step in range(1, 5)]}


def test_aggregator_starts_empty_in_a_child_and_keeps_values_in_a_checkpoint(tmp_path, method):
    source = """
        import multiprocessing, pickle, sys, safelog

        def run_task(aggregator):
            aggregator.add({"a": 1})
            print(aggregator.pop())

        if __name__ == "__main__":
            aggregator = safelog.Aggregator({"a": "sum"})
            aggregator.add({"a": 5})
            context = multiprocessing.get_context(sys.argv[1])
            child = context.Process(target=run_task, args=[aggregator])
            child.start()
            child.join()
            open("checkpoint", "wb").write(pickle.dumps(aggregator))
    """
    (tmp_path / "main.py").write_text(textwrap.dedent(source))
    output = subprocess.check_output([sys.executable, "main.py", method], cwd=tmp_path, text=True)
    assert output == "{'a': 1.0}\n"
    restored = pickle.loads((tmp_path / "checkpoint").read_bytes())
    assert type(restored) is safelog.Aggregator
    assert restored.pop() == {"a": 5}
