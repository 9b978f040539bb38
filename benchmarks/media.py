"""Video, images and histograms."""

from __future__ import annotations

import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import av
import imageio.v2 as imageio
import numpy as np
import tensorboardX
import torch.utils.tensorboard

import safelog
from benchmarks import inputs
from benchmarks.harness import Job, check_target, compare_jobs, print_heading
from safelog.adapters.tensorboard import SummaryWriter
from safelog.sinks import TensorBoardSink

_PEAK_MEMORY = """
import re, sys, numpy, safelog
count, length, height, width = map(int, sys.argv[2:])
scene = (numpy.indices((height, width, 3)).sum(0) % 256).astype("u1")
def generate_frames():
    for t in range(length):
        frame = scene.copy()
        frame[t % height :, 2 * t % width :][:10, :10] = 255
        yield frame
with safelog.Logger(sys.argv[1]) as logger:
    logger.log_video("long", [generate_frames() for _ in range(count)], 0)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def tile_episodes(episodes: Any) -> Any:
    """A grid built with numpy, with safelog's geometry."""
    columns = math.ceil(math.sqrt(len(episodes)))
    height, width = episodes[0].shape[1:3]
    shape = (
        max(map(len, episodes)),
        height * math.ceil(len(episodes) / columns),
        width * columns,
        3,
    )
    grid = np.zeros(shape, np.uint8)
    for index, episode in enumerate(episodes):
        row, column = divmod(index, columns)
        cell = grid[:, row * height : (row + 1) * height, column * width : (column + 1) * width]
        cell[: len(episode)] = episode
        cell[len(episode) :] = episode[-1] // 2
    return grid


def make_mp4_jobs(episodes: Any) -> tuple[Job, Job]:
    return (
        lambda directory: safelog.video.write(directory / "safelog.mp4", episodes, fps=30),
        lambda directory: imageio.mimwrite(
            directory / "peer.mp4", tile_episodes(episodes), fps=30, macro_block_size=2
        ),
    )


def compute_psnr(file: Path, reference: Any) -> float:
    """In RGB, with each file decoded by the matrix that it was encoded with."""
    matrix = "ITU709" if file.stem == "safelog" else "ITU601"
    with av.open(str(file)) as video:
        frames = (
            f.to_ndarray(format="rgb24", src_colorspace=matrix) for f in video.decode(video=0)
        )
        errors = [
            np.mean((actual.astype("f4") - expected) ** 2)
            for actual, expected in zip(frames, reference)
        ]
    return 10 * math.log10(255**2 / np.mean(errors))


def check_quality(episodes: Any) -> None:
    with tempfile.TemporaryDirectory() as directory:
        for job in make_mp4_jobs(episodes):
            job(Path(directory))
        files = [Path(directory, "safelog.mp4"), Path(directory, "peer.mp4")]
        reference = tile_episodes(episodes)
        safelog_psnr, peer_psnr = (compute_psnr(file, reference) for file in files)
        size_ratio = files[0].stat().st_size / files[1].stat().st_size
    quality = f"PSNR {safelog_psnr:.2f} dB against {peer_psnr:.2f} dB"
    line = f"  {quality}, at {size_ratio:.2f} times the size"
    check_target(line, safelog_psnr >= peer_psnr - 0.5 and size_ratio <= 1.1)


def make_writer_jobs(method: str, peer_class: Any, data: Any, calls: int = 1) -> list[Job]:
    def make_job(writer_class: Any) -> Job:
        def run_job(directory: Path) -> None:
            with writer_class(str(directory)) as writer:
                for step in range(calls):
                    getattr(writer, method)("tag", data, step)

        return run_job

    return [make_job(SummaryWriter), make_job(peer_class)]


def make_preview_job(clips: Any) -> Job:
    def run_job(directory: Path) -> None:
        with safelog.Logger(sinks=[TensorBoardSink(directory)]) as logger:
            logger.log_video("tag", clips, 0)

    return run_job


