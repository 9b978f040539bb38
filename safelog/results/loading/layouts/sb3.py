"""rl-zoo: `<algorithm>/<env>_<number>/`, with its config in `<env>/`.

Plain Stable-Baselines3 stores no config, and writes only the default files.
"""

from __future__ import annotations

import re

from safelog.results.loading.layouts import default
from safelog.results.loading.run_files import Conventions, DirectoryListing, RunFiles

_NAME = re.compile(r"(?P<task>.+-v\d+)_\d+(?:_[0-9a-f-]{36})?")
_INCIDENTAL = r"uuid|track|progress|num_threads|save_freq|save_replay_buffer|log_interval"


def find_runs(directory: DirectoryListing) -> list[RunFiles]:
    path = directory.path
    name = _NAME.fullmatch(path.name)
    env_paths = [path / child for child in directory.children if path.name.startswith(f"{child}_")]
    configs = [env_path / file for env_path in env_paths for file in ("config.yml", "args.yml")]
    if not (name or any(file.is_file() for file in configs)):
        return []
    # With --tensorboard-log set to the directory of the runs, the events are beside the config.
    event_paths = [
        child for env_path in env_paths for child in env_path.glob("*_[0-9]*") if child.is_dir()
    ]
    event_directory = event_paths[0] if len(event_paths) == 1 else None
    conventions = Conventions(incidental=_INCIDENTAL, name_fields=name.groupdict() if name else {})
    return default.find_host_runs(directory, conventions, (), event_directory, configs)
