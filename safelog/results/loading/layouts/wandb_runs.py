"""The runs of safelog's wandb adapter, whose group says which are repeats of one experiment."""

from __future__ import annotations

from dataclasses import replace

from safelog.results.loading.layouts import cleanrl, default
from safelog.results.loading.readers.config_files import read_config_file
from safelog.results.loading.run_files import Conventions, DirectoryListing, RunFiles
from safelog.system.files import to_safe_name


def find_runs(directory: DirectoryListing) -> list[RunFiles]:
    if "wandb-run.json" not in directory.files:
        return []
    details = read_config_file(directory.path / "wandb-run.json")
    parsed = cleanrl.parse_name(directory.path)
    conventions = parsed or Conventions()
    fields = {name: str(details[name]) for name in ("group", "job_type") if details.get(name)}
    run_name = str(details.get("name"))
    if "group" in fields:
        family = directory.path.with_name(to_safe_name(" ".join(fields.values())))
        conventions = replace(conventions, family=str(family), is_unseeded=True)
    elif not parsed and not run_name.endswith(f".{details.get('id')}"):
        fields["run_name"] = run_name
    conventions = replace(conventions, name_fields={**conventions.name_fields, **fields})
    return default.find_host_runs(directory, conventions)
