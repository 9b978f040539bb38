"""The numbers inside an object whose text doesn't show them, such as a schedule's rate."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import inspect
import numbers
import os
import sys
import time
import types
from typing import Any

from safelog.system.signals import suppress

_MAX_DEPTH, _MAX_MEMBERS = 12, 100
_YEAR_SECONDS = 365 * 86400


def find_nested_numbers(value: object) -> dict[str, Any]:
    """Return the numbers that a function uses or an object holds, in nested dicts, by name.

    Text is left out, since it may be a secret that the user never put in the config.
    """
    return _collect_numbers(value, {}, _MAX_DEPTH, is_shown=True)


def _collect_numbers(
    value: Any, seen: dict[int, object], depth: int, is_shown: bool
) -> dict[str, Any]:
    """`is_shown` means that the stored text includes the repr of `value`, with its numbers."""
    if id(value) in seen or not depth:
        return {}
    seen[id(value)] = value  # Keeping the value stops Python from reusing its id.
    members = _get_members(value)
    is_shown = is_shown and _has_custom_repr(value)
    if len(members) > _MAX_MEMBERS:  # A container this large holds data, not settings.
        return {}
    result: dict[str, Any] = {}
    for name, member in members.items():
        if isinstance(member, numbers.Real):
            if not (is_shown or _is_timestamp(member)):
                result[str(name)] = member
        elif inner := _collect_numbers(member, seen, depth - 1, is_shown):
            result[str(name)] = inner
    return result


def _has_custom_repr(value: Any) -> bool:
    cls: Any = type(value)
    has_default_text = cls.__repr__ is object.__repr__ and cls.__str__ is object.__str__
    # From Python 3.14, a partial counts as a routine. Its text does show its arguments.
    is_function = inspect.isroutine(value) and not isinstance(value, functools.partial)
    return not (has_default_text or is_function)


def _get_members(value: Any) -> dict[Any, Any]:
    if isinstance(value, types.FunctionType):
        return _get_variables(value)
    if isinstance(value, types.MethodType):
        return _get_members(value.__self__)
    if isinstance(value, functools.partial):
        return {"function": value.func, **dict(enumerate(value.args)), **value.keywords}
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, (list, tuple)):
        return dict(zip(getattr(value, "_fields", range(_MAX_MEMBERS + 1)), value))
    return {} if isinstance(value, (type, types.ModuleType)) else _get_attributes(value)


def _get_variables(function: types.FunctionType) -> dict[str, Any]:
    """Return the globals, closure variables and defaults that `function` uses."""
    code = function.__code__
    is_nested = "<" in function.__qualname__
    variables = {}
    if not is_nested and _is_library_function(function):
        return {}  # Its name identifies it.
    with suppress(ValueError):  # A captured variable has no value yet.
        found = inspect.getclosurevars(function)
        variables = {**dict(sorted(found.globals.items())), **found.nonlocals}
        if is_nested:
            parameters = inspect.signature(function).parameters
            variables.update({name: item.default for name, item in parameters.items()})
    referenced = sorted({*code.co_names, *(c for c in code.co_consts if isinstance(c, str))})
    for name, variable in variables.items():
        # `lambda: args.lr` depends on one entry of `args`, whatever else is in it.
        members = {} if callable(variable) else _get_members(variable)
        variables[name] = {key: members[key] for key in referenced if key in members} or variable
    if code.co_name == "<lambda>":  # It has no name, so only its code identifies it.
        variables["constants"] = [c for c in code.co_consts if type(c) in (int, float)]
    return variables


def _get_attributes(value: Any) -> dict[str, Any]:
    """Return an object's public attributes.

    A library's object, such as a callback or an environment, also holds state that changes as it
    is used. Its settings are the attributes that are named after its constructor's arguments.
    """
    public = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
    is_namespace = isinstance(value, (argparse.Namespace, types.SimpleNamespace))
    if not public or is_namespace or dataclasses.is_dataclass(value):
        return public
    methods = [vars(cls).get("__init__") for cls in type(value).__mro__]
    constructors = [function for function in methods if isinstance(function, types.FunctionType)]
    if not any(map(_is_library_function, constructors)):
        return public
    arguments = {name for function in constructors for name in list_arguments(function)}
    return {name: item for name, item in public.items() if name in arguments}


def list_arguments(function: Any) -> list[str]:
    with suppress(ValueError):  # Compiled code may have no signature.
        return list(inspect.signature(function).parameters)
    return []


def _is_library_function(function: Any) -> bool:
    file = str(getattr(sys.modules.get(function.__module__), "__file__", ""))
    return f"-packages{os.sep}" in file or file.startswith(os.path.dirname(os.__file__))


def _is_timestamp(number: Any) -> bool:
    """A start time differs in every run, and would put each seed in its own group."""
    is_fractional = isinstance(number, float) and not number.is_integer()
    return is_fractional and abs(number - time.time()) < _YEAR_SECONDS
