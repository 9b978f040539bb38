"""on-policy (MAPPO): `results/<env>/<scenario>/<algorithm>/<experiment>/run<n>/logs/`."""

from __future__ import annotations

import re

from safelog.results.loading.layouts import default
from safelog.results.loading.run_files import Conventions, DirectoryListing, RunFiles


def find_runs(directory: DirectoryListing) -> list[RunFiles]:
    if not (re.fullmatch(r"run\d+", directory.path.name) and "logs" in directory.children):
        return []
    parents = [parent.name for parent in directory.path.parents]
    fields = {"method": parents[1], "task": parents[2]} if parents[4:5] == ["results"] else {}
    conventions = Conventions(name_fields=fields)
    return default.find_host_runs(directory, conventions, event_directory=directory.path / "logs")
