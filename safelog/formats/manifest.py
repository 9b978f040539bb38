"""safelog.json: a run directory's format version and config."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from safelog.errors import InputError
from safelog.system.files import write_atomically
from safelog.system.segmented_file import is_write_once
from safelog.system.signals import reraise_user_exception

NAME = "safelog.json"
FORMAT = 1
SEGMENTED_FORMAT = 2
"""Like format 1, but a file may continue in segments. Only write-once storage gets it."""


def read_manifest(directory: Path) -> dict[str, Any] | None:
    """Return the manifest in `directory`, or None if there is none."""
    path = directory / NAME
    if not path.exists():
        return None
    try:
        manifest = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        reraise_user_exception(error)
        raise InputError(f"{path} is not valid JSON ({error}); repair or remove it") from error
    if not isinstance(manifest, dict) or not isinstance(manifest.get("config"), dict):
        raise InputError(f'{path} should be an object with "format" and "config"')
    if manifest.get("format") not in (FORMAT, SEGMENTED_FORMAT):
        raise InputError(
            f"{path} has format {manifest.get('format')!r}, and this safelog knows formats "
            f"{FORMAT} and {SEGMENTED_FORMAT}; upgrade safelog"
        )
    return manifest


def update_manifest(directory: Path, **entries: Any) -> None:
    """Set entries of the manifest, creating it if necessary. An entry that is None is removed."""
    stored = read_manifest(directory)
    merged = {"format": FORMAT, "config": {}, **(stored or {}), **entries}
    directory.mkdir(parents=True, exist_ok=True)
    if is_write_once(directory):
        merged["format"] = SEGMENTED_FORMAT
    manifest = {name: entry for name, entry in merged.items() if entry is not None}
    if manifest != stored:
        text = json.dumps(manifest, indent=2, ensure_ascii=False)
        with write_atomically(directory / NAME) as temporary_path:
            temporary_path.write_bytes(text.encode() + b"\n")


def list_starts(manifest: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the well-formed entries of the manifest's `starts` list."""
    starts = manifest.get("starts")
    entries = [s for s in starts if isinstance(s, dict)] if isinstance(starts, list) else []
    return [start for start in entries if isinstance(start.get("time"), (int, float))]
