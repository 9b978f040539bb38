"""BenchMARL and others that write marl-eval's JSON, which names each task, method and seed."""

from __future__ import annotations

import functools
import re
from dataclasses import replace
from pathlib import Path

from safelog.results.loading.layouts import default
from safelog.results.loading.readers import evaluations, source
from safelog.results.loading.readers.config_files import read_config_file
from safelog.results.loading.readers.csv import read_pairs
from safelog.results.loading.run_files import Conventions, DirectoryListing, RunFiles, Source
from safelog.system.files import to_safe_path

_START = re.compile(rb'\W*(?:"[^"]*"\s*:\s*\{\s*){4}"(?:absolute_metrics|step_\d+)"')


def find_runs(directory: DirectoryListing) -> list[RunFiles]:
    files = [directory.path / name for name in sorted(directory.files) if name.endswith(".json")]
    runs = [run for file in files for run in find_in_file(file)]
    if not runs:
        return []
    if len(runs) == 1:
        runs = [_add_torchrl_logs(runs[0])]
    return runs + default.find_runs(directory.exclude_files({run.paths[0].name for run in runs}))


def _add_torchrl_logs(run: RunFiles) -> RunFiles:
    """TorchRL's CSV logger writes a subdirectory of the same name, with a file for each key."""
    logs = run.directory / run.directory.name
    config_files = (logs / "texts" / "hparams0.txt",)
    conventions = replace(run.conventions, task_entries=("environment_name", "task_name"))
    run = replace(run, name=str(run.directory), config_files=config_files, conventions=conventions)
    for file in sorted(logs.glob("scalars/*.csv")):
        run = run.extend_sources(Source([file], functools.partial(read_pairs, file, file.stem)))
    return default.add_event_directory(run, logs, ("jsonl", "events"))


def find_in_file(file: Path) -> list[RunFiles]:
    if file.suffix != ".json" or not _START.match(source.read_start(file)):
        return []
    runs = []
    for (env, task, method, run), rows in evaluations.list_marl_eval_runs(read_config_file(file)):
        sources = (Source([file], functools.partial(evaluations.read_marl_eval, rows)),)
        fields = {"method": method, "task": f"{env}/{task}", "seed": re.sub("^seed_?", "", run)}
        name = to_safe_path(file.with_suffix(""), f"{env}/{task}/{method}/{run}")
        # BenchMARL's names are `<method>_<task>_<model>__<id>`, wherever Hydra has put them.
        family = file.stem.split("__")[0] if "__" in file.stem else method
        conventions = Conventions(name_fields=fields, family=family)
        runs.append(RunFiles(str(name), file.parent, sources, conventions=conventions))
    return runs
