import json
from pathlib import Path

import sacred


def create_experiment(main, *observers, **options):
    ex = sacred.Experiment("test", save_git_info=False, interactive=True, **options)
    ex.add_config(lr=0.1, api_key="hunter2")
    ex.observers.extend(observers)
    ex.main(main)
    return ex


def run_experiment(ex, beat=10, **options):
    flags = {f"--{name}": value for name, value in options.items()}
    return ex.run(options={"--capture": "no", "--beat-interval": str(beat), **flags})


def read_run_file(directory, name, run_id=1):
    return json.loads(Path(directory, str(run_id), f"{name}.json").read_text())
