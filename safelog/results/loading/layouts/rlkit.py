"""rlkit: `<experiment>/<experiment>_<time>_<id>--s-<seed>/`, with variant.json."""

from __future__ import annotations

import re

from safelog.results.loading.layouts import default
from safelog.results.loading.run_files import Conventions, DirectoryListing, RunFiles

_NAME = re.compile(r"(?P<method>.+)_\d{4}(?:_\d\d){5}_\d+--s-\d+")


def find_runs(directory: DirectoryListing) -> list[RunFiles]:
    if not (name := _NAME.fullmatch(directory.path.name)):
        return []
    # The seed in the name is 0 unless a launcher passed one, and rlkit's examples set none.
    conventions = Conventions(
        name_fields=name.groupdict(),
        family=str(directory.path.with_name(name["method"])),
        is_unseeded=True,
        incidental=r"exp_id|instance_type|unique_id",
    )
    return default.find_host_runs(directory, conventions)
