"""safelog.arrays on regular input, which may cost up to 1.5 times numpy's own call."""

from __future__ import annotations

import timeit
from typing import Any, Callable

import numpy as np
import torch

from benchmarks.harness import print_heading, report_ratio
from safelog import arrays


def compare_calls(name: str, safelog_call: Callable[[], Any], peer_call: Callable[[], Any]) -> None:
    number = max(1, int(0.02 / min(timeit.repeat(peer_call, number=1, repeat=3))))
    rounds = [
        [timeit.timeit(call, number=number) for call in (safelog_call, peer_call)] for _ in range(7)
    ]
    report_ratio(name, *np.min(rounds, axis=0) / number, target=1 / 1.5)


def pad_with_numpy(episodes: list[Any]) -> Any:
    lengths = np.array([len(episode) for episode in episodes])
    padded = np.zeros((len(episodes), lengths.max(), *episodes[0].shape[1:]), episodes[0].dtype)
    for row, episode in zip(padded, episodes):
        row[: len(episode)] = episode
    return padded, np.arange(lengths.max()) < lengths[:, None]


def compare_joins(name: str, items: Any) -> None:
    compare_calls(f"stack, {name}", lambda: arrays.stack(items), lambda: np.stack(items))
    compare_calls(f"concat, {name}", lambda: arrays.concat(items), lambda: np.concatenate(items))
    compare_calls(
        f"concat with flatten, {name}",
        lambda: arrays.concat(items, flatten=True),
        lambda: np.concatenate(items).reshape(len(items) * len(items[0]), -1),
    )
    ragged = [item[: len(item) - index % 5] for index, item in enumerate(items)]
    compare_calls(f"pad, {name}", lambda: arrays.pad(ragged), lambda: pad_with_numpy(ragged))


def main() -> None:
    print_heading("safelog.arrays, against numpy")
    compare_joins("4 of (8,)", [np.ones(8, "f4") for _ in range(4)])
    compare_joins("1,000 of (17,)", [np.ones(17, "f4") for _ in range(1000)])
    compare_joins("200 of (84, 84, 4)", [np.ones((84, 84, 4), "u1") for _ in range(200)])
    compare_joins("an array of (100, 500, 17)", np.ones((100, 500, 17), "f4"))
    tensors = [torch.ones(17) for _ in range(1000)]
    compare_calls("stack, 1,000 tensors", lambda: arrays.stack(tensors), lambda: np.stack(tensors))
    dicts = [{"obs": np.ones(17), "action": np.ones(3)} for _ in range(1000)]
    compare_calls(
        "stack, 1,000 dicts",
        lambda: arrays.stack(dicts),
        lambda: {name: np.stack([item[name] for item in dicts]) for name in dicts[0]},
    )
