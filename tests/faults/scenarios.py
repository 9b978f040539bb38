"""Fault scenarios. Usage: `python -m tests.faults.scenarios WRITER DIRECTORY`."""

import contextlib
import functools
import importlib
import itertools
import math
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

from safelog import SafelogWarning
from safelog.logger import dispatcher, retry_queue
from safelog.system import writer_client
from safelog.system.append_file import open_log_file
from safelog.system.segments import SEGMENT_NAME
from tests.faults import writers
from tests.interrupting import call_with_signal, interrupt_at_each_point, interrupt_repeatedly

POINT_COUNT = 100
IS_SLOW = "SLOW_US" in os.environ
IS_WRITE_ONCE = "WRITE_ONCE" in os.environ
PRELOADED_MODULES = (
    "av",
    "google.protobuf.descriptor_pb2",
    "google.protobuf.message_factory",
    "importlib.metadata",
    "PIL.Image",
    "portalocker",
)
"""Dependencies that safelog imports lazily. They are imported once, before the scenarios fork."""


def log_all(writer, key="a", steps=range(POINT_COUNT)):
    for step in steps:
        writer.log(key, float(step), step)


def make_exit_scenario(exit_process):
    def run_scenario(writer):
        handlers = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)]
        assert handlers == [signal.SIG_DFL, signal.default_int_handler]
        log_all(writer)
        assert bool(list_daemons()) == IS_SLOW
        exit_process()

    return run_scenario


def find_daemons(predicate):
    pids = []
    for directory in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            command_line = (directory / "cmdline").read_bytes()
            if command_line.endswith(b"writer_daemon.py\0") and predicate(directory):
                pids.append(int(directory.name))
    return pids


def list_daemons():
    """Return the pids of the writer daemons that read from a pipe of this process."""
    pipe_names = {
        os.path.realpath(link).rpartition("/")[2] for link in Path("/proc/self/fd").glob("*")
    }
    return find_daemons(lambda directory: os.readlink(directory / "fd" / "0") in pipe_names)


def limit_file_size(*limits):
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    for pid in list_daemons():
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)


def log_on_full_disk(writer, directory):
    """A limit on file sizes causes real short writes, and then real errors."""
    log_all(writer, steps=range(20))
    writer_client.wait_for_daemon()
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", SafelogWarning)
        sizes = sorted({file.stat().st_size for file in directory.rglob("*") if file.is_file()})
        limits = ([size + 3 for size in reversed(sizes)] + [10] * 60)[:60]
        for step, limit in enumerate(limits, 20):
            limit_file_size(limit, unlimited[1])
            writer.log("a", float(step), step)
            if IS_SLOW:
                time.sleep(0.005)  # The daemon reports errors within 0.1 s.
        limit_file_size(*unlimited)
        log_all(writer, steps=range(80, POINT_COUNT))
    (directory / "warnings.txt").write_text("".join(f"{w.message}\n" for w in caught))
    os.kill(os.getpid(), signal.SIGKILL)


def log_from_threads(writer):
    sys.setswitchinterval(1e-5)
    workers = [threading.Thread(target=log_all, args=(writer, key)) for key in "abcd"]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    writer.close()


def log_between_child_processes(writer):
    """Each child closes its copies of the descriptors, which ends an upload to a bucket."""
    for start in range(0, POINT_COUNT, 20):
        log_all(writer, steps=range(start, start + 10))
        subprocess.run(["true"], check=True)
        log_all(writer, steps=range(start + 10, start + 20))
        child = multiprocessing.get_context("fork").Process(target=int)
        child.start()
        child.join()
    os.kill(os.getpid(), signal.SIGKILL)


def log_while_reopening(writer, directory):
    """One thread logs, while another opens and closes writers on the same directory."""
    sys.setswitchinterval(1e-5)
    barrier = threading.Barrier(2, timeout=30)

    def reopen_repeatedly():
        for _ in range(0, POINT_COUNT, 4):
            barrier.wait()
            writer.reopen_files(directory)

    thread = threading.Thread(target=reopen_repeatedly)
    thread.start()
    for step in range(POINT_COUNT):
        if step % 4 == 0:
            barrier.wait()
        time.sleep(step * 2e-6)
        writer.log("a", float(step), step)
    thread.join()
    writer.close()


def log_with_raising_handler(writer):
    """A point whose call was interrupted is written once or not at all."""
    log_all(writer, steps=range(50))
    writer.log("interrupted", -1.0, -1)
    assert interrupt_at_each_point(lambda step: writer.log("interrupted", float(step), step)) > 10
    log_all(writer, steps=range(50, POINT_COUNT))
    writer.close()


def log_after_timer_interrupts(writer):
    """Another thread can log after real signals have interrupted the main thread's calls."""
    writer.log("interrupted", 0.0, 0)
    steps = itertools.count(1)
    interrupt_repeatedly(lambda: log_all(writer, "interrupted", steps), count=300)
    thread = threading.Thread(target=log_all, args=(writer,))
    thread.start()
    thread.join()
    writer.close()


def log_from_signal_handler(writer):
    writer.log("a", 0.0, 0)
    writer.log("b", 0.0, 0)
    for step in range(1, POINT_COUNT):
        log_in_loop = functools.partial(log_all, writer, "a", [step])
        log_in_handler = functools.partial(log_all, writer, "b", [step])
        if not call_with_signal(log_in_loop, log_in_handler, point_index=step):
            log_in_handler()
    writer.close()


