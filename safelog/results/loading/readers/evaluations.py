"""Evaluations of several episodes each: SB3's evaluations.npz, and marl-eval's JSON."""

from __future__ import annotations

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any, Iterator

import numpy as np

from safelog.errors import InputError
from safelog.results.loading.points import Points
from safelog.results.loading.readers import source
from safelog.results.loading.readers.builder import PointsBuilder
from safelog.results.loading.run_files import ReadRequest
from safelog.validation.nested import to_mean
from safelog.validation.scalars import to_step

# The names under which Stable-Baselines3 logs the same means.
_NPZ_KEYS = {
    "results": "eval/mean_reward",
    "ep_lengths": "eval/mean_ep_length",
    "successes": "eval/success_rate",
}
_NPZ_ERRORS = (ValueError, TypeError, KeyError, EOFError, MemoryError, RuntimeError, zlib.error)


def read_npz(path: Path) -> Points:
    builder = PointsBuilder()
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > source.MAX_TEXT_BYTES:
                raise InputError(f"unpacked, it has over {source.MAX_TEXT_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            steps = arrays["timesteps"].tolist()
            columns = {key: arrays[name] for name, key in _NPZ_KEYS.items() if name in arrays}
        if any(len(column) != len(steps) for column in columns.values()):
            raise InputError("its arrays differ in length")
        for step, *episodes in zip(steps, *columns.values()):
            _add_means(builder, step, dict(zip(columns, episodes)))
    except (*_NPZ_ERRORS, zipfile.BadZipFile) as error:
        raise InputError(f"it is damaged, or holds more than numbers ({error})") from None
    return builder.build_points()


def list_marl_eval_runs(node: Any, names: tuple[str, ...] = ()) -> Iterator[tuple[Any, Any]]:
    """Yield the names of each run's environment, task, method and seed, and its evaluations."""
    if isinstance(node, dict) and len(names) == 4:
        yield names, node
    elif isinstance(node, dict):
        for name, child in node.items():
            yield from list_marl_eval_runs(child, (*names, name))


def read_marl_eval(evaluations: dict[str, Any], _request: ReadRequest) -> Points:
    builder = PointsBuilder()
    rows = [row for row in evaluations.values() if isinstance(row, dict) and "step_count" in row]
    rows.sort(key=lambda row: to_step(row["step_count"]))  # The file has step_10 before step_2.
    for row in rows:
        _add_means(builder, row["step_count"], {k: v for k, v in row.items() if k != "step_count"})
    if rows and isinstance(best := evaluations.get("absolute_metrics"), dict):
        absolute = {f"absolute/{key}": episodes for key, episodes in best.items()}
        _add_means(builder, rows[-1]["step_count"], absolute)
    return builder.build_points()


def _add_means(builder: PointsBuilder, step: Any, episodes_by_key: dict[str, Any]) -> None:
    means = {}
    for key, episodes in episodes_by_key.items():
        try:
            means[key] = to_mean(episodes)
        except InputError:
            builder.skipped[key] = "some of its evaluations are empty, or are not numbers"
    builder.add(to_step(step), math.nan, means, means.values())
