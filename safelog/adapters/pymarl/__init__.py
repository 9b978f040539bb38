"""The logger of pymarl, epymarl and pymarl2: change the import, and nothing else."""

from safelog.adapters.pymarl.logger import Logger, Pymarl2Logger, get_logger, safe_filename

__all__ = ["Logger", "Pymarl2Logger", "get_logger", "safe_filename"]
