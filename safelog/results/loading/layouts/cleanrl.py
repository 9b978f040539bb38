"""CleanRL: `<env>__<script>__<seed>__<time>/`. Its config is a text summary in the events."""

from __future__ import annotations

import re
from pathlib import Path

from safelog.results.loading.layouts import default
from safelog.results.loading.run_files import Conventions, DirectoryListing, RunFiles

_NAME = re.compile(r"(?P<task>.+?)__(?P<method>.+)__(?P<seed>\d+)__\d{10}")
_INCIDENTAL = r"track|capture_video|save_model|upload_model|hf_entity"


def find_runs(directory: DirectoryListing) -> list[RunFiles]:
    conventions = parse_name(directory.path)
    return default.find_host_runs(directory, conventions) if conventions else []


def parse_name(path: Path) -> Conventions | None:
    if not (name := _NAME.fullmatch(path.name)):
        return None
    return Conventions(
        method_entries=("exp_name",),
        incidental=_INCIDENTAL,
        name_fields=name.groupdict(),
        family=str(path.with_name(name["method"])),
    )
