"""The groups of a comparison, and their names."""

from __future__ import annotations

import json
from typing import Hashable, NamedTuple, Sequence

from safelog.config.serialization import flatten_config
from safelog.errors import warn
from safelog.results.grouping import experiments
from safelog.results.grouping.experiments import Membership, get_parent_name, group_by
from safelog.results.grouping.identity import METHOD_ENTRIES, Identity, identify_runs, to_text
from safelog.results.loading.names import check_names_exist, join_names
from safelog.results.loading.run import Run
from safelog.system.terminal import to_printable


class Group(NamedTuple):
    """A group's names. `method` is unique within a task, and `label` across all tasks."""

    label: str
    method: str
    task: str


class Assignment(NamedTuple):
    group: Group
    seed: str
    reason: str


def assign_groups(
    runs: Sequence[Run],
    by: Sequence[str] | None = None,
    task: Sequence[str] | None = None,
    allow_repeated_seeds: bool = False,
) -> dict[Run, Assignment]:
    """Return each run's group. Different tasks are never in one group, whatever `by` says."""
    entries = {run: list_entries(run) for run in runs}
    known = {name for run_entries in entries.values() for name in run_entries}
    check_names_exist([*(by or ()), *(task or ())], known, "no run's config has {!r}")
    identities = identify_runs(runs, task)
    memberships = experiments.find_memberships(identities)
    if by:
        for run in runs:
            identities[run] = identities[run]._replace(method=_format_label(entries[run], by))
        _pool_by_entries(identities, memberships, allow_repeated_seeds)
    methods = _name_methods(identities, memberships)
    has_tasks = len({identity.task for identity in identities.values()}) > 1
    assignments = {}
    for run in runs:
        label = methods[run]
        run_task = identities[run].task
        if has_tasks and run_task and not label.endswith(run_task):
            label = f"{label}, {run_task}"
        assignments[run] = Assignment(Group(label, methods[run], run_task), *memberships[run][1:])
    return assignments


def warn_about_unpooled_runs(assignments: dict[Run, Assignment]) -> None:
    """Warn once if runs that may be seeds of one experiment were kept apart."""
    unpooled = []
    directories = []
    for run, (group, _, reason) in assignments.items():
        if reason in (experiments.NO_SEED_EVIDENCE, experiments.AMBIGUOUS):
            unpooled.append(run)
        elif reason == experiments.BY_CONFIG_AND_DIRECTORY:
            directories.append(group.label)
    sets = group_by(unpooled, lambda run: (get_parent_name(run), assignments[run].group.task))
    siblings = [run.name for runs in sets if len(runs) > 1 for run in runs]
    if names := list(dict.fromkeys(siblings or directories)):
        listed = to_printable(join_names(names, 3, " and others"))
        advice = "--by folder" if siblings else "--by with a config entry that they share"
        warn(
            f"{listed} are kept apart, since nothing shows them to be seeds of one experiment. "
            f"To pool them, pass {advice} (by= in Python)"
        )


def list_entries(run: Run) -> dict[str, str]:
    config = {name: to_text(value) for name, value in flatten_config(run.config).items()}
    location = {"folder": get_parent_name(run), "run": run.name}
    return {**location, **run.files.conventions.name_fields, **config}


def _format_label(entries: dict[str, str], names: Sequence[str]) -> str:
    if len(names) == 1 and names[0] in ("folder", "run", *METHOD_ENTRIES):
        return entries.get(names[0], "(absent)")
    return ", ".join(f"{name}={entries.get(name, '(absent)')}" for name in names)


def _pool_by_entries(
    identities: dict[Run, Identity], memberships: dict[Run, Membership], allow_repeated_seeds: bool
) -> None:
    """Pool the runs that agree on `by`, unless that would put one seed in a group twice."""

    def get_experiment(run: Run) -> Hashable:
        return _make_experiment_key(identities[run], memberships[run])

    for runs in group_by(identities, lambda run: identities[run][:2]):
        by_seed = group_by([r for r in runs if memberships[r].seed], lambda r: memberships[r].seed)
        if not allow_repeated_seeds and any(
            len(set(map(get_experiment, members))) > 1 for members in by_seed
        ):
            label = to_printable(identities[runs[0]].method)
            warn(
                f"{label} is split further, since it would hold one seed twice; see --keep-flagged"
            )
            continue
        for run in runs:
            identities[run] = identities[run]._replace(settings={})
            memberships[run] = memberships[run]._replace(scope="", reason="grouped as asked")


def _make_experiment_key(identity: Identity, membership: Membership) -> Hashable:
    return json.dumps(identity.settings, sort_keys=True), membership.scope, membership.reason


def _name_methods(
    identities: dict[Run, Identity], memberships: dict[Run, Membership]
) -> dict[Run, str]:
    """Name each run's method, adding just enough settings to tell its experiments apart."""
    names = {}
    for runs in group_by(identities, lambda run: identities[run].method):
        chosen = _choose_settings([identities[run] for run in runs if run.config])
        for run in runs:
            identity = identities[run]
            shown = [f"{n}={identity.settings[n]}" for n in chosen if n in identity.settings]
            names[run] = ", ".join(filter(None, [identity.method, *shown]))
    for runs in group_by(identities, lambda run: (names[run], identities[run].task)):
        variants = group_by(
            runs, lambda run: _make_experiment_key(identities[run], memberships[run])
        )
        scopes = [memberships[members[0]].scope for members in variants]
        for number, (members, scope) in enumerate(zip(variants, scopes), 1):
            name = names[members[0]]
            if len(variants) > 1 or not name:
                name = scope if name in scope.rpartition("/")[2] else f"{name}, {scope}"
            if scopes.count(scope) > 1:
                name += f" ({number})"
            names.update(dict.fromkeys(members, name))
    return names


def _choose_settings(identities: list[Identity]) -> list[str]:
    distinct = {(i.task, json.dumps(i.settings, sort_keys=True)): i for i in identities}.values()
    lengths: dict[str, int] = {}
    for name, text in (entry for identity in distinct for entry in identity.settings.items()):
        lengths[name] = max(len(name + text), lengths.get(name, 0))
    candidates = sorted(lengths, key=lambda name: (lengths[name] > 40, name))

    def count_groups(names: list[str]) -> int:
        return len({(i.task, *map(i.settings.get, names)) for i in distinct})

    chosen: list[str] = []
    while count_groups(chosen) < len(distinct):
        chosen.append(max(candidates, key=lambda name: count_groups([*chosen, name])))
    return chosen
