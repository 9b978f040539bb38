"""The methods that delegate to the host's code, whose events go to safelog's event file."""

from __future__ import annotations

import re
from typing import Any

from safelog.errors import MissingExtraError, import_extra

TORCH = "torch.utils.tensorboard.writer"
TENSORBOARD_X = "tensorboardX.writer"
_EXTRAS = {TORCH: "torch", TENSORBOARD_X: "tensorboardx"}

REPLACED_WRITERS: dict[str, type] = {}
"""Each module's own SummaryWriter, once `install` has replaced it."""


def _import_host_writer(name: str) -> Any:
    module = import_extra(name, _EXTRAS[name])
    return REPLACED_WRITERS.get(name, module.SummaryWriter)


class _HostMethod:
    """Resolves to the host's method of the same name, with its signature and docstring."""

    def __init__(self, host: str | None = None) -> None:
        self._host = host

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, writer: object, owner: Any) -> Any:
        host = self._host or owner._host_module
        try:
            return getattr(_import_host_writer(host), self._name).__get__(writer, owner)
        except MissingExtraError:  # Defer the error until the method is called.
            return lambda *args, **kwargs: _import_host_writer(host)


class DelegatedMethods:
    """The hosts' code calls only `_get_file_writer`, `_encode` and `_get_comet_logger`."""

    _host_module = TORCH

    add_audio = _HostMethod()
    add_custom_scalars = _HostMethod()
    add_custom_scalars_marginchart = _HostMethod()
    add_custom_scalars_multilinechart = _HostMethod()
    add_embedding = _HostMethod()
    add_graph = _HostMethod()
    add_image_with_boxes = _HostMethod()
    add_mesh = _HostMethod()
    add_onnx_graph = _HostMethod()
    add_openvino_graph = _HostMethod(TENSORBOARD_X)
    add_pr_curve = _HostMethod()
    add_pr_curve_raw = _HostMethod()
    add_tensor = _HostMethod(TORCH)

    @staticmethod
    def _encode(rawstr: str) -> str:
        """Return the name of an embedding's directory."""
        return re.sub(r"[%/\\]|^\.(?=\.?\Z)", lambda match: f"%{ord(match[0]):02x}", rawstr)

    def _get_comet_logger(self) -> Any:
        comet = import_extra("tensorboardX.comet_utils", "tensorboardx")
        return comet.CometLogger({"disabled": True})
