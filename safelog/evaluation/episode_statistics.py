"""The statistics of finished episodes, in each layout of `info` that environments use."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np

from safelog.errors import InputError
from safelog.validation.scalars import to_array

_KEYS = {"r": "l"}
"""Maps the key of the return to the key of the length."""
_FINAL_KEYS = {**_KEYS, "return": "episode_len"}
"""ManiSkill's keys contain running totals at every step, so they count only in `final_info`."""


def find_episodes(
    info: Any, mask: Any = None, keys: Mapping[str, str] = _KEYS
) -> dict[int, dict[str, Any]]:
    """Return the return and length of each episode that has ended, by its environment's index.

    `mask` is the `_final_info` of an enclosing info. It applies if `info` has no mask of its own.
    """
    if not isinstance(info, Mapping):  # A dict or None for each environment.
        found = {index: find_episodes(item, None, keys) for index, item in enumerate(info) if item}
        return {index: episodes[0] for index, episodes in found.items() if episodes}
    mask = info.get("_final_info", mask)
    statistics = info.get("episode")
    return_key = next((k for k in keys if isinstance(statistics, Mapping) and k in statistics), "")
    if return_key and (mask is None or "_episode" in info):
        return _read_statistics(statistics, return_key, info.get("_episode"))
    final_info = info.get("final_info")
    episodes = {} if final_info is None else find_episodes(final_info, mask, _FINAL_KEYS)
    if episodes:
        return episodes
    return _read_statistics(statistics, return_key, mask) if return_key else {}


def _read_statistics(statistics: Any, return_key: str, mask: Any) -> dict[int, dict[str, Any]]:
    length_key = _FINAL_KEYS[return_key]
    if length_key not in statistics:
        raise InputError(f"info['episode'] has the key {return_key!r}, but not {length_key!r}")
    returns = to_array(statistics[return_key])
    lengths = to_array(statistics[length_key])
    shapes = (
        f"info['episode'] has {return_key!r} of shape {returns.shape} and {length_key!r} of shape "
        f"{lengths.shape}"
    )
    if mask is None:
        if lengths.size != 1:
            raise InputError(
                f"{shapes}, but no mask '_episode' or '_final_info' says which environments have "
                "finished. For a batch, pass {**info, '_episode': dones}; for the agents of one "
                "environment, give one length"
            )
        return {0: _sum_over_agents(returns, lengths)}
    mask = to_array(mask).ravel()
    if not returns.shape[:1] == lengths.shape[:1] == mask.shape:
        raise InputError(f"{shapes}; expected a first axis of {len(mask)}, the mask's length")
    indices = np.flatnonzero(mask).tolist()
    return {index: _sum_over_agents(returns[index], lengths[index]) for index in indices}


def _sum_over_agents(returns: Any, lengths: Any) -> dict[str, Any]:
    """Return one environment's episode. A multi-agent environment has a return for each agent."""
    return {"return": float(to_array(returns).sum()), "length": int(to_array(lengths).max())}
