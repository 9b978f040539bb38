"""`init`, and the registry of active runs."""

from __future__ import annotations

import atexit
import copy
import itertools
import os
import pickle
import sys
import time
from pathlib import Path
from typing import Any, Hashable, Sequence

from safelog.adapters.wandb.mappings import SavedDict, read_config
from safelog.adapters.wandb.placeholders import Error, warn_once, warn_skipped
from safelog.adapters.wandb.runs import RUN_FILE, Run, read_json
from safelog.adapters.wandb.service import skip_gym_monitor
from safelog.config.serialization import serialize_config
from safelog.formats import manifest
from safelog.system import inheritance
from safelog.system.files import StrPath, create_first_free_directory, to_safe_name
from safelog.system.locks import is_lock_held
from safelog.system.signals import suppress
from safelog.system.terminal import to_printable

_ENVIRONMENT_NAMES = {"id": "RUN_ID", "group": "RUN_GROUP"}
_CHOICES = {
    "mode": ("online", "offline", "disabled", "shared", "run", "dryrun"),
    "resume": ("allow", "must", "never", "auto"),
    "reinit": ("default", "return_previous", "finish_previous", "create_new"),
}
_STARTED_RUNS: list[Run] = []
_CURRENT_RUN: list[Run] = []
_INHERITED_RUN_KEY = "wandb run"


class _RunExporter:
    """Makes the current run current in children of the spawn and forkserver start methods."""

    def export_state(self) -> dict[Hashable, Any]:
        run = copy.copy(get_current_run())
        if run:
            run.config = SavedDict(
                {key: _make_picklable(key, run.config[key]) for key in run.config}
            )
        return {_INHERITED_RUN_KEY: pickle.dumps(run)}


_EXPORTER = _RunExporter()


def init(
    entity: str | None = None,
    project: str | None = None,
    dir: StrPath | None = None,
    id: str | None = None,
    name: str | None = None,
    notes: str | None = None,
    tags: Sequence[str] | None = None,
    config: Any = None,
    config_exclude_keys: Sequence[str] | None = None,
    config_include_keys: Sequence[str] | None = None,
    *,
    group: str | None = None,
    job_type: str | None = None,
    mode: str | None = None,
    reinit: bool | str | None = None,
    resume: bool | str | None = None,
    resume_from: str | None = None,
    fork_from: str | None = None,
    sync_tensorboard: bool | None = None,
    tensorboard: bool | None = None,
    monitor_gym: bool | None = None,
    save_code: bool | None = None,
    allow_val_change: bool | None = None,
    anonymous: str | None = None,
    force: bool | None = None,
    settings: Any = None,
) -> Run:
    """Start a run in `<dir or "runs">/<project>/<name>`.

    The arguments are W&B's, as are the environment variables, such as WANDB_PROJECT, that supply
    their defaults. Arguments that only affect the service are ignored.

    Args:
        id: The identifier by which the run can be resumed.
        name: The name of the run directory. If that exists, the id is appended.
        config: The settings: a mapping, a namespace, a dataclass or a YAML file.
        group: Runs with the same group and config are repeats of one experiment.
        mode: With "disabled", nothing is written. Every other mode writes the same files.
        reinit: While a run is active, "return_previous" returns it, True or "finish_previous"
            finishes it, and "create_new" starts a second. By default it is returned, unless the
            name or a setting differs.
        resume: "allow" resumes the run `id` if it exists, "must" raises if it doesn't, and
            "never" raises if it does. "auto" resumes the project's last run if it is unfinished.

    Example:
        >>> run = wandb.init(project="cartpole", group="ppo", config={"lr": 3e-4, "seed": 1})
    """
    arguments: dict[str, Any] = {"entity": entity, "project": project, "dir": dir, "id": id}
    arguments.update(name=name, notes=notes, tags=tags, group=group, job_type=job_type)
    arguments.update(mode=mode, reinit=reinit, resume=resume)
    options = _resolve_options(arguments, read_config(settings))
    for option, choices in _CHOICES.items():
        if options[option] not in (None, True, False, *choices):
            raise Error(f"expected {' or '.join(choices)} as {option}, got {options[option]!r}")
    if resume_from or fork_from:
        raise Error("resume_from and fork_from need W&B's service; pass id= and resume='must'")
    reinit = options["reinit"]
    is_notebook_default = reinit in (None, "default") and "ipykernel" in sys.modules  # As in W&B.
    if reinit in (True, "finish_previous") or is_notebook_default:
        _finish_all_runs()
    if sync_tensorboard or tensorboard:
        warn_once("sync", "sync_tensorboard is skipped: safelog reads event files in place")
    if monitor_gym:
        skip_gym_monitor()
    if save_code:
        warn_skipped("init(save_code=True)")
    entries = {
        key: value
        for key, value in read_config(config).items()
        if key in (config_include_keys or [key]) and key not in (config_exclude_keys or ())
    }
    previous = get_current_run()
    if previous and previous.pid == os.getpid() and reinit != "create_new":
        if reinit == "return_previous":
            return previous
        if _is_same_run(previous, options, entries):
            previous.config.update(entries)
            return previous
        previous.finish()
    run = _start_run(options, entries)
    if not run.disabled and not inheritance.is_reimporting_main():
        with suppress(OSError):
            print(f"safelog: this run's files are in {to_printable(run.dir)}", file=sys.stderr)
    _STARTED_RUNS[:] = [*(other for other in _STARTED_RUNS if not other.is_finished), run]
    if reinit != "create_new":
        _CURRENT_RUN[:] = [run]
        inheritance.export_to_children(_EXPORTER)
    return run


