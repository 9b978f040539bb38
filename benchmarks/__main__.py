from __future__ import annotations

import argparse
import importlib
import os
import platform
import tempfile
import warnings

from benchmarks import harness

GROUPS = (
    "scalars",
    "hosts",
    "frameworks",
    "storage",
    "media",
    "rollouts",
    "reading",
    "comparing",
    "startup",
)
OPTIONAL_GROUPS = ("soak", "gpu")

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS + OPTIONAL_GROUPS)}")
groups = parser.parse_args().groups or GROUPS
unknown = set(groups) - {*GROUPS, *OPTIONAL_GROUPS}
if unknown:
    parser.error(f"no such group: {', '.join(unknown)}")

warnings.simplefilter("ignore")
temporary_directory = tempfile.TemporaryDirectory()
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
os.environ.update(
    TRACKIO_DIR=temporary_directory.name, HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1"
)
print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
for group in groups:
    importlib.import_module(f"benchmarks.{group}").main()
print(f"\n{len(harness.missed_targets)} rows missed their target")
