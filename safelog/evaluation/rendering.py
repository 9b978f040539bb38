"""Rendering an environment to arrays, with or without a display."""

from __future__ import annotations

import contextlib
import ctypes.util
import functools
import os
import sys
from typing import Any, Iterator

from safelog.config.objects import list_arguments
from safelog.system.native_libraries import import_triton_before_opengl
from safelog.validation.reporter import Reporter

_REPORTER = Reporter()
_OPENGL_HINT = (
    "With no display, OpenGL needs Mesa: apt-get install libegl1 libgl1-mesa-dri libglu1-mesa"
)


def prepare_rendering() -> None:
    """Call this before an environment is created or rendered."""
    import_triton_before_opengl()
    _choose_headless_backends()


def _choose_headless_backends() -> None:
    """Without a display, select each library's headless backend, unless the user set one."""
    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        return
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if "PYGLET_HEADLESS" not in os.environ:
        os.environ["PYGLET_HEADLESS"] = "1"
        if pyglet := sys.modules.get("pyglet"):  # It has read its variables already.
            pyglet.options["headless"] = True
    backend = _find_opengl_backend()
    if backend:  # MuJoCo can't be imported with a backend that is missing.
        os.environ.setdefault("MUJOCO_GL", backend)


@functools.lru_cache(maxsize=None)
def _find_opengl_backend() -> str | None:
    return next(
        (name.lower() for name in ("EGL", "OSMesa") if ctypes.util.find_library(name)), None
    )


def list_layers(env: Any) -> list[Any]:
    """Return an environment and those that it wraps, from the outside in."""
    layers: list[Any] = []
    while env is not None and not any(env is layer for layer in layers):
        layers.append(env)
        inner = (getattr(env, "__dict__", {}).get(name) for name in ("_env", "env", "aec_env"))
        env = next((candidate for candidate in inner if hasattr(candidate, "reset")), None)
    return layers


@contextlib.contextmanager
def force_rgb_array_mode(envs: list[Any]) -> Iterator[None]:
    """Make `render()` return an array in each environment, until the block ends."""
    with contextlib.ExitStack() as stack:
        for env in envs:
            layers = list_layers(env)
            # Most environments read `render_mode` only when they render, so it can be set late.
            for layer in layers:
                if getattr(layer, "__dict__", {}).get("render_mode", "rgb_array") != "rgb_array":
                    _override_attribute(layer, "render_mode", "rgb_array", stack)
            _bind_mode_argument(layers[-1], stack)
        yield


def render_innermost(env: Any) -> Any:
    """Render the innermost environment, since pymarl's wrappers don't return its frame."""
    inner = [layer for layer in list_layers(env) if hasattr(layer, "render")][-1]
    with force_rgb_array_mode([env]), contextlib.ExitStack() as stack:
        _bind_mode_argument(inner, stack)
        return inner.render()


def _bind_mode_argument(env: Any, stack: contextlib.ExitStack) -> None:
    """With the API of gym 0.21, as in Level-Based Foraging, the mode is an argument of `render`."""
    render = getattr(env, "render", None)
    if render and "mode" in list_arguments(render):
        _override_attribute(env, "render", lambda *_, **__: render(mode="rgb_array"), stack)
        # Gymnasium's checker raises for a mode that the metadata doesn't list.
        metadata = {**getattr(env, "metadata", {}), "render_modes": ["rgb_array"]}
        _override_attribute(env, "metadata", metadata, stack)


def _override_attribute(owner: Any, name: str, value: Any, stack: contextlib.ExitStack) -> None:
    attributes = vars(owner)
    if name in attributes:
        stack.callback(attributes.__setitem__, name, attributes[name])
    else:
        stack.callback(attributes.pop, name)
    attributes[name] = value


def report_render_error(error: Exception, hint: str = "") -> None:
    """Warn once that no videos are recorded, with the cause and what to install."""
    reason = " ".join(str(error).split())[:400].rstrip(".")
    if isinstance(error, ModuleNotFoundError) and error.name:
        hint = f"Install it with: pip install {error.name.partition('.')[0]}"
    elif any(word in f"{error!r}" for word in ("GL", "isplay", "gladLoad")):
        hint = _OPENGL_HINT
    cause = ": ".join(filter(None, [type(error).__name__, reason]))
    message = f"no videos are recorded, since rendering failed: {cause}."
    _REPORTER.warn_once(message, f"{message} {hint}".strip())
