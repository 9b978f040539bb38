"""Selecting the runs of a comparison, and labelling their methods, tasks and keys."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Iterable, Mapping, Sequence, TypedDict, Union

from safelog.errors import InputError, collect_warnings
from safelog.results.grouping.groups import Assignment, Group, assign_groups, list_entries
from safelog.results.grouping.identity import to_text
from safelog.results.loading.names import check_names_exist, format_suggestion
from safelog.results.loading.run import Run, normalize_keys

Names = Union[str, Iterable[str], None]
Where = Union[Mapping[str, Any], None]
Labels = Union[Mapping[str, str], None]


class SelectionOptions(TypedDict, total=False):
    """The keywords that every comparison accepts. `curves` explains them."""

    by: Names
    task: Names
    where: Where
    labels: Labels
    smooth: int
    keep_flagged: bool
    step_key: str | None


@dataclass(frozen=True)
class Selection:
    """Validated SelectionOptions, and the smoothing `window` of curves."""

    by: Names = None
    task: Names = None
    where: Where = None
    labels: Labels = None
    smooth: int = 1
    keep_flagged: bool = False
    step_key: str | None = None
    window: float = 0

    def __post_init__(self) -> None:
        if self.smooth < 1:
            raise InputError(f"expected smooth to be 1 or more points, got {self.smooth}")
        check_window(self.window)
        if not all(isinstance(value or {}, Mapping) for value in (self.where, self.labels)):
            raise InputError("expected mappings as where and labels, such as {'lr': 0.1}")

    def group_runs(self, runs: Sequence[Run]) -> dict[Run, Assignment]:
        """Filter and group the runs. Runs that are filtered out don't affect the groups' names."""
        options = normalize_keys(self.by), normalize_keys(self.task), self.keep_flagged
        if self.where:
            with collect_warnings():
                runs = _filter_runs(assign_groups(runs, *options), self.where)
        return assign_groups(runs, *options)

    def get_label(self, name: str) -> str:
        return str((self.labels or {}).get(name, name))


def parse_selection(function_name: str, options: SelectionOptions, window: float = 0) -> Selection:
    """Validate a public function's `**options`. An unknown keyword raises Python's TypeError."""
    for name in options:
        if name not in SelectionOptions.__annotations__:
            raise TypeError(f"{function_name}() got an unexpected keyword argument {name!r}")
    return Selection(**options, window=window)


def check_window(window: float) -> None:
    if not 0 <= window <= 1:
        raise InputError(f"expected a window from 0 to 1, such as 0.05, got {window}")


def rename_groups(
    assignments: dict[Run, Assignment], keys: Sequence[str], labels: Labels
) -> dict[Group, Group]:
    """Return each group's new names. Those in `labels` come first, in its order."""
    labels = dict(labels or {})
    groups = dict.fromkeys(assignment.group for assignment in assignments.values())
    known = {*keys, *(name for group in groups for name in group[1:])}
    check_names_exist(labels, known, "there is no method, task or key {!r} to label")
    has_tasks = len({group.task for group in groups}) > 1
    order = {name: index for index, name in enumerate(labels)}
    renamed = {}
    for old in sorted(groups, key=lambda g: [order.get(name, len(order)) for name in g[1:]]):
        method, task = (str(labels.get(name, name)) for name in old[1:])
        if (method, task) == (old.method, old.task):
            label = old.label
        else:
            label = f"{method}, {task}" if has_tasks and task else method
        renamed[old] = Group(label, method, task)
    has_equal_keys = len({labels.get(key, key) for key in keys}) < len(keys)
    if len({new[1:] for new in renamed.values()}) < len(renamed) or has_equal_keys:
        raise InputError("the labels give two groups or keys one name; to pool groups, use --by")
    return renamed


def _filter_runs(assignments: dict[Run, Assignment], where: Mapping[str, Any]) -> list[Run]:
    entries = {run: _list_values(run, assignment) for run, assignment in assignments.items()}
    known = {name for values in entries.values() for name in values}
    runs = list(assignments)
    for condition, expected in where.items():
        name = condition.rstrip("!")
        is_excluded = condition.endswith("!")
        check_names_exist([name], known, "no run's config has {!r}")
        choices = expected if isinstance(expected, (list, tuple, set, range)) else [expected]
        present = {text for run in runs for text in entries[run].get(name, ())}
        seen = {text for values in entries.values() for text in values.get(name, ())}
        matches = set()
        for choice in choices:
            pattern = to_text(choice)
            matched = {text for text in seen if _is_match(text, pattern)}
            if is_excluded and not matched:
                raise InputError(f"no run's {name} is {choice!r}{format_suggestion(pattern, seen)}")
            matches.update(matched)
        runs = [r for r in runs if matches.isdisjoint(entries[r].get(name, ())) == is_excluded]
        if not runs:
            found = ", ".join(map(repr, sorted(present)[:10]))
            raise InputError(f"no run is left by {condition}={expected}; {name} is {found}")
    return runs


def _list_values(run: Run, assignment: Assignment) -> dict[str, list[str]]:
    """Return the values that `where` can match. The method `ppo, lr=0.1` also matches `ppo`."""
    values = {name: [text] for name, text in list_entries(run).items()}
    (_, method, task), seed, _ = assignment
    derived = {"method": [method, method.partition(", ")[0]], "task": [task], "seed": [seed]}
    return {**values, **{name: [*values.get(name, ()), *derived[name]] for name in derived}}


def _is_match(text: str, expected: str) -> bool:
    with contextlib.suppress(ValueError):
        return float(text) == float(expected)
    if text in ("true", "false", "null"):
        return text == expected.lower().replace("none", "null")
    return text == expected or fnmatchcase(text, expected)