def measure_peak_megabytes(*shape: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-c", _PEAK_MEMORY, directory, *map(str, shape)]
        return int(subprocess.check_output(command)) / 1024


def main() -> None:
    print_heading("MP4 grid, against tiling and then imageio")
    for game in ("Breakout", "Seaquest", "MsPacman", "Asterix", "Boxing", "Freeway"):
        episodes = inputs.record_atari_episodes(game)
        compare_jobs(f"16 episodes of {game}", *make_mp4_jobs(episodes), target=1.8)
        check_quality(episodes)
    for name, shape in {
        "1 episode of 8x8": (1, 200, 8, 8),
        "64 episodes of 8x8": (64, 200, 8, 8),
        "64 episodes of 84x84": (64, 100, 84, 84),
        "1 episode of 1080p": (1, 60, 1080, 1920),
        "4 episodes of 2,000 frames": (4, 2000, 84, 84),
    }.items():
        compare_jobs(name, *make_mp4_jobs(inputs.make_scrolling_clips(*shape)), rounds=2)

    print_heading("TensorBoard video, against tensorboardX")
    for name, count, length in (("4 Atari clips of 50", 4, 50), ("16 Atari clips of 100", 16, 100)):
        clips = np.stack([episode[:length] for episode in episodes[:count]]).transpose(
            0, 1, 4, 2, 3
        )
        safelog_job, peer_job = make_writer_jobs(
            "add_video", tensorboardX.SummaryWriter, clips.copy()
        )
        compare_jobs(f"add_video, {name}", safelog_job, peer_job, target=5, rounds=2)
        compare_jobs(
            f"log_video, {name}", make_preview_job(clips.copy()), peer_job, target=5, rounds=2
        )
    for name, clips in {
        "64 clips of 8x8": inputs.make_scrolling_clips(64, 100, 8, 8),
        "4 clips of noise": np.random.default_rng(0).random((4, 30, 64, 64, 3), np.float32),
    }.items():
        jobs = make_writer_jobs(
            "add_video", tensorboardX.SummaryWriter, clips.transpose(0, 1, 4, 2, 3)
        )
        compare_jobs(f"add_video, {name}", *jobs, rounds=2)

    print_heading("Other SummaryWriter methods, against torch")
    normal = np.random.default_rng(0).normal
    for name, method, data, calls in (
        ("8x8", "add_image", episodes[0][0, :8, :8].transpose(2, 0, 1), 200),
        ("Atari", "add_image", episodes[0][0].transpose(2, 0, 1), 50),
        (
            "1080p",
            "add_image",
            inputs.make_scrolling_clips(1, 1, 1080, 1920)[0, 0].transpose(2, 0, 1),
            2,
        ),
        ("100 values", "add_histogram", normal(size=100), 200),
        ("1M values", "add_histogram", torch.tensor(normal(size=10**6), dtype=torch.float32), 5),
        ("one line", "add_text", "one line of text", 2000),
        ("5 curves", "add_scalars", {f"curve_{k}": k / 7 for k in range(5)}, 1000),
    ):
        jobs = make_writer_jobs(method, torch.utils.tensorboard.SummaryWriter, data, calls)
        compare_jobs(f"{method}, {name}", *jobs, items=calls)

    if sys.platform == "linux":
        print("\nPeak memory of log_video, from a generator of 400x600 frames")
        short = measure_peak_megabytes(1, 1000, 400, 600)
        long = measure_peak_megabytes(1, 10_000, 400, 600)
        check_target(
            f"{short:.0f} MB for 1,000 frames, {long:.0f} MB for 10,000", long < 1.15 * short
        )
        start = time.perf_counter()
        megabytes = measure_peak_megabytes(64, 1000, 84, 84)
        seconds = time.perf_counter() - start
        print(f"  64 generators of 1,000 frames of 84x84: {seconds:.1f} s, {megabytes:.0f} MB")
