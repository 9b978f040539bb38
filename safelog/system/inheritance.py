"""Giving a child of the spawn and forkserver start methods what a forked child inherits.

Such a child imports the parent's main module again, and so repeats its module-level calls. A
logger that is created during that import is a replica of the parent's logger: it writes nothing
until the import has finished, and then acts as a worker of the parent's run.
"""

from __future__ import annotations

import itertools
import sys
import traceback
from collections import defaultdict
from typing import Any, Dict, Hashable, Iterator, Protocol

from safelog.errors import PACKAGE_DIRECTORY
from safelog.system.process import WeakRegistry

_REIMPORTED_MAIN = "__mp_main__"
_CONFIG_KEY = "safelog"


class StateSource(Protocol):
    def export_state(self) -> dict[Hashable, Any]:
        """Return built-in values for `get_inherited_value`. It is called as each child starts."""


_SOURCES: WeakRegistry[StateSource] = WeakRegistry()
_CALL_COUNTS: dict[Hashable, Iterator[int]] = defaultdict(itertools.count)


class _InheritedState(Dict[Hashable, Any]):
    """The values from this process's parent. Its pickle also has those of this process."""

    def __reduce__(self) -> tuple[Any, ...]:
        state = dict(self)
        for source in _SOURCES.list():
            state.update(source.export_state())
        return dict, (state,)


def export_to_children(source: StateSource) -> None:
    """Send the state of `source`, while it is alive, to each child that starts from now on."""
    _SOURCES.add(id(source), source)
    config = _get_process_config()
    config[_CONFIG_KEY] = _InheritedState(config.get(_CONFIG_KEY, {}))


def get_inherited_value(key: Hashable) -> Any:
    """Return what a parent process exported under `key`, or None."""
    return _get_process_config().get(_CONFIG_KEY, {}).get(key)


def is_reimporting_main() -> bool:
    """Whether the caller runs in a child's or the fork server's import of the main module."""
    return any(
        frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == _REIMPORTED_MAIN
        for frame, _ in traceback.walk_stack(sys._getframe())
    )


def is_pickling_for_child() -> bool:
    """Whether multiprocessing is pickling the arguments of a process that it is starting."""
    context = sys.modules.get("multiprocessing.context")
    return bool(context and context.get_spawning_popen())


def create_call_id(label: str) -> Hashable:
    """Return an identifier that is equal for a module-level call and its repetition in a child."""
    call_site: list[object] = [label]
    for frame, line_number in traceback.walk_stack(sys._getframe()):
        if not frame.f_code.co_filename.startswith(PACKAGE_DIRECTORY):
            call_site.append(line_number)
        if frame.f_code.co_name == "<module>":
            module_name = frame.f_globals.get("__name__")
            call_site.append("__main__" if module_name == _REIMPORTED_MAIN else module_name)
            break
    return (*call_site, next(_CALL_COUNTS[tuple(call_site)]))


def _get_process_config() -> dict[str, Any]:
    """Return the dict that multiprocessing copies into every Process object that it creates."""
    import multiprocessing

    config: dict[str, Any] = vars(multiprocessing.current_process())["_config"]
    return config
