"""Comparing and following many runs."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from rliable import metrics

import safelog
from benchmarks.harness import check_target, compare_jobs, print_heading, report_ratio, time_job
from safelog.results.loading.watcher import Watcher

_MEASUREMENT_PROGRAM = """
import re, sys, time
from safelog.cli import main
start = time.perf_counter()
main(sys.argv[1:])
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(int(peak) // 1024, time.perf_counter() - start)
"""


def measure_command(*arguments: object) -> tuple[float, float]:
    """Return the megabytes at the peak, and the seconds, of a command in a fresh process."""
    output = subprocess.check_output(
        [sys.executable, "-c", _MEASUREMENT_PROGRAM, *map(str, arguments)]
    )
    megabytes, seconds = map(float, output.split()[-2:])
    return megabytes, seconds


def write_run(directory: Path, lines: str, **config: object) -> None:
    directory.mkdir(parents=True)
    (directory / "metrics.jsonl").write_text(lines)
    (directory / "safelog.json").write_text(json.dumps({"format": 1, "config": config}))


def make_lines(steps: range, keys: int) -> str:
    names = ["return", *(f"train/metric_{k}" for k in range(1, keys))]
    rows = ({"_step": s, "_time": 1.0 + s, **dict.fromkeys(names, s / 7)} for s in steps)
    return "".join(json.dumps(row) + "\n" for row in rows)


def loop_over_resamples(scores: np.ndarray, resamples: int) -> None:
    """rliable's own bootstrap can't be imported with pandas 3, so this is its loop."""
    rng = np.random.default_rng(0)
    names = ("iqm", "mean", "median", "optimality_gap")
    functions = [getattr(metrics, f"aggregate_{name}") for name in names]
    for matrix in scores:
        results = []
        for _ in range(resamples):
            resample = np.take_along_axis(matrix, rng.integers(len(matrix), size=matrix.shape), 0)
            results.append([function(resample) for function in functions])
        np.percentile(results, [2.5, 97.5], axis=0)


def compare_aggregate(root: Path, methods: int, tasks: int, seeds: int, target: float) -> None:
    scores = np.random.default_rng(0).random((methods, seeds, tasks))
    for (method, seed, task), score in np.ndenumerate(scores):
        line = f'{{"_step": 1, "return": {score}}}\n'
        write_run(
            root / f"{method}-{task}-{seed}", line, algo=f"m{method}", env=f"t{task}", seed=seed
        )
    compare_jobs(
        f"{methods} methods, {tasks} tasks, {seeds} seeds",
        lambda _: safelog.results.aggregate(root, "return", normalise=None),
        lambda _: loop_over_resamples(scores, 50_000),
        target=target,
        rounds=1,
    )


def compare_watch(root: Path, runs: int, keys: int, points: int) -> None:
    lines = make_lines(range(points // keys), keys)
    for run in range(runs):
        write_run(root / str(run), lines, name=f"method {run % 4}", seed=run)
    watcher = Watcher(root, None, None)
    load_seconds = time_job(lambda _: watcher.refresh())
    refresh_seconds = []
    for start in range(points, points + 30, 10):
        for run in range(runs):
            with open(root / str(run) / "metrics.jsonl", "a") as file:
                file.write(make_lines(range(start, start + 10), keys))
        refresh_seconds.append(time_job(lambda _: watcher.refresh()))
    report_ratio(
        f"{runs} runs of {points:,} points in {keys} keys", min(refresh_seconds), load_seconds, 20
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        print_heading("aggregate from the files, against a loop over 50,000 resamples")
        compare_aggregate(root / "atari", 5, 26, 5, target=20)
        compare_aggregate(root / "small", 2, 3, 10, target=1)
        print_heading("A refresh of watch, against its first load; every run has grown")
        compare_watch(root / "wide", 200, 20, 100_000)
        compare_watch(root / "long", 100, 1, 100_000)
        if sys.platform == "linux":
            print("\n100 runs of 100,000 points")
            for command, file in (("plot", "plot.png"), ("report", "report.html")):
                megabytes, seconds = measure_command(
                    command, root / "long", "-k", "return", "-o", root / file
                )
                check_target(
                    f"{command}: {megabytes:.0f} MB at the peak, {seconds:.0f} s", megabytes < 1000
                )
