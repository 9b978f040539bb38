import json

import pytest

pytest.importorskip("pandas")


@pytest.fixture
def make_run(tmp_path):
    """Returns a function that writes a sacred run with the points of `score`."""

    def write_run(relative_path, points, status="RUNNING", **config):
        directory = tmp_path / relative_path
        directory.mkdir(parents=True)
        step_values = list(points.items()) if isinstance(points, dict) else points
        info = {
            "score": [value for _, value in step_values],
            "score_T": [step for step, _ in step_values],
        }
        for stem, content in (("info", info), ("config", config), ("run", {"status": status})):
            (directory / f"{stem}.json").write_text(json.dumps(content))

    return write_run


@pytest.fixture
def make_sweep(make_run, tmp_path):
    """Returns a function that writes runs from `{method: {task: each seed's final score}}`."""

    def write_sweep(scores, **config):
        for method, by_task in scores.items():
            for task, values in by_task.items():
                for seed, value in enumerate(values):
                    run_config = {"name": method, "env_id": task, "seed": seed, **config}
                    run_count = len(list(tmp_path.glob("sweep/*")))
                    make_run(
                        f"sweep/{run_count}",
                        {0: 0, 500: value / 2, 1000: float(value)},
                        **run_config,
                    )
        return tmp_path / "sweep"

    return write_sweep
