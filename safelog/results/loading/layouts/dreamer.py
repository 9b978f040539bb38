"""DreamerV3: metrics.jsonl, config.yaml, and scores.jsonl, which repeats some of the metrics."""

from __future__ import annotations

import re

from safelog.results.loading.layouts import default
from safelog.results.loading.readers.source import read_start
from safelog.results.loading.run_files import Conventions, DirectoryListing, RunFiles

_INCIDENTAL = r"logger\..*|jax\.(?:platform|prealloc|\w+_devices)|replica"


def find_runs(directory: DirectoryListing) -> list[RunFiles]:
    has_scores = "scores.jsonl" in directory.files
    config = directory.path / "config.yaml"
    if not (has_scores or {"metrics.jsonl", config.name} <= set(directory.files)):
        return []
    # `method: name` is DreamerV3's placeholder, and not a real method.
    is_unnamed = re.search(rb"(?m)^method: name\s", read_start(config, 1 << 16))
    scores = [default.make_source("jsonl", [directory.path / "scores.jsonl"])] if has_scores else []
    incidental = f"{_INCIDENTAL}|method" if is_unnamed else _INCIDENTAL
    return default.find_host_runs(directory, Conventions(incidental=incidental), scores)
