"""`report`: the page as one file of bounded size."""

from __future__ import annotations

import base64
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safelog.errors import InputError, warn
from safelog.results.analysis.alignment import MAX_STEPS
from safelog.results.analysis.references import Normalise
from safelog.results.analysis.scoring import At, Scoring
from safelog.results.analysis.statistics import Estimator
from safelog.results.grouping.selection import Names, SelectionOptions, parse_selection
from safelog.results.loading.discovery import Paths
from safelog.results.output.report import page
from safelog.results.output.report.content import MAX_KEYS, ReportContent
from safelog.results.output.report.videos import sort_by_priority
from safelog.system.files import StrPath, write_atomically
from safelog.system.terminal import to_printable, track_progress

if TYPE_CHECKING:
    from typing_extensions import Unpack

_POINT_LIMITS = (MAX_STEPS, 400, 200, 100, 50)
_BYTES_FOR_NOTES = 20_000
_BYTES_PER_VIDEO = 2000


def report(
    path: Paths,
    file: StrPath,
    keys: Names = None,
    *,
    title: str | None = None,
    megabytes: float = 15,
    normalise: Normalise = "minmax",
    at: At = None,
    window: float = 0.05,
    best: bool = False,
    lower_is_better: bool = False,
    statistic: str = "mean",
    confidence: float = 0.95,
    **options: Unpack[SelectionOptions],
) -> list[str]:
    """Write one HTML file with the tables, curves, videos, settings and flags of a comparison.

    It opens with no network. Secrets in the configs are masked.

    Args:
        path: A file, a run, a directory of runs, or a list of those.
        file: The .html file to write.
        keys: The keys to show, each as a score. By default it shows all, and takes up to three
            as scores by their names, such as those with "return" in them.
        title: The page's title. By default it is the directory's name.
        megabytes: The file's size limit. Curves are thinned and videos are left out to
            stay below it.
        normalise: As for `aggregate`.
        at, window, best, lower_is_better: How a run is scored, as in `scores`.
        statistic, confidence: How the runs are summarised, as in `curves`.
        options: The keywords by, task, where, labels, smooth, keep_flagged and step_key, which
            select and group the runs, as in `curves`.

    Returns:
        A sentence for each thing that was left out to save space. The page shows them too.

    Example:
        >>> report("runs", "report.html", "eval/return")
    """
    selection = parse_selection("report", options)
    if Path(file).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"expected a file ending in .html, got {str(file)!r}")
    if lower_is_better and keys is None:
        raise InputError("with lower_is_better, name the keys for which that holds")
    budget = megabytes * 1e6 - len(page.render_page(b"")) - _BYTES_FOR_NOTES
    if not budget > 0:
        raise InputError(f"the chart library alone has over {megabytes} MB; allow at least 6")
    scoring = Scoring(at, window, best, lower_is_better)
    estimator = Estimator(statistic, confidence)
    content = ReportContent(path, keys, selection, scoring, estimator, normalise)
    for message in content.warnings:
        warn(message)
    data = _fit_content(content, title, budget)
    content.comparison.flags.emit_warnings()
    html = page.render_page(page.to_json(data))
    if len(html) > megabytes * 1e6:
        raise InputError(f"even one key needs more than {megabytes} MB; allow more, or use --where")
    with write_atomically(Path(file)) as temporary_path:
        temporary_path.write_bytes(html)
    return list(data["omitted"])


def _fit_content(content: ReportContent, title: str | None, budget: float) -> dict[str, Any]:
    """Fit the page's data into `budget` bytes. Curves get half, or more if videos need less."""
    files = sort_by_priority(content.videos)
    sizes = {file: file.stat().st_size * 4 // 3 + _BYTES_PER_VIDEO for file in files}
    keys = content.keys[:MAX_KEYS]
    for key in track_progress(keys, "Comparing keys", len(keys)):
        content.describe_key(key, 1)
    budget -= len(page.to_json(content.describe_overview(title, {})))
    details, omitted = _fit_keys(content, keys, max(budget / 2, budget - sum(sizes.values())))
    budget -= len(page.to_json(details))
    sources = {}
    for file in files:
        if sizes[file] <= budget:
            budget -= sizes[file]
            sources[file] = "data:video/mp4;base64," + base64.b64encode(file.read_bytes()).decode()
    if len(sources) < len(files):
        omitted.append(f"{len(files) - len(sources):,} of {len(files):,} videos are left out.")
    data = content.describe_overview(title, sources)
    return {**data, "keys": data["keys"][: len(details)], "details": details, "omitted": omitted}


def _fit_keys(
    content: ReportContent, keys: list[str], budget: float
) -> tuple[list[Any], list[str]]:
    for points in _POINT_LIMITS:
        details: list[Any] = []
        remaining = budget
        for key in keys:
            detail = content.describe_key(key, points)
            remaining -= len(page.to_json(detail))
            if remaining < 0 and details:
                break
            details.append(detail)
        if remaining >= 0:
            break
    omitted = []
    if any(detail["isDownsampled"] for detail in details):
        omitted.append(f"Curves are thinned to {points} points.")
    if missing := content.keys[len(details) :]:
        names = to_printable(", ".join(missing[:10]))[:2000]
        if len(missing) > 10:
            names += ", ..."
        omitted.append(f"{len(missing):,} of {len(content.keys):,} keys are left out: {names}.")
    return details, omitted
