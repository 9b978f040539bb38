"""Loading native libraries in an order that doesn't crash the process."""

from __future__ import annotations

import ctypes
import functools
import importlib
import sys

from safelog.system.signals import suppress


@functools.lru_cache(maxsize=None)
def import_triton_before_opengl() -> None:
    """Load triton's copy of LLVM before Mesa's, which is loaded with global symbols.

    In the opposite order, triton binds to Mesa's copy and the process gets a segmentation fault.
    torch imports triton lazily, such as for the first optimizer, so that can happen after a video.
    If Mesa is loaded already, the import itself would crash, so it is skipped.
    """
    if sys.platform == "linux" and not hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
        with suppress(Exception):  # triton is missing or broken, so torch can't load it either.
            importlib.import_module("triton")
