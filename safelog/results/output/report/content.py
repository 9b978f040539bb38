"""What the page shows, as data for its script. The script computes nothing."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterable, Mapping

import numpy as np

from safelog.errors import collect_warnings
from safelog.results.analysis.alignment import GroupCurve, find_range, list_notes
from safelog.results.analysis.bootstrap import Bootstrap
from safelog.results.analysis.comparison import load_comparison
from safelog.results.analysis.references import Normalise
from safelog.results.analysis.scoring import Scoring
from safelog.results.analysis.statistics import Estimator
from safelog.results.analysis.suite import build_suite
from safelog.results.grouping.identity import identify_runs
from safelog.results.grouping.selection import Names, Selection
from safelog.results.loading.discovery import Paths, normalize_paths
from safelog.results.loading.names import find_score_keys, join_names
from safelog.results.loading.run import normalize_keys
from safelog.results.output.aggregate_tables import make_aggregate_frame, make_aggregate_tables
from safelog.results.output.figures.canvas import COLOURS
from safelog.results.output.figures.curves import list_panels
from safelog.results.output.report.videos import find_videos
from safelog.results.output.table_formats import Number, Table
from safelog.results.output.tables import make_wide_table
from safelog.system.terminal import to_printable

MAX_KEYS = 1000
_MAX_SCORE_KEYS = 3
_MAX_SETTING_LENGTH = 200


class ReportContent:
    """The loaded runs, with methods that describe them for the page.

    Attributes:
        keys: The keys that the page can show, with the scores first.
        score_keys: The keys that also get significance marks and aggregates across tasks.
        videos: The videos that the page can show.
    """

    def __init__(
        self,
        paths: Paths,
        keys: Names,
        selection: Selection,
        scoring: Scoring,
        estimator: Estimator,
        normalise: Normalise = "minmax",
    ) -> None:
        self._roots = normalize_paths(paths)
        self._scoring = scoring
        self._estimator = estimator
        with collect_warnings() as self.warnings:
            comparison = self.comparison = load_comparison(paths, keys, selection)
        present = list(dict.fromkeys(key for key, _ in comparison.groups))
        self.score_keys = find_score_keys(present)[:_MAX_SCORE_KEYS] if keys is None else present
        self.keys = list(dict.fromkeys([*self.score_keys, *present]))
        self.videos = find_videos(comparison)
        self._normalise = normalise
        self._tables: dict[str, list[Table]] = {}
        self._panels: dict[str, dict[str, dict[str, GroupCurve]]] = {}

    def describe_key(self, key: str, max_points: int) -> dict[str, Any]:
        """Return a key's tables and curves, each curve with at most `max_points` points."""
        if key not in self._panels:
            self._tables[key] = self._make_tables(key)
            self._panels[key] = list_panels(self.comparison, key, self._estimator)
        panels = self._panels[key]
        curves = [curve for by_method in panels.values() for curve in by_method.values()]
        is_downsampled = any(len(curve.steps) > max_points for curve in curves)
        notes = list_notes(self.comparison, any(curve.is_binned for curve in curves))
        if is_downsampled:
            notes.append(f"thinned to {max_points} points")
        return {
            "tables": list(map(_describe_table, self._tables[key])),
            "caption": self._estimator.format_caption(notes=notes) + ".",
            "isDownsampled": is_downsampled,
            "panels": [
                {
                    "task": to_printable(task),
                    "range": find_range(list(by_method.values())),
                    "curves": [
                        self._describe_curve(m, curve, max_points) for m, curve in by_method.items()
                    ],
                }
                for task, by_method in panels.items()
            ],
        }

    def describe_overview(self, title: str | None, sources: Mapping[Path, str]) -> dict[str, Any]:
        """Return everything except the tables and curves. `sources` maps each video to its URL."""
        comparison = self.comparison
        with collect_warnings():
            flags = comparison.flags.emit_warnings()
        runs_by_reason: dict[str, list[str]] = {}
        for name, reason in flags:
            if keys := comparison.flags.keys.get((name, reason)):
                reason += f", in {join_names(sorted(keys), 3, ' and {} more keys')}"
            runs_by_reason.setdefault(to_printable(reason), []).append(to_printable(name))
        return {
            "title": to_printable(title or ", ".join(root.name for root in self._roots[:3])),
            "runs": len(comparison.assignments),
            "tasks": list(map(to_printable, comparison.tasks)),
            "methods": list(map(to_printable, comparison.methods)),
            "colours": COLOURS,
            "keys": list(map(to_printable, self.keys)),
            "videos": [
                {
                    "key": to_printable(key),
                    "task": to_printable(group.task),
                    "method": comparison.methods.index(group.method),
                    "run": to_printable(run),
                    "clips": [[step, sources[f]] for step, f in files.items() if f in sources],
                }
                for key, group, run, files in self.videos
                if not sources.keys().isdisjoint(files.values())
            ],
            "settings": _describe_table(self._compare_settings()),
            "flags": list(runs_by_reason.items()),
            "warnings": list(map(self._strip_root_paths, self.warnings)),
        }

    def _make_tables(self, key: str) -> list[Table]:
        comparison = self.comparison
        is_score = key in self.score_keys
        scored = self._scoring.score_groups(comparison, key).values()
        if not any(scores.curves for scores in scored):
            return []
        tables = [make_wide_table(comparison, [key], self._scoring, self._estimator, 3, is_score)]
        if is_score and len({group.task for group in comparison.get_curves(key)}) > 1:
            bootstrap = Bootstrap(self._estimator.confidence)
            suite = build_suite(comparison, key, self._scoring, self._normalise, bootstrap)
            tables += make_aggregate_tables(make_aggregate_frame(suite))
        return tables

    def _describe_curve(self, method: str, curve: GroupCurve, max_points: int) -> dict[str, Any]:
        count = len(curve.steps)
        indices = np.linspace(0, count - 1, min(count, max_points)).round().astype(int)
        curve = curve.select_steps(indices)
        value, low, high = np.ascontiguousarray(curve.summary, np.float32)
        summary = {"value": value, "low": low, "high": high}
        method_index = self.comparison.methods.index(method)
        return {"method": method_index, "steps": curve.steps, **summary, "n": curve.counts}

    def _compare_settings(self) -> Table:
        """Return a table of the config entries that differ between runs, except seed and task."""
        assignments = self.comparison.assignments
        methods = self.comparison.methods
        identities = identify_runs(
            list(assignments), normalize_keys(self.comparison.selection.task)
        )
        rows = []
        for name in sorted({name for entry in identities.values() for name in entry.settings}):
            values: dict[str, dict[str, None]] = {method: {} for method in methods}
            for run, assignment in assignments.items():
                text = identities[run].settings.get(name, "-")
                values.get(assignment.group.method, {})[text] = None
            if len({text for entry in values.values() for text in entry}) > 1:
                rows.append([name, *map(_join_values, values.values())])
        return Table(["setting", *methods], rows, "")

    def _strip_root_paths(self, message: str) -> str:
        """Shorten absolute paths, so that a shared page doesn't reveal the local directories."""
        for root in self._roots:
            message = message.replace(str(root), root.name)
        return to_printable(message)


def _join_values(texts: Iterable[str]) -> str:
    text = " | ".join(texts)
    return text if len(text) <= _MAX_SETTING_LENGTH else text[:_MAX_SETTING_LENGTH] + "..."


def _describe_table(table: Table) -> dict[str, Any]:
    def describe_cell(cell: str | Number) -> Any:
        return to_printable(cell) if isinstance(cell, str) else cell._asdict()

    return {
        "header": list(map(describe_cell, table.header)),
        "rows": [list(map(describe_cell, row)) for row in table.rows],
        "caption": to_printable(table.format_caption("html")),
    }
