"""The methods that tensorboardX's writer has and torch's lacks."""

from __future__ import annotations

import contextlib
import inspect
import json
import os
from pathlib import Path
from typing import Any, Callable, Iterator

from safelog.adapters.tensorboard import events
from safelog.system.files import StrPath, write_atomically


class TensorboardXMethods:
    logdir: StrPath
    _curves: dict[tuple[str, str], events.Curve]

    @property
    def scalar_dict(self) -> dict[str, list[list[float]]]:
        """The time, step and value of each point from `add_scalars` since the last export."""
        curves = {}
        for names, curve in list(self._curves.items()):
            if points := curve.points.tolist():
                rows = zip(points[::3], map(int, points[1::3]), points[2::3])
                curves[os.path.join(self.logdir, *names)] = list(map(list, rows))
        return curves

    def export_scalars_to_json(self, path: StrPath) -> None:
        """Write `scalar_dict` to a file, and clear it."""
        with write_atomically(Path(path)) as temporary_path:
            temporary_path.write_text(json.dumps(self.scalar_dict))
        self._curves = {}

    @contextlib.contextmanager
    def use_metadata(self, *, global_step: Any = None, walltime: Any = None) -> Iterator[Any]:
        """Within the block, these are the defaults for `global_step` and `walltime`."""
        defaults = {"global_step": global_step, "walltime": walltime}
        names = [name for name in dir(type(self)) if name.startswith("add_")]
        vars(self).update({name: _bind_defaults(self, name, defaults) for name in names})
        try:
            yield self
        finally:
            for name in names:
                vars(self).pop(name, None)


def _bind_defaults(writer: object, name: str, defaults: dict[str, Any]) -> Callable[..., Any]:
    def call_method(*args: Any, **kwargs: Any) -> Any:
        method = getattr(type(writer), name).__get__(writer)  # Deferred: it may import torch.
        bound = inspect.signature(method).bind(*args, **kwargs)
        for argument in defaults.keys() & bound.signature.parameters.keys():
            if bound.arguments.get(argument) is None:
                bound.arguments[argument] = defaults[argument]
        return method(*bound.args, **bound.kwargs)

    return call_method
