"""Deciding which runs are seeds of one experiment. Runs are pooled only on evidence."""

from __future__ import annotations

import json
import re
from collections import Counter
from pathlib import PurePosixPath
from typing import Callable, Hashable, Iterable, NamedTuple, TypeVar

from safelog.errors import warn
from safelog.results.grouping.identity import Identity
from safelog.results.loading.names import SplitName, join_names, split_name, strip_timestamp
from safelog.results.loading.run import Run
from safelog.system.terminal import to_printable

_Item = TypeVar("_Item")

BY_CONFIG = "its config has a seed"
BY_CONFIG_AND_DIRECTORY = (
    "its config has a seed, but lacks the method or task, so its directory is used"
)
BY_NAME = "its name has a seed"
BY_NUMBER = "its name has one of several run numbers"
UNSEEDED = "its host draws a new seed for each run"
NO_SEED_EVIDENCE = "neither config nor name shows it to be a seed"
UNIQUE_CONFIG = "no other run has its config"
AMBIGUOUS = "another run has its seed, and no config compares them"


class Membership(NamedTuple):
    """Which experiment a run belongs to, and why.

    Runs are one experiment if they have the same `scope` and their identities differ only in seed.
    """

    scope: str
    seed: str
    reason: str


def find_memberships(identities: dict[Run, Identity]) -> dict[Run, Membership]:
    def make_similarity_key(run: Run) -> Hashable:
        method, task, seed, settings, _ = identities[run]
        return method, task, bool(seed), json.dumps(settings, sort_keys=True)

    memberships = {}
    for similar in group_by(identities, make_similarity_key):
        subset = {run: identities[run] for run in similar}
        group_runs = _group_by_config if identities[similar[0]].seed else _group_by_name
        memberships.update(group_runs(subset))
    return memberships


def group_by(items: Iterable[_Item], get_key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(get_key(item), []).append(item)
    return list(groups.values())


def get_parent_name(run: Run) -> str:
    parent = PurePosixPath(run.name).parent
    return str(parent) if parent.name else _get_root_name(run)


def _group_by_config(similar: dict[Run, Identity]) -> dict[Run, Membership]:
    """Group runs whose configs differ only in the seed.

    A config can omit something important, such as the environment, so directories are compared too.
    """
    scopes = {run: _get_scope(run, identity.seed) for run, identity in similar.items()}
    sizes = Counter(scopes.values())
    method, task, *_ = next(iter(similar.values()))
    by_seed = group_by(similar, lambda run: similar[run].seed)
    repeats_a_seed = any(len({scopes[run] for run in runs}) > 1 for runs in by_seed)
    parent_count = len(set(map(get_parent_name, similar)))
    have_distinct_names = max(sizes.values()) > 1 or parent_count < len(sizes)
    reason = BY_CONFIG
    if len(sizes) > 1 and have_distinct_names and not (repeats_a_seed or (method and task)):
        reason = BY_CONFIG_AND_DIRECTORY
    elif not repeats_a_seed:
        if sum(size > 1 for size in sizes.values()) > 1:
            listed = to_printable(", ".join(list(sizes)[:5]))
            warn(f"the runs in {listed} have one config, and are pooled; see --by folder")
        scopes = dict.fromkeys(scopes, join_names(list(sizes), 3, " + ...", separator=" + "))
    return {
        run: Membership(scopes[run], identity.seed, reason) for run, identity in similar.items()
    }


def _get_scope(run: Run, seed: str) -> str:
    """Return the run's name without its seed (`ppo` for `ppo_s3`), or else its parent's name."""
    if run.files.conventions.family:
        return run.files.conventions.family
    name = split_name(run.name)
    if name.number_type == "seed" and name.number == seed:
        return name.family or _get_root_name(run)
    if suffix := re.search(rf"(?<=[^/])(?<!run)(?<!version)[-_]{re.escape(seed)}$", run.name):
        return run.name[: suffix.start()]
    return strip_timestamp(get_parent_name(run)) or _get_root_name(run)


def _group_by_name(similar: dict[Run, Identity]) -> dict[Run, Membership]:
    names = {run: _split_run_name(run) for run in similar}
    memberships = {}
    for runs in group_by(similar, lambda run: (names[run].family, names[run].number_type)):
        family, _, number_type = names[runs[0]]
        numbers = [names[run].number for run in runs if names[run].number]
        ordered = [] if number_type else sorted(map(int, numbers))
        is_range = len(ordered) > 1 and ordered[-1] - ordered[0] == len(ordered) - 1
        if len(set(numbers)) < len(numbers):
            reason = AMBIGUOUS
        elif number_type or (is_range and runs[0].files.conventions.has_numbered_seeds):
            reason = BY_NAME if number_type == "seed" else BY_NUMBER
        else:
            reason = UNIQUE_CONFIG if len(similar) == 1 and runs[0].config else NO_SEED_EVIDENCE
        has_evidence = reason in (BY_NAME, BY_NUMBER)
        for run in runs:
            seed = names[run].number if number_type == "seed" else ""
            if has_evidence:
                memberships[run] = Membership(family or _get_root_name(run), seed, reason)
            elif reason != AMBIGUOUS and similar[run].is_unseeded and run.config:
                scope = run.files.conventions.family or get_parent_name(run)
                memberships[run] = Membership(scope, "", UNSEEDED)
            else:
                memberships[run] = Membership(run.name, seed, reason)
    return memberships


def _split_run_name(run: Run) -> SplitName:
    if seed := run.files.conventions.name_fields.get("seed"):
        return SplitName(run.files.conventions.family, seed, "seed")
    return SplitName(run.name) if run.files.conventions.family else split_name(run.name)


def _get_root_name(run: Run) -> str:
    """Return the name of the input directory, or of its parent if it is a single run."""
    parts = PurePosixPath(run.name).parts
    directory = run.files.directory
    depth = len(parts) if parts[-1] == directory.name else len(parts) - 1
    return directory.parts[max(-len(directory.parts), -1 - depth)]
