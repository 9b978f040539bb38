"""Isolating the training state from evaluation episodes."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import random
import sys
import threading
from collections import deque
from typing import Any, Iterator

import numpy as np

from safelog.system.signals import suppress
from safelog.validation.scalars import is_instance

_MAX_STATE_ELEMENTS = 1_000_000
"""An array with more elements is data, such as a replay buffer, and is not copied."""
_MAX_CONTAINER_LENGTH = 1000
_STATISTICS = ("obs_rms", "ret_rms", "return_rms")
_AGENT_METHODS = ("forward", "act", "predict", "get_action", "select_action", "select_actions")
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class StateSnapshot:
    """Saves the attributes of objects, and restores them later."""

    def __init__(self) -> None:
        self._saved: dict[int, tuple[Any, dict[str, Any]]] = {}

    def save_objects(self, *owners: Any) -> None:
        """Until `restore`, each has copies of its arrays, containers, generators and statistics."""
        for owner in owners:
            if id(owner) not in self._saved and isinstance(getattr(owner, "__dict__", 0), dict):
                attributes = vars(owner)
                self._saved[id(owner)] = owner, attributes.copy()
                attributes.update(
                    {name: _copy_state(name, value) for name, value in attributes.items()}
                )

    def save_policy(self, policy: Any) -> None:
        """Save the callable or its `__self__`, and the agents that a function references."""
        while isinstance(policy, functools.partial):
            policy = policy.func
        owners = [getattr(policy, "__self__", policy)]
        if inspect.isfunction(policy):
            with suppress(ValueError):  # A variable that has no value yet.
                variables = inspect.getclosurevars(policy)
                referenced = [*variables.nonlocals.values(), *variables.globals.values()]
                owners += filter(_is_agent, referenced)
        self.save_objects(*owners)
        for owner in owners:
            if is_instance(owner, "torch.nn", "Module"):
                owner.eval()

    def restore(self) -> None:
        for owner, attributes in self._saved.values():
            for name in vars(owner).keys() - attributes.keys():
                del vars(owner)[name]
            vars(owner).update(attributes)


@contextlib.contextmanager
def preserve_training_state() -> Iterator[StateSnapshot]:
    """Restore the global random states, and the objects saved in the snapshot, on exit.

    Every torch module that is used is saved too, and runs in eval mode with no gradients.
    """
    snapshot = StateSnapshot()
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(snapshot.restore)
        if torch := sys.modules.get("torch"):
            _preserve_torch_state(torch, snapshot, stack)
        yield snapshot


def _preserve_torch_state(torch: Any, snapshot: StateSnapshot, stack: contextlib.ExitStack) -> None:
    stack.callback(torch.set_rng_state, torch.get_rng_state())
    if torch.cuda.is_initialized():
        stack.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
    stack.enter_context(torch.no_grad())
    thread_id = threading.get_ident()
    train = torch.nn.Module.train

    # A policy is often a lambda, so its modules are known only once they are used.
    def save_module(module: Any, _inputs: object = None) -> None:
        if threading.get_ident() == thread_id:
            snapshot.save_objects(module)
            module.training = False

    @functools.wraps(train)
    def save_and_train(module: Any, mode: bool = True) -> Any:
        save_module(module)
        return train(module, mode)

    stack.callback(torch.nn.modules.module.register_module_forward_pre_hook(save_module).remove)
    stack.callback(setattr, torch.nn.Module, "train", train)
    torch.nn.Module.train = save_and_train


def _is_agent(value: Any) -> bool:
    is_object = not (inspect.ismodule(value) or inspect.isclass(value))
    return is_object and any(hasattr(type(value), name) for name in _AGENT_METHODS)


def _copy_state(name: str, value: Any, depth: int = 0) -> Any:
    is_space = is_instance(value, "gymnasium", "Space") or is_instance(value, "gym", "Space")
    if name in _STATISTICS or is_space or type(value) in _GENERATORS:
        return copy.deepcopy(value)
    if is_instance(value, "torch", "Generator"):
        return type(value)(value.device).set_state(value.get_state())
    if type(value) is np.ndarray and value.size <= _MAX_STATE_ELEMENTS:
        return value.copy()
    if is_instance(value, "torch", "Tensor") and not is_instance(value, "torch.nn", "Parameter"):
        return value.detach().clone() if value.numel() <= _MAX_STATE_ELEMENTS else value
    is_container = type(value) in (tuple, list, dict, deque) or name == "_buffers"
    if not is_container or depth > 1 or len(value) > _MAX_CONTAINER_LENGTH or "hooks" in name:
        return value
    if isinstance(value, dict):
        return type(value)((key, _copy_state("", item, depth + 1)) for key, item in value.items())
    items = [_copy_state("", item, depth + 1) for item in value]
    return deque(items, value.maxlen) if type(value) is deque else type(value)(items)
