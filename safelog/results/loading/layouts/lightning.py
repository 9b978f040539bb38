"""Lightning: `<name>/version_<n>/`, with metrics.csv or events, and hparams.yaml."""

from __future__ import annotations

import re

from safelog.results.loading.layouts import default
from safelog.results.loading.run_files import Conventions, DirectoryListing, RunFiles


def find_runs(directory: DirectoryListing) -> list[RunFiles]:
    has_table = "metrics.csv" in directory.files
    is_version = re.fullmatch(r"version_\d+", directory.path.name)
    if not ("hparams.yaml" in directory.files or (is_version and has_table)):
        return []
    tables = [default.make_source("csv", [directory.path / "metrics.csv"])] if has_table else []
    config_files = [directory.path / "hparams.yaml"]
    return default.find_host_runs(directory, Conventions(), tables, config_files=config_files)
