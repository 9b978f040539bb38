"""Registering a directory of event files with W&B's `sync_tensorboard=True`."""

from __future__ import annotations

import sys
from pathlib import Path


def register_with_wandb(directory: Path) -> None:
    """W&B discovers a directory through its subclass of the hosts' EventFileWriter.

    So that subclass is instantiated here on top of a no-op writer. W&B then applies the
    user's `root_logdir` and `save` just as it does for the host.
    """
    wandb = sys.modules.get("wandb")
    run = getattr(wandb, "run", None)
    patches = getattr(wandb, "patched", {}).get("tensorboard", [])
    modules = [sys.modules[module] for module, name in patches if name == "EventFileWriter"]
    if run is None or not modules:
        return
    registered = vars(run).setdefault("_safelog_registered", set())
    if directory not in registered:  # W&B would read the directory once for each registration.
        registered.add(directory)
        bases = modules[0].EventFileWriter, modules[0].orig_EventFileWriter
        null_writer = type("NullWriter", bases[1:], {"__init__": lambda *args: None})
        type("PatchedWriter", (bases[0], null_writer), {})(str(directory))
