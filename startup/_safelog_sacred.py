"""An import hook that lets sacred 0.8.7 run on current Python and setuptools.

sacred needs `pkgutil.find_loader`, which Python 3.14 removed, and `pkg_resources`, which
setuptools 82 removed. Hosts import sacred before their logger, so a .pth file calls `install` at
interpreter start. All other imports are deferred until a program imports sacred.

There is no .start file (PEP 829): to process one, Python 3.15 imports `pkgutil` and `re` in every
program, and it still runs the .pth file without a warning.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable


def install() -> None:
    if SacredFinder not in sys.meta_path:  # A virtual environment runs each .pth file twice.
        sys.meta_path.insert(0, SacredFinder)


class SacredFinder:
    """Delegates to the other finders, and wraps the execution of the package `sacred`."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "sacred":
            return None
        later_finders = sys.meta_path[sys.meta_path.index(cls) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later_finders)
        spec: Any = next(filter(None, specs), None)
        if spec and spec.loader:
            exec_module = spec.loader.exec_module
            spec.loader.exec_module = lambda module: _execute_sacred(exec_module, module)
        return spec  # type: ignore[no-any-return]


def _execute_sacred(exec_module: Callable[[ModuleType], None], module: ModuleType) -> None:
    import pkgutil
    from importlib.util import find_spec

    vars(pkgutil).setdefault("find_loader", lambda name: getattr(find_spec(name), "loader", None))
    if "pkg_resources" in sys.modules or find_spec("pkg_resources"):
        exec_module(module)
        return
    sys.modules["pkg_resources"] = _create_pkg_resources(module.__path__[0])
    try:
        exec_module(module)
    finally:
        del sys.modules["pkg_resources"]  # Other libraries must still find that it is missing.


def _create_pkg_resources(sacred_directory: str) -> Any:
    """Return the part of `pkg_resources` that sacred uses, built on `importlib.metadata`."""
    from importlib import metadata
    from types import SimpleNamespace

    def describe_distribution(distribution: metadata.Distribution) -> SimpleNamespace:
        fields = distribution.metadata
        return SimpleNamespace(
            project_name=fields["Name"].replace("_", "-"),
            version=fields["Version"],
            _get_metadata=lambda name: (distribution.read_text(name) or "").split(),
        )

    by_key: dict[str, SimpleNamespace] = {}
    for distribution in metadata.distributions():
        # An interrupted pip leaves directories without metadata.
        if distribution.read_text("METADATA") or distribution.read_text("PKG-INFO"):
            description = describe_distribution(distribution)
            by_key.setdefault(description.project_name.lower(), description)
    working_set = type("WorkingSet", (list,), {"by_key": by_key})(by_key.values())
    return SimpleNamespace(
        working_set=working_set,
        resource_filename=lambda _package, name: f"{sacred_directory}/{name}",
    )
