"""Spinning Up: `<experiment>/<experiment>_s<seed>/`, with a table in progress.txt."""

from __future__ import annotations

import re

from safelog.results.loading.layouts import default
from safelog.results.loading.readers.source import read_start
from safelog.results.loading.run_files import Conventions, DirectoryListing, RunFiles

_HEADER = re.compile(rb"Epoch|TotalEnvInteracts")
_CONVENTIONS = Conventions(method_entries=("exp_name",), incidental=r"logger\b.*|logger_kwargs\..*")


def find_runs(directory: DirectoryListing) -> list[RunFiles]:
    file = directory.path / "progress.txt"
    if file.name not in directory.files or not _HEADER.search(read_start(file)):
        return []
    return default.find_host_runs(directory, _CONVENTIONS, [default.make_source("csv", [file])])