def make_deletion_scenario(replace_directory):
    def run_scenario(writer, directory):
        log_all(writer, steps=range(30))
        copy = directory.with_suffix(".copy")
        shutil.copytree(directory, copy)
        log_all(writer, steps=range(30, 50))
        shutil.rmtree(directory)
        replace_directory(copy, directory)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", SafelogWarning)
            log_all(writer, steps=range(50, 70))
            time.sleep(0.2)
            log_all(writer, steps=range(70, POINT_COUNT))  # Nothing is flushed or closed.
        assert any("put back" in str(warning.message) for warning in caught)
        os._exit(0)

    return run_scenario


def log_and_wait_for_workers(writer, key, barrier):
    log_all(writer, key)
    barrier.wait()  # Once a worker has ended, another may reuse its directory.


def log_from_workers(writer, method):
    """Children start while another thread is in the middle of logging."""
    is_done = threading.Event()

    def keep_logging():
        while not is_done.is_set():
            writer.log("busy", 0.0, 0)

    thread = threading.Thread(target=keep_logging)
    thread.start()
    context = multiprocessing.get_context(method)
    barrier = context.Barrier(3, timeout=60)
    children = [
        context.Process(target=log_and_wait_for_workers, args=(writer, key, barrier), daemon=True)
        for key in "bcd"
    ]
    for child in children:
        child.start()
    is_done.set()
    thread.join()
    log_all(writer)
    for child in children:
        child.join(60)
    writer.close()
    assert [child.exitcode for child in children] == [0, 0, 0]


def start_process(writer_class, directory, scenario):
    process = multiprocessing.get_context("fork").Process(
        target=writer_class.run_scenario, args=(directory, scenario)
    )
    process.start()
    return process


def join_process(process):
    process.join(60)
    process.kill()
    return process.exitcode


def wait_for_orphaned_daemons():
    while IS_SLOW and list_orphaned_daemons():
        time.sleep(0.01)


def list_orphaned_daemons():
    """Return the pids of this suite's writer daemons, identified by the SUITE variable."""
    marker = os.environ["SUITE"].encode()
    return find_daemons(lambda directory: marker in (directory / "environ").read_bytes())


def restart_after_partial_write(writer_class, directory):
    def log_and_exit(writer):
        log_all(writer, steps=range(35))
        os._exit(0)

    join_process(start_process(writer_class, directory, log_and_exit))
    wait_for_orphaned_daemons()
    for pattern in writers.FILES[writer_class]:
        for file in list(directory.rglob(pattern)):
            if IS_WRITE_ONCE and SEGMENT_NAME.fullmatch(file.name):
                continue
            with contextlib.closing(open_log_file(file)) as stream:
                stream.append(b'{"_step": 35, "a": 3')
    log_remaining = functools.partial(log_all, steps=range(35, POINT_COUNT))
    return join_process(start_process(writer_class, directory, log_remaining))


def run_two_jobs(writer_class, directory):
    barrier = multiprocessing.get_context("fork").Barrier(2, timeout=60)

    def run_job(key, writer):
        barrier.wait()
        log_all(writer, key)
        barrier.wait()

    jobs = [start_process(writer_class, directory, functools.partial(run_job, key)) for key in "ab"]
    return max(map(join_process, jobs))


def main(writer_class, root):
    warnings.simplefilter("ignore")
    os.environ["SUITE"] = str(root)
    # These two delays scale with measured durations, which a busy machine would inflate.
    dispatcher._MAX_RECOVERY_SECONDS = 0.1
    retry_queue._SLOW_FAILURE_SECONDS = math.inf
    for module in (*PRELOADED_MODULES, writer_class.required_module):
        importlib.import_module(module)
    scenarios = {
        "sigkill": make_exit_scenario(lambda: os.kill(os.getpid(), signal.SIGKILL)),
        "sigterm": make_exit_scenario(lambda: os.kill(os.getpid(), signal.SIGTERM)),
        "os_exit": make_exit_scenario(lambda: os._exit(7)),
        "exception": make_exit_scenario(lambda: 1 / 0),
        "full_disk": functools.partial(log_on_full_disk, directory=root / "full_disk"),
        "threads": log_from_threads,
        "child_processes": log_between_child_processes,
        "reopening": functools.partial(log_while_reopening, directory=root / "reopening"),
        "raising_handler": log_with_raising_handler,
        "timer_interrupts": log_after_timer_interrupts,
        "logging_handler": log_from_signal_handler,
        "deleted": functools.partial(
            make_deletion_scenario(lambda *_: None), directory=root / "deleted"
        ),
        "replaced": functools.partial(
            make_deletion_scenario(os.rename), directory=root / "replaced"
        ),
        "fork": functools.partial(log_from_workers, method="fork"),
    }
    if IS_WRITE_ONCE:  # An open file can't be read there, so it can't be copied or restored.
        del scenarios["deleted"]
        del scenarios["replaced"]
    if writer_class in writers.PICKLABLE:
        scenarios["spawn"] = functools.partial(log_from_workers, method="spawn")
    exit_codes = {}
    for name, scenario in scenarios.items():
        exit_codes[name] = join_process(start_process(writer_class, root / name, scenario))
    exit_codes["restart"] = restart_after_partial_write(writer_class, root / "restart")
    exit_codes["two_jobs"] = run_two_jobs(writer_class, root / "two_jobs")
    wait_for_orphaned_daemons()
    (root / "exit_codes.txt").write_text(repr(exit_codes))


if __name__ == "__main__":
    main(getattr(writers, sys.argv[1]), Path(sys.argv[2]))
    os._exit(0)  # Skip interpreter teardown, which is slow after importing torch.
