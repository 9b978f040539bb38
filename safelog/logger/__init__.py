"""The Logger, its fan-out to sinks, and the building of media records."""

from safelog.logger.logger import Logger

__all__ = ["Logger"]
