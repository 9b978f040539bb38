"""Deriving a run's method, task, seed and other settings from its config and names."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple, Sequence

from safelog.config.serialization import flatten_config
from safelog.results.grouping.masked_settings import fill_masked_settings
from safelog.results.loading.names import strip_seed, strip_timestamp
from safelog.results.loading.run import Run

METHOD_ENTRIES = (
    *("algorithm", "algorithm_name", "algo", "alg", "method", "name", "agent"),
    *("algorithm.name", "algo.name", "agent.name"),
)
# The first of these that a config has names the task. The later ones often name a whole suite.
TASK_ENTRIES = (
    *("env_args.map_name", "env_args.key", "env_args.env_name", "env_args.task"),
    *("env_id", "gym_id", "map_name", "scenario_name", "scenario", "task_name", "task", "game"),
    *("env_name", "env.id", "env.name", "task.name", "env", "environment"),
)
_NESTED_TASK_ENTRY = re.compile(r".+\.(?:env_id|env_name|map_name|scenario_name|task_name)")
_ENVIRONMENT_OPTION = re.compile(r"(?:\w+_)?(?:env|environment|task)_(?:args|kwargs|config)\..+")
_SEED_ENTRY = re.compile(r"(?:^|[._/-])(?:seed|SEED)$|[a-z]Seed$")
_INCIDENTAL_ENTRY = re.compile(
    r"(?:.*[._/])?(?:"
    r"(?:log|out|output|save|run|result|work|exp|tb|tensorboard|video)s?_?(?:dir|path|directory)"
    r"|run_(?:name|id)|unique_token|timestamp|(?:start|creation)_time|(?:slurm_)?job_id|host(?:name)?"
    r"|master_(?:addr|port)|resume(?:_from)?"
    r"|tensorboard_log|wandb_\w+|verbose|device|(?:use_)?cuda|gpu(?:_?ids?)?)",
    re.IGNORECASE,
)
_LABEL_ENTRY = re.compile(r"(?:name|id|tag|time|date)$", re.IGNORECASE)
_EXPONENT_FORM = re.compile(r"[-+]?\d+(?:\.\d*)?[eE][-+]?\d+")
_NAMING_ENTRY = re.compile(r"(?:.*[._/])?(?:run_name|wandb_(?:name|group))", re.IGNORECASE)
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Identity(NamedTuple):
    """The properties by which a run is grouped with others.

    Attributes:
        seed: Empty if the config has none. The name may still give one.
        settings: The rest of the config as text, without entries that don't affect the experiment.
        is_unseeded: Whether each start draws a new seed, as with `seed: null`.
    """

    method: str
    task: str
    seed: str
    settings: dict[str, str]
    is_unseeded: bool


def identify_runs(runs: Sequence[Run], task_entries: Sequence[str] | None) -> dict[Run, Identity]:
    identities = {run: _identify_run(run, task_entries) for run in runs}
    fill_masked_settings([identity.settings for identity in identities.values()])
    # One map can be in two suites, so a second entry that differs is part of the task too.
    for entry in () if task_entries else TASK_ENTRIES:
        values: dict[str, set[str]] = {}
        for identity in identities.values():
            if entry in identity.settings:
                values.setdefault(identity.task, set()).add(identity.settings[entry])
        for run, identity in identities.items():
            if len(values.get(identity.task, ())) > 1 and entry in identity.settings:
                task = f"{identity.settings[entry]}/{identity.task}"
                identities[run] = identity._replace(task=task)
    _add_shared_names(identities)
    if not task_entries:
        _add_environment_options(identities)
    return identities


def to_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _add_shared_names(identities: dict[Run, Identity]) -> None:
    """Treat a run name as a setting if several seeds share it, since it then names a variant."""
    names: dict[Run, dict[str, str]] = {run: {} for run in identities}
    seeds: dict[tuple[str, str], set[str]] = {}
    for run, identity in identities.items():
        entries = {**run.files.conventions.name_fields, **flatten_config(run.config)}
        for entry, value in entries.items():
            if _NAMING_ENTRY.fullmatch(entry) and value:
                name = _to_setting("name", value, identity.seed.split(", "))
                names[run][entry] = name
                seeds.setdefault((entry, name), set()).add(identity.seed)
    shared = {entry for (entry, _), seen in seeds.items() if len(seen) > 1}
    all_seeds = set().union(*seeds.values())
    if len(all_seeds) == 1 and "" not in all_seeds:
        # All runs have the same seed, so different names must mean different variants.
        shared = {entry for entry, _ in seeds}
    for run, run_names in names.items():
        identities[run].settings.update({e: run_names[e] for e in shared & run_names.keys()})


def _add_environment_options(identities: dict[Run, Identity]) -> None:
    """Add an environment option to the task's name if it varies within one method.

    An option that differs only between methods may be part of the method, so it stays a setting.
    """
    values: dict[tuple[str, str, str], set[str]] = {}
    for method, task, _, settings, _ in identities.values():
        for name in filter(_ENVIRONMENT_OPTION.fullmatch, settings):
            values.setdefault((method, task, name), set()).add(settings[name])
    varying = sorted({(task, name) for (_, task, name), seen in values.items() if len(seen) > 1})
    for run, identity in identities.items():
        options = []
        for task, name in varying:
            if task == identity.task and name in identity.settings:
                options.append(_format_setting(name, identity.settings.pop(name)))
        task = " ".join([identity.task, *dict.fromkeys(options)]).strip()
        identities[run] = identity._replace(task=task)


def _format_setting(name: str, text: str) -> str:
    return f"{name.rpartition('.')[2]}={text}"


def _identify_run(run: Run, task_entries: Sequence[str] | None) -> Identity:
    config = flatten_config(run.config)
    conventions = run.files.conventions
    seeds = {name: value for name, value in config.items() if _is_seed(name, value)}
    seed_texts = [
        to_text(seeds[name]) for name in sorted(seeds, key=len) if seeds[name] is not None
    ]
    seed = ", ".join(dict.fromkeys(seed_texts))
    settings = {
        _ADDRESS.sub("", name): _to_setting(name, value, seed_texts)
        for name, value in config.items()
        if not (name in seeds or _INCIDENTAL_ENTRY.fullmatch(name))
        and not re.fullmatch(conventions.incidental, name)
    }
    by_folded_name = {name.lower(): name for name in settings if isinstance(config.get(name), str)}

    def pop_first(entries: Sequence[str]) -> str:
        found = [by_folded_name[entry] for entry in entries if entry in by_folded_name]
        return settings.pop(found[0], "") if found else ""

    present_entries = [
        name for name in task_entries or conventions.task_entries if name in settings
    ]
    if task_entries or present_entries:
        parts = [(name, settings.pop(name)) for name in present_entries]
        task = "/".join(
            t if isinstance(config[n], str) else _format_setting(n, t) for n, t in parts
        )
    else:
        task = pop_first([*TASK_ENTRIES, *filter(_NESTED_TASK_ENTRY.fullmatch, by_folded_name)])
    method = pop_first((*conventions.method_entries, *METHOD_ENTRIES))
    method = method or conventions.name_fields.get("method", "")
    is_unseeded = not seed and (conventions.is_unseeded or "seed" in seeds)
    task = task or conventions.name_fields.get("task", "")
    return Identity(method, task, seed, settings, is_unseeded)


def _is_seed(name: str, value: Any) -> bool:
    return bool(_SEED_ENTRY.search(name)) and not isinstance(value, (bool, dict))


def _to_setting(name: str, value: Any, seeds: list[str]) -> str:
    """Return a config value as text, without the parts that differ between seeds.

    For example, `ppo_seed3_<time>` as a name becomes `ppo`.
    """
    if isinstance(value, str) and _EXPONENT_FORM.fullmatch(value):  # YAML reads 1e-3 as text.
        value = float(value)
    value = _remove_seed_entries(value)
    if type(value) is float and value % 1 == 0:
        value = int(value)
    text = _ADDRESS.sub("", to_text(value))
    for seed in seeds:
        text = strip_seed(text, seed)
    return strip_timestamp(text) if isinstance(value, str) and _LABEL_ENTRY.search(name) else text


def _remove_seed_entries(value: Any) -> Any:
    """Remove the seeds from the mappings in a list, which flattening the config doesn't reach."""
    if isinstance(value, dict):
        return {k: _remove_seed_entries(v) for k, v in value.items() if not _is_seed(k, v)}
    return list(map(_remove_seed_entries, value)) if isinstance(value, list) else value
