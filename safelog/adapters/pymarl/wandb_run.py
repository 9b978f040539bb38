"""Starting a W&B run the way epymarl does, so that new runs join its groups."""

from __future__ import annotations

import hashlib
import json
from typing import Any, Mapping

from safelog.config.serialization import serialize_config
from safelog.errors import InputError, import_extra


def start_run(config: Mapping[str, Any], team: str | None, project: str | None, mode: str) -> Any:
    if team is None or project is None:
        raise InputError("W&B needs both wandb_team and wandb_project")
    if mode not in ("offline", "online"):
        raise InputError(f"expected 'offline' or 'online' as wandb_mode, got {mode!r}")
    env_args = config["env_args"]
    task = [env_args[name] for name in ("map_name", "key") if name in env_args][:1]
    group = "_".join(map(str, [config["name"], config["env"], *task, hash_config(config)]))
    return import_extra("wandb", "wandb").init(
        entity=team, project=project, config=serialize_config(config), group=group, mode=mode
    )


def hash_config(config: Mapping[str, Any]) -> str:
    """Return a hash that is the same for every seed of one experiment."""
    unseeded = {name: value for name, value in config.items() if name != "seed"}
    text = json.dumps(unseeded, sort_keys=True, default=lambda obj: serialize_config({"": obj})[""])
    return hashlib.sha256(text.encode()).hexdigest()[-10:]
