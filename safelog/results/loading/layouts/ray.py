"""Ray Tune and RLlib: one directory per trial, with params.json, result.json and progress.csv."""

from __future__ import annotations

from safelog.results.loading.layouts import default
from safelog.results.loading.run_files import Conventions, DirectoryListing, RunFiles

_IGNORED_KEYS = (
    r"(?:.*/)?(?:config|hist_stats)/.*"
    r"|date|trial_id|experiment_(?:id|tag)|hostname|node_ip|checkpoint_dir_name"
)


def find_runs(directory: DirectoryListing) -> list[RunFiles]:
    has_results = "result.json" in directory.files or "progress.csv" in directory.files
    if "params.json" not in directory.files or not has_results:
        return []
    # progress.csv has only the columns of the first result.
    sources = []
    if "result.json" in directory.files:
        sources.append(default.make_source("jsonl", [directory.path / "result.json"]))
    method = directory.path.name.split("_")[0]
    conventions = Conventions(ignored_keys=_IGNORED_KEYS, name_fields={"method": method})
    config_files = [directory.path / "params.json"]
    return default.find_host_runs(directory, conventions, sources, config_files=config_files)
