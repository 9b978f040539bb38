"""`import safelog`, which may cost up to twice `import numpy`."""

from __future__ import annotations

import compileall
import subprocess
import sys
from pathlib import Path

import safelog
from benchmarks.harness import print_heading, report_ratio


def time_import(module: str) -> float:
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def main() -> None:
    # As after an install. numpy's own bytecode is there already.
    compileall.compile_dir(Path(safelog.__file__).parent, quiet=1)
    print_heading("import safelog")
    rounds = [(time_import("safelog"), time_import("numpy")) for _ in range(9)]
    safelog_seconds, numpy_seconds = map(min, zip(*rounds))
    report_ratio("against numpy", safelog_seconds, numpy_seconds, 0.5)
    peer_seconds = min(time_import("torch.utils.tensorboard") for _ in range(2))
    report_ratio("against torch.utils.tensorboard", safelog_seconds, peer_seconds, 1)
