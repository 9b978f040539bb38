"""The pymarl family: `sacred/` beside `tb_logs/`, and runs continued through `checkpoint_path`."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from safelog.config.serialization import flatten_config, serialize_config
from safelog.results.loading.layouts import default
from safelog.results.loading.names import make_natural_key
from safelog.results.loading.readers.config_files import read_config_file
from safelog.results.loading.readers.source import read_start
from safelog.results.loading.run_files import Conventions, DirectoryListing, RunFiles

_INCIDENTAL = r"use_(?:tensorboard|wandb)|save_model(?:_interval)?|buffer_cpu_only"
_CONVENTIONS = Conventions(incidental=_INCIDENTAL)
_RESTART_ENTRY = re.compile(
    rf"(?:env_args\.)?seed|checkpoint_path|load_step|t_max|local_results_path|{_INCIDENTAL}"
)


def find_runs(directory: DirectoryListing) -> list[RunFiles]:
    if not {"config.json", "run.json"} <= set(directory.files):
        return []
    return default.find_host_runs(directory, _CONVENTIONS)


def link_duplicates(runs: list[RunFiles]) -> list[RunFiles]:
    """Link each sacred run to the event directories that may duplicate it."""
    event_runs: dict[Path, list[RunFiles]] = {}
    for run in runs:
        if run.has_only_events:
            for parent in run.directory.parents:
                if parent.name == "tb_logs":
                    event_runs.setdefault(parent.parent, []).append(run)

    def link_run(run: RunFiles) -> RunFiles:
        roots = [parent.parent for parent in run.directory.parents if parent.name == "sacred"]
        candidates = event_runs.get(roots[0], []) if roots else []
        return replace(run, duplicate_candidates=tuple(candidates))

    return [link_run(run) if run.conventions == _CONVENTIONS else run for run in runs]


def link_continuations(runs: list[RunFiles]) -> list[RunFiles]:
    """Mark each sacred run that loaded a checkpoint as a part of the run that saved it."""
    sacred_runs = [run for run in runs if run.conventions == _CONVENTIONS]
    if not any(map(_is_restarted, sacred_runs)):
        return runs
    linked = _find_continuations(sorted(sacred_runs, key=lambda run: make_natural_key(run.name)))
    return [linked.get(run, run) for run in runs]


def _is_restarted(run: RunFiles) -> bool:
    text = read_start(run.directory / "config.json", 1 << 20)
    return bool(re.search(rb'"checkpoint_path":\s*"[^"]', text))


def _find_continuations(runs: list[RunFiles]) -> dict[RunFiles, RunFiles]:
    configs = {
        run: flatten_config(serialize_config(read_config_file(run.directory / "config.json")))
        for run in runs
    }
    settings = {
        run: {k: v for k, v in config.items() if not _RESTART_ENTRY.fullmatch(k)}
        for run, config in configs.items()
    }
    successors: dict[RunFiles, list[RunFiles]] = {}
    for index, run in enumerate(runs):
        if configs[run].get("checkpoint_path") and not configs[run].get("evaluate"):
            similar = {r: configs[r] for r in runs[:index] if settings[r] == settings[run]}
            if origin := _find_origin(configs[run], similar):
                successors.setdefault(origin, []).append(run)
    linked = {}
    for origin, later in successors.items():
        # Several seeds that start from one checkpoint are fine-tuning runs, not continuations.
        if len({str(configs[run].get("seed")) for run in later}) == 1:
            for run in later:
                linked[run] = replace(run, role="continuation", owner=origin.directory)
    return linked


def _find_origin(config: dict[str, Any], earlier: dict[RunFiles, Any]) -> RunFiles | None:
    """Return the run that saved the checkpoint, found by its printed output or else its seed."""
    token = str(config["checkpoint_path"]).replace("\\", "/").rstrip("/").rpartition("/")[2]
    save_message = re.compile(
        rb"Saving models to .*" + re.escape(token.encode(errors="replace")) + rb"\W"
    )
    for run in reversed(list(earlier)):
        if save_message.search(read_start(run.directory / "cout.txt", 1 << 26)):
            return run
    seed_match = re.search(r"_seed(\d+)_", token)
    seed = seed_match[1] if seed_match else str(config.get("seed"))
    same_seed = [run for run, other in earlier.items() if str(other.get("seed")) == seed]
    return same_seed[-1] if same_seed else None
