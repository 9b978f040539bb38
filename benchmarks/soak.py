"""10 million points and 1,000 videos through one default Logger. Linux only."""

from __future__ import annotations

import contextlib
import io
import os
import re
import tempfile
import time
from pathlib import Path

import numpy as np

import safelog
from benchmarks.harness import check_target, format_duration

STAGE_COUNT = 10
VIDEOS_PER_STAGE = 100
CALLS_PER_VIDEO = 500
KEY_COUNT = 20


def get_resident_megabytes() -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main() -> None:
    print("\nSoak: points so far, cost a point, cost a video, resident memory, descriptors")
    row = {f"train/metric_{k}": k / 7 for k in range(KEY_COUNT)}
    episodes = np.random.default_rng(0).integers(256, size=(4, 10, 32, 32, 3), dtype=np.uint8)
    stages = []
    step = 0
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        logger = stack.enter_context(safelog.Logger(directory))
        aggregator = safelog.Aggregator()
        for _ in range(STAGE_COUNT):
            scalar_seconds = 0.0
            video_seconds = 0.0
            with contextlib.redirect_stdout(io.StringIO()):
                for _ in range(VIDEOS_PER_STAGE):
                    start = time.perf_counter()
                    for _ in range(CALLS_PER_VIDEO):
                        step += 1
                        logger.log(row, step)
                        aggregator.add(row)
                    middle = time.perf_counter()
                    logger.log_video("eval", episodes, step)
                    scalar_seconds += middle - start
                    video_seconds += time.perf_counter() - middle
                logger.flush()
            cost = scalar_seconds / (VIDEOS_PER_STAGE * CALLS_PER_VIDEO * KEY_COUNT)
            stages.append((cost, get_resident_megabytes(), len(os.listdir("/proc/self/fd"))))
            video_cost = video_seconds / VIDEOS_PER_STAGE
            costs = f"{format_duration(cost):>10}{format_duration(video_cost):>10}"
            print(f"  {step * KEY_COUNT:>12,}{costs}{stages[-1][1]:>8.0f} MB{stages[-1][2]:>5}")
    first = stages[0]
    last = stages[-1]
    is_flat = last[0] < 1.3 * first[0] and last[1] < 1.1 * first[1] and last[2] == first[2]
    check_target(f"flat: {is_flat}", is_flat)
