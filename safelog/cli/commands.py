"""What each command prints or writes. The options are those of the functions in `results`."""

from __future__ import annotations

import shutil
import textwrap
from pathlib import Path
from typing import Any

from safelog import results
from safelog.errors import InputError
from safelog.results.loading.status import format_age
from safelog.results.output.aggregate_tables import make_aggregate_tables
from safelog.results.output.table_formats import align_columns
from safelog.results.output.tables import check_format, to_csv
from safelog.system.files import write_atomically
from safelog.system.terminal import to_printable

_TABLE_SUFFIXES = {".md": "markdown", ".tex": "latex", ".csv": "csv", ".txt": "text"}


def run_ls(shows_keys: bool = False, **options: Any) -> None:
    frame = results.ls(**options)
    rows = [["run", "state", "age", "points", "last step", "keys", "method", "task", "seed", "why"]]
    for row in frame.to_dict("records"):
        step = f"{row['last_step']:,}" if row["points"] else ""
        cells = [row["run"], row["state"], format_age(row["age"]), f"{row['points']:,}", step]
        cells += [str(len(row["keys"])), *(row[name] for name in rows[0][-4:])]
        rows.append([to_printable(cell) or "-" for cell in cells])
    print(align_columns(rows, "<<>>>><<><"))
    # A no-break space keeps a key with spaces on one line.
    keys = {to_printable(key) for run_keys in frame["keys"] for key in run_keys}
    names = sorted({key.replace(" ", "\xa0") for key in keys})
    listing = textwrap.fill(
        f"keys: {', '.join(names) or '(none)'}",
        shutil.get_terminal_size().columns,
        break_long_words=False,
        break_on_hyphens=False,
    )
    count = "1 key" if len(names) == 1 else f"{len(names)} keys"
    print(listing.replace("\xa0", " ") if shows_keys else f"{count}; list them with --keys")


def run_plot(output: str, **options: Any) -> None:
    results.plot(file=output, **options)
    _print_written(output)


def run_table(output: str | None = None, format: str | None = None, **options: Any) -> None:
    if output and not format and Path(output).suffix.lower() not in _TABLE_SUFFIXES:
        raise InputError(f"expected a .txt, .md, .tex or .csv file, or --format, got {output!r}")
    _write_output(results.table(format=format or _choose_format(output), **options), output)


def run_aggregate(
    keys: list[str],
    output: str | None = None,
    format: str | None = None,
    digits: int = 3,
    **options: Any,
) -> None:
    """Write the tables or a figure to `output`, by its suffix. With a figure, print the tables."""
    is_figure = output and Path(output).suffix.lower() not in _TABLE_SUFFIXES
    if len(keys) > 1:
        raise InputError(f"expected one key, got {len(keys)}")
    if "figure" in options and not is_figure:
        raise InputError("--figure needs a .png, .pdf or .svg file as --output")
    format = format or _choose_format(output)
    check_format(format, digits)
    frame = results.aggregate(key=keys[0], file=output if is_figure else None, **options)
    if format == "csv":
        text = to_csv(frame, notes=["confidence"])
    else:
        tables = make_aggregate_tables(frame, digits)
        has_caption = options.get("caption", True)
        text = "\n".join(table.render_text(format, has_caption) for table in tables)
    _write_output(text, None if is_figure else output)
    if output and is_figure:
        _print_written(output)


def run_report(output: str, **options: Any) -> None:
    for message in results.report(file=output, **options):
        print(message)
    _print_written(output)


def run_export(output: str, **options: Any) -> None:
    results.export(output=output, **options)
    _print_written(output)


def _choose_format(output: str | None) -> str:
    return _TABLE_SUFFIXES.get(Path(output or "").suffix.lower(), "text")


def _write_output(text: str, output: str | None) -> None:
    if output is None:
        print(text, end="")
        return
    with write_atomically(Path(output)) as temporary_path:
        temporary_path.write_bytes(text.encode(errors="backslashreplace"))
    _print_written(output)


def _print_written(output: str) -> None:
    print(f"wrote {to_printable(output)}")
