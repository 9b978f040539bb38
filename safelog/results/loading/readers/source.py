"""Shared reader utilities: file access, step column detection and damage reports."""

from __future__ import annotations

import contextlib
import mmap
import sys
from pathlib import Path
from typing import Any, Collection

from safelog.errors import InputError, warn
from safelog.formats import jsonl, step_columns
from safelog.results.loading.names import join_names
from safelog.system import segments
from safelog.system.terminal import to_printable

MAX_TEXT_BYTES = 4 << 30
MAX_EVENT_BYTES = 64 << 30
STEP_COLUMNS = (
    jsonl.STEP,
    *step_columns.RLKIT,
    *step_columns.STABLE_BASELINES,
    *step_columns.BASELINES,
)


def check_size(path: Path, limit: int = MAX_TEXT_BYTES) -> int:
    size, _ = segments.stat_joined(path)
    if size > limit:
        raise InputError(f"it has {size >> 30} GiB, and the limit is {limit >> 30} GiB")
    return size


def read_text(path: Path) -> str:
    check_size(path)
    try:
        with segments.open_joined(path) as file:
            return file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"it is not UTF-8 (see byte {error.start}); save it as UTF-8") from None


def release_pages(data: Any) -> None:
    """Keep what has been read of a mapped file from counting as this process's memory."""
    if sys.platform != "win32":
        data.madvise(mmap.MADV_DONTNEED)


def find_step_column(names: Collection[str], step_key: str | None) -> str | None:
    """Return the column that the user named, or else the one that a known host uses."""
    by_normalized_name = {normalize_column_name(name): name for name in names}
    endings = [name for name in names if name.endswith("total_timesteps")]
    for candidate in (*filter(None, [step_key]), *STEP_COLUMNS, *endings, *step_columns.OTHERS):
        if normalize_column_name(candidate) in by_normalized_name:
            return by_normalized_name[normalize_column_name(candidate)]
    return None


def normalize_column_name(name: str) -> str:
    """Ignore a column name's case, and the `#` or `%` that some headers start with."""
    return name.lstrip("%# ").casefold()


def read_start(path: Path, size: int = 4096) -> bytes:
    """Return the first bytes of a file, to detect its format, or b"" if it can't be read."""
    with contextlib.suppress(OSError):
        return segments.read_first_bytes(path, size)
    return b""


class NoStepColumnError(InputError):
    def __init__(self, names: Collection[str]) -> None:
        self.names = names
        shown = join_names(list(map(repr, names)), 8, ", ...")
        super().__init__(
            f"none of its columns ({shown[:400]}) is a known step; "
            "name one with step_key= or --step-key"
        )


def report_damage(path: Path, problem: str) -> None:
    warn(to_printable(f"{path}: {problem}"))


def report_lines(path: Path, numbers: Any, problem: str) -> None:
    if len(numbers):
        others = f" and {len(numbers) - 1:,} more" if len(numbers) > 1 else ""
        report_damage(path, f"line {numbers[0]}{others}: {problem}")
