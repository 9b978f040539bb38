"""A logger for reinforcement learning that doesn't crash your run or lose its numbers.

Example:
    >>> with safelog.Logger("runs/ppo/seed1", config={"seed": 1}) as logger:
    ...     logger.log({"loss": loss}, step)

`safelog.adapters` replaces the logger that your code already has, and `safelog.results` turns runs
into figures and tables.
"""

import importlib
from typing import TYPE_CHECKING, Any

from safelog import pickle_migration, sinks
from safelog.aggregate import Aggregator, EpisodeTracker
from safelog.errors import InputError, MissingExtraError, SafelogError, SafelogWarning, WriteError
from safelog.logger import Logger
from safelog.validation.scalars import to_float

if TYPE_CHECKING:
    from safelog import arrays, results, video
    from safelog.results import read
else:

    def __getattr__(name: str) -> Any:
        """Import on first use the parts that many programs never need."""
        if name == "read":
            return importlib.import_module("safelog.results").read
        if name in ("arrays", "results", "video"):
            return importlib.import_module(f"safelog.{name}")
        raise AttributeError(f"module 'safelog' has no attribute {name!r}")


pickle_migration.register_migrations()
__version__ = "0.2.0"

__all__ = [
    "Aggregator",
    "EpisodeTracker",
    "InputError",
    "Logger",
    "MissingExtraError",
    "SafelogError",
    "SafelogWarning",
    "WriteError",
    "arrays",
    "read",
    "results",
    "sinks",
    "to_float",
    "video",
]
