"""How this process was started: its command line, its git commit and its libraries' versions."""

from __future__ import annotations

import functools
import os
import socket
import sys
import time
from typing import Any

from safelog.system.signals import suppress

_GIT_TIMEOUT_SECONDS = 0.03
_GIT_CACHE_SECONDS = 10
_LIBRARIES = (
    *("safelog", "numpy", "torch", "jax", "tensorflow"),
    *("gym", "gymnasium", "sacred", "stable_baselines3"),
)


def describe_process() -> dict[str, Any]:
    """Describe this process, leaving out what is too slow to find. Secrets are not yet masked."""
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    imported = {name: str(version) for name, version in versions.items() if version}
    description = {
        "command": list(sys.argv),
        "host": socket.gethostname(),
        "versions": {"python": sys.version.split()[0], **imported},
    }
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    with suppress(OSError):  # The working directory may have been deleted.
        # A script that pip installed, such as a launcher, is in no project's repository.
        is_user_script = script and not os.path.abspath(script).startswith(sys.prefix + os.sep)
        directory = os.path.dirname(os.path.abspath(script)) if is_user_script else os.getcwd()
        if git := _read_git_status(directory, time.monotonic() // _GIT_CACHE_SECONDS):
            return {**description, "git": git}
    return description


@functools.lru_cache(maxsize=1)
def _read_git_status(directory: str, _period: float) -> dict[str, Any]:
    """Return the commit and a `dirty` flag, which is None if `git status` timed out."""
    deadline = time.monotonic() + _GIT_TIMEOUT_SECONDS
    if not (commit := _run_git(directory, deadline, "rev-parse", "HEAD")):
        return {}
    changes = _run_git(directory, deadline, "status", "--porcelain", "--untracked-files=no")
    return {"commit": commit.strip(), "dirty": None if changes is None else bool(changes)}


def _run_git(directory: str, deadline: float, *arguments: str) -> str | None:
    import subprocess

    command = ["git", "--no-optional-locks", "-C", directory, *arguments]
    with suppress(OSError, subprocess.SubprocessError):
        streams: Any = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        output = subprocess.check_output(command, timeout=deadline - time.monotonic(), **streams)
        return str(output.decode(errors="replace"))
    return None
