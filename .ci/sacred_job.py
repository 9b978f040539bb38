"""Import sacred before safelog, as epymarl does, and read a run of the pymarl logger back."""

import json
import sys
from pathlib import Path

import numpy as np
from sacred import Experiment
from sacred.observers import FileStorageObserver

assert "safelog" not in sys.modules

directory = Path(sys.argv[1])
experiment = Experiment("main_job", save_git_info=False)
experiment.observers.append(FileStorageObserver(directory))


@experiment.main
def train(_run, _log):
    from safelog.adapters.pymarl import Logger

    logger = Logger(_log)
    logger.setup_sacred(_run)
    logger.log_stat("loss", np.float32(0.25), 5)
    logger.log_video("eval", np.zeros((4, 32, 32, 3), np.uint8), 5)


experiment.run(options={"--loglevel": "ERROR"})

assert json.loads((directory / "1" / "info.json").read_text()) == {"loss": [0.25], "loss_T": [5]}
assert json.loads((directory / "1" / "metrics.jsonl").read_text())["loss"] == 0.25
assert (directory / "1" / "eval-5.mp4").stat().st_size > 0
print(f"The main job ran under sacred on Python {sys.version.split()[0]}.")
