"""Exchanging summaries between the ranks of a torch.distributed job."""

from __future__ import annotations

from typing import Any, TypeVar

from safelog.errors import SafelogError
from safelog.system import process

_Item = TypeVar("_Item")


def gather_objects(item: _Item, group: Any) -> list[_Item]:
    """Return every rank's `item`, by rank. `group` is a process group, or True for all ranks."""
    distributed = process.get_torch_distributed()
    if distributed is None:
        if process.has_multiple_ranks():
            raise SafelogError("call torch.distributed.init_process_group before merging ranks")
        return [item]
    group = None if group is True else group
    if distributed.get_rank(group) < 0:
        return [item]  # This rank is not in the group.
    items: list[Any] = [None] * distributed.get_world_size(group)
    distributed.all_gather_object(items, item, group=group)
    return items
