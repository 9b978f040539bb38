"""Time two implementations of a job alternately, and print the ratio."""

from __future__ import annotations

import contextlib
import gc
import io
import math
import tempfile
import time
from pathlib import Path
from typing import Callable

Job = Callable[[Path], object]
"""Runs a complete workload in an empty directory, including opening and closing."""

missed_targets: list[str] = []


def print_heading(title: str) -> None:
    print(f"\n{title:<62}{'safelog':>10}{'peer':>10}{'ratio':>8}{'target':>8}", flush=True)


def compare_jobs(
    name: str,
    safelog_job: Job,
    peer_job: Job,
    *,
    items: int = 1,
    target: float = 1,
    rounds: int = 3,
) -> None:
    """Print each job's minimum time per item over `rounds` runs."""
    safelog_seconds = math.inf
    peer_seconds = math.inf
    for _ in range(rounds):
        safelog_seconds = min(safelog_seconds, time_job(safelog_job))
        peer_seconds = min(peer_seconds, time_job(peer_job))
    report_ratio(name, safelog_seconds / items, peer_seconds / items, target)


def time_job(job: Job) -> float:
    gc.collect()
    discard_stdout = contextlib.redirect_stdout(io.StringIO())
    discard_stderr = contextlib.redirect_stderr(io.StringIO())
    with tempfile.TemporaryDirectory() as directory, discard_stdout, discard_stderr:
        start = time.perf_counter()
        job(Path(directory))
        return time.perf_counter() - start


def report_ratio(name: str, safelog_seconds: float, peer_seconds: float, target: float) -> None:
    ratio = peer_seconds / safelog_seconds
    durations = f"{format_duration(safelog_seconds):>10}{format_duration(peer_seconds):>10}"
    check_target(f"{name:<60}{durations}{ratio:>7.3g}x{target:>7.3g}x", ratio >= target)


def check_target(line: str, is_met: bool) -> None:
    print(f"  {line}{'' if is_met else '  MISSED'}", flush=True)
    if not is_met:
        missed_targets.append(line)


def format_duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.3g} s"
    if seconds >= 1e-3:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds * 1e6:.3g} us"