def get_current_run() -> Run | None:
    if not _CURRENT_RUN and (pickled_run := inheritance.get_inherited_value(_INHERITED_RUN_KEY)):
        _CURRENT_RUN[:] = filter(None, [pickle.loads(pickled_run)])
    return _CURRENT_RUN[0] if _CURRENT_RUN and not _CURRENT_RUN[0].is_finished else None


def generate_id(length: int = 8) -> str:
    return os.urandom(length).hex()[:length]


def _make_picklable(name: str, value: Any) -> Any:
    """Return `value`, or its serialized form if it can't be pickled, as with a lambda."""
    with suppress(Exception):
        pickle.dumps(value)
        return value
    return serialize_config({name: value})[name]


def _resolve_options(arguments: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    options = {}
    for name, value in arguments.items():
        variable: Any = os.environ.get("WANDB_" + _ENVIRONMENT_NAMES.get(name, name.upper()))
        if variable and name == "tags":
            variable = variable.split(",")
        sources = value, settings.get(name), settings.get(f"run_{name}"), variable
        options[name] = next((source for source in sources if source not in (None, "")), None)
    return options


def _is_same_run(run: Run, options: dict[str, Any], config: dict[str, Any]) -> bool:
    """Without this check, as in W&B, a sweep's next job would log into an unfinished run."""
    names = ("id", "name", "project", "group")
    names_match = all(options[name] in (None, getattr(run, name)) for name in names)
    shared_keys = config.keys() & run.config.keys()
    old_config = serialize_config({key: run.config[key] for key in shared_keys})
    new_config = serialize_config({key: config[key] for key in shared_keys})
    return names_match and old_config == new_config


def _start_run(options: dict[str, Any], config: dict[str, Any]) -> Run:
    options["project"] = str(options["project"] or "uncategorized")
    project = Path(options["dir"] or "runs", to_safe_name(options["project"])).expanduser()
    is_disabled = options["mode"] == "disabled"
    if options["resume"] and not is_disabled:
        directory = _find_run_to_resume(project, options["id"], options["resume"])
        if directory:
            return Run(directory, options, config, resumed=True)
    run_id = options["id"] = str(options["id"] or generate_id())
    name = options["name"] = str(options["name"] or f"{time.strftime('%Y%m%d_%H%M%S')}.{run_id}")
    if is_disabled:
        warn_once("disabled", "W&B's mode is 'disabled', so safelog writes nothing either")
        directory = None
    elif inheritance.is_reimporting_main():
        directory = project / to_safe_name(name)
    else:
        project.mkdir(parents=True, exist_ok=True)
        random_names = (f"{name}~{generate_id()}" for _ in itertools.count())
        names = map(to_safe_name, itertools.chain([name, f"{name}~{run_id}"], random_names))
        directory = create_first_free_directory(map(project.joinpath, names))
    return Run(directory, options, config, resumed=False)


def _find_run_to_resume(project: Path, run_id: str | None, resume: bool | str) -> Path | None:
    files = sorted(project.glob(f"*/{RUN_FILE}"), key=os.path.getmtime)
    if run_id:
        found = [file for file in files if read_json(file).get("id") == str(run_id)]
    else:
        is_automatic = resume in (True, "auto")
        found = [file for file in files[-1:] if is_automatic and _was_interrupted(file.parent)]
    if resume == ("never" if found else "must"):
        raise Error(f"resume={resume!r}, but {project} has {'a' if found else 'no'} run {run_id!r}")
    return found[-1].parent if found else None


def _was_interrupted(directory: Path) -> bool:
    starts = manifest.list_starts(manifest.read_manifest(directory) or {})
    return bool(starts) and "end" not in starts[-1] and not is_lock_held(directory, manifest.NAME)


@atexit.register
def _finish_all_runs() -> None:
    for run in _STARTED_RUNS:
        if run.pid == os.getpid():
            run.finish()
