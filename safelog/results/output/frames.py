"""Runs as pandas DataFrames."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Dict, Iterable

import numpy as np

from safelog.errors import import_extra
from safelog.results.grouping.parts import find_parts
from safelog.results.grouping.selection import Selection, Where
from safelog.results.loading.discovery import Paths
from safelog.results.loading.points import join_points
from safelog.results.loading.run import load_runs, normalize_keys, read_run_manifest
from safelog.results.loading.run_files import RunFiles
from safelog.results.loading.status import compute_age, get_state

if TYPE_CHECKING:
    from pandas import DataFrame

_RUN_COLUMNS = ["run", "status", "points", "last_step", "keys"]
_LISTING_COLUMNS = [*_RUN_COLUMNS, "method", "task", "seed", "group", "why", "state", "age"]


class _Configs(Dict[str, Any]):
    def __deepcopy__(self, memo: object) -> _Configs:
        return self  # pandas copies `attrs` in every operation.


def read(
    path: Paths, keys: str | Iterable[str] | None = None, *, step_key: str | None = None
) -> DataFrame:
    """Read every point of a file, a run or a directory of runs, in logged order.

    Args:
        path: A file, a run, a directory of runs, or a list of those.
        keys: One key or several. By default, all keys are read.
        step_key: The column that holds the step, for a table in a format that is not recognised.

    Returns:
        A row for each point, with the columns run, key, step, time and value.
        `frame.attrs["configs"]` maps each run's name to its config.

    Example:
        >>> frame = read("runs", "eval/return")
        >>> frame.groupby("run")["value"].max()
    """
    loaded = dict(load_runs(path, normalize_keys(keys), step_key))
    joined = join_points(list(loaded.values()))
    # Expanding a short column is much faster than having pandas check every string of a long one.
    names = make_data_frame({"": [run.name for run in loaded]})[""].array
    keys_by_code = make_data_frame({"": joined.keys or [""]})[""].array
    columns = {
        "run": names.repeat([len(points.rows) for points in loaded.values()]),
        "key": keys_by_code.take(joined.rows["key"]),
        **{name: joined.rows[name].copy() for name in ("step", "time", "value")},
    }
    frame = make_data_frame(columns, copy=False)
    frame.attrs["configs"] = _Configs({run.name: run.config for run in loaded})
    return frame


def ls(
    path: Paths,
    *,
    by: str | Iterable[str] | None = None,
    task: str | Iterable[str] | None = None,
    where: Where = None,
    step_key: str | None = None,
) -> DataFrame:
    """List the runs, with what each one holds and how a comparison would group it.

    Args:
        path: A file, a run, a directory of runs, or a list of those.
        by: Config entries to group by, or "folder" or "run". By default, all but the seed.
        task: The config entries that name the task, if they are not the default ones.
        where: Keeps only the runs with these values, as in `curves`.
        step_key: The column that holds the step, for a table in a format that is not recognised.

    Returns:
        A row for each run, with the columns run, status, points, last_step, keys, method, task,
        seed, group, why, state and age. `why` explains the grouping. `status` is what the run
        recorded, and `state` is "running", "finished", "failed", "dead", or empty if unknown.
        `age` is the number of seconds since the last point.

    Example:
        >>> ls("runs", where={"method": "ppo"})[["run", "state", "last_step"]]
    """
    runs = []
    rows: dict[RunFiles, dict[str, Any]] = {}
    for run, points in load_runs(path, None, step_key):
        runs.append(run)
        steps = points.rows["step"]
        last_step = int(steps.max()) if len(steps) else None
        values = [run.name, run.status, len(steps), last_step, sorted(points.count_by_key())]
        row = rows[run.files] = dict(zip(_RUN_COLUMNS, values))
        row["age"] = compute_age(run.files, np.fmax.reduce(points.rows["time"], initial=-np.inf))
        row["state"] = get_state(run.files, read_run_manifest(run.files), run.status)
    parts = find_parts(runs)
    for run, (group, seed, reason) in Selection(by, task, where).group_runs(list(parts)).items():
        for part in (run, *parts[run]):
            row = rows[part.files]
            row.update(method=group.method, task=group.task, seed=seed, group=group.label)
            row["why"] = reason if part is run else f"a {part.files.role} of {run.name}"
    selected = [[row[name] for name in _LISTING_COLUMNS] for row in rows.values() if "why" in row]
    frame = make_data_frame(selected, columns=_LISTING_COLUMNS, dtype=object)
    return frame.astype({"points": "int64", "last_step": "Int64", "age": "float64"})


def make_data_frame(data: Any, **options: Any) -> DataFrame:
    frame: DataFrame = import_extra("pandas", "results").DataFrame(data, **options)
    return frame
