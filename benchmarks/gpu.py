"""The time that logging adds to a training step on a GPU, and the cost of counting episodes."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections import deque
from typing import Any, Callable, Dict

import torch
import torch.utils.tensorboard

import safelog
from benchmarks import harness
from safelog.adapters.tensorboard import SummaryWriter
from safelog.sinks import TensorBoardSink

STEP_COUNT = 200
ROUND_COUNT = 7
MIN_SECONDS = 1e-6
"""An added time below this is not measurable, and is reported as this."""
Log = Callable[[Dict[str, Any], int], object]


def create_training_step(width: int) -> Callable[[], dict[str, Any]]:
    model = torch.nn.Sequential(*[torch.nn.Linear(width, width) for _ in range(8)]).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    batch = torch.randn(width, width, device="cuda")
    keys = [f"metric_{index}" for index in range(20)]

    def train() -> dict[str, Any]:
        output = model(batch)
        optimizer.zero_grad()
        output.square().mean().backward()
        optimizer.step()
        return dict(zip(keys, output[0, :20].unbind()))

    return train


def time_steps(run_step: Callable[[int], object], finish: Callable[[], object]) -> float:
    """Return the seconds per step, including the wait until all is computed and written."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for step in range(STEP_COUNT):
        run_step(step)
    finish()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / STEP_COUNT


def log_each_scalar(writer: Any) -> Log:
    return lambda row, step: [writer.add_scalar(key, value, step) for key, value in row.items()]


def measure_added_seconds(width: int, directory: str) -> tuple[float, dict[str, float]]:
    """Return a step's time with no logging, and the median that each way of logging adds."""
    train = create_training_step(width)
    logger = safelog.Logger(sinks=[TensorBoardSink(f"{directory}/logger")])
    writer = SummaryWriter(f"{directory}/safelog")
    torch_writer = torch.utils.tensorboard.SummaryWriter(f"{directory}/torch")
    variants: dict[str, tuple[Log, Callable[[], object]]] = {
        "none": (lambda row, step: None, int),
        "log": (logger.log, logger.release),
        "add_scalar": (log_each_scalar(writer), writer.flush),
        "torch": (log_each_scalar(torch_writer), torch_writer.flush),
        "item": (lambda row, step: [value.item() for value in row.values()], int),
    }
    rounds = []
    for _ in range(1 + ROUND_COUNT):  # The first round is a warm-up.
        seconds = {}
        for name, (log, finish) in variants.items():
            seconds[name] = time_steps(lambda step, log=log: log(train(), step), finish)
        rounds.append(seconds)
    for closable in (logger, writer, torch_writer):
        closable.close()
    added = {
        name: max(MIN_SECONDS, statistics.median(each[name] - each["none"] for each in rounds[1:]))
        for name in variants
    }
    return statistics.median(each["none"] for each in rounds[1:]), added


def compare_logging(name: str, width: int, targets: tuple[float, float, float]) -> None:
    with tempfile.TemporaryDirectory() as directory:
        step_seconds, added = measure_added_seconds(width, directory)
    harness.print_heading(f"Added to a {name} step of {step_seconds * 1e3:.1f} ms")
    harness.report_ratio(
        "Logger.log, against .item() on each", added["log"], added["item"], targets[0]
    )
    harness.report_ratio(
        "Logger.log, against torch's writer", added["log"], added["torch"], targets[1]
    )
    harness.report_ratio(
        "add_scalar, against torch's writer", added["add_scalar"], added["torch"], targets[2]
    )


def compare_episode_tracking(environment_count: int, term_count: int, target: float) -> None:
    rewards = {
        f"term_{i}": torch.randn(environment_count, device="cuda") for i in range(term_count)
    }
    dones = list(torch.rand(STEP_COUNT, environment_count, device="cuda") < 0.01)
    tracker = safelog.EpisodeTracker()
    sums = {key: torch.zeros(environment_count, device="cuda") for key in [*rewards, "length"]}
    finished: dict[str, deque[float]] = {key: deque(maxlen=100) for key in sums}

    def track_by_hand(step: int) -> None:
        for key, reward in rewards.items():
            sums[key] += reward
        sums["length"] += 1
        ended = dones[step].nonzero()[:, 0]
        for key, totals in sums.items():
            finished[key].extend(totals[ended].cpu().tolist())
            totals[ended] = 0

    given = rewards if term_count > 1 else rewards["term_0"]
    tracker_seconds = []
    manual_seconds = []
    for _ in range(1 + ROUND_COUNT):
        tracker_seconds.append(
            time_steps(lambda step: tracker.update(given, dones[step]), tracker.pop)
        )
        manual_seconds.append(time_steps(track_by_hand, int))
    medians = [statistics.median(seconds[1:]) for seconds in (tracker_seconds, manual_seconds)]
    name = f"{environment_count:,} environments, {term_count} reward terms"
    harness.report_ratio(name, *medians, target)


def main() -> None:
    if not torch.cuda.is_available():
        print("\nGPU: skipped, since there is no CUDA device")
        return
    print(f"\nGPU: {torch.cuda.get_device_name()}, torch {torch.__version__}")
    compare_logging("GPU-bound", 1536, targets=(5, 5, 10))
    compare_logging("launch-bound", 64, targets=(0, 5, 1))
    harness.print_heading("EpisodeTracker.update, against nonzero and .cpu()")
    compare_episode_tracking(4096, 1, target=2)
    compare_episode_tracking(64, 1, target=1)
    compare_episode_tracking(65_536, 10, target=1)
