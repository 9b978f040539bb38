"""HARL: `<env>/<task>/<algorithm>/<experiment>/seed-<seed>-<time>/`, with `logs/` inside."""

from __future__ import annotations

import re
from functools import partial

from safelog.results.loading.layouts import default
from safelog.results.loading.readers.csv import read_pairs
from safelog.results.loading.run_files import Conventions, DirectoryListing, RunFiles, Source

_NAME = re.compile(r"seed-\d{5,}-\d{4}(?:-\d\d){5}")
_CONVENTIONS = Conventions(
    method_entries=("main_args.algo",),
    task_entries=("env_args.scenario", "env_args.agent_conf", "env_args.continuous_actions"),
    incidental=r"main_args\.load_config|algo_args\.(?:seed|device)\..*",
)


def find_runs(directory: DirectoryListing) -> list[RunFiles]:
    if not _NAME.fullmatch(directory.path.name):
        return []
    file = directory.path / "progress.txt"
    evaluations = Source([file], partial(read_pairs, file, "eval_average_episode_rewards"))
    sources = [evaluations] if file.name in directory.files else []
    return default.find_host_runs(directory, _CONVENTIONS, sources, directory.path / "logs")
