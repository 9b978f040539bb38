"""Replacing the writer for libraries that import it themselves."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from safelog.adapters.tensorboard import skrl_writer, writer, x_writer
from safelog.adapters.tensorboard.delegation import REPLACED_WRITERS, TENSORBOARD_X, TORCH

_WRITER_CLASSES = {
    TORCH: writer.SummaryWriter,
    TENSORBOARD_X: x_writer.SummaryWriter,
    "skrl.utils.tensorboard": skrl_writer.SummaryWriter,
}


def install() -> None:
    """Replace the SummaryWriter of torch, tensorboardX and skrl with safelog's, in this process.

    Call it before any writer is created. The libraries may be imported before or after, and it
    imports none of them itself.

    Example:
        >>> safelog.adapters.tensorboard.install()
        >>> runner = OnPolicyRunner(env, config, log_dir)
    """
    import wrapt

    for name in _WRITER_CLASSES:
        wrapt.register_post_import_hook(_replace_writer, name)


def _replace_writer(module: ModuleType) -> None:
    host_class: Any = module.SummaryWriter
    replacement: Any = _WRITER_CLASSES[module.__name__]
    if host_class is replacement:
        return
    REPLACED_WRITERS[module.__name__] = host_class
    for other in list(sys.modules.values()):
        if issubclass(type(other), ModuleType):
            names = object.__getattribute__(other, "__dict__")  # vars() would load a lazy module.
            names.update({k: replacement for k, v in list(names.items()) if v is host_class})

    def rebase_subclasses() -> None:
        for subclass in host_class.__subclasses__():
            bases = (replacement if base is host_class else base for base in subclass.__bases__)
            subclass.__bases__ = tuple(bases)

    def create_writer(cls: type, *args: Any, **kwargs: Any) -> object:
        rebase_subclasses()
        return replacement(*args, **kwargs) if cls is host_class else object.__new__(cls)

    rebase_subclasses()
    host_class.__new__ = staticmethod(create_writer)  # For references in locals and closures.
