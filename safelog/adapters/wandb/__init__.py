"""Runs a script that was written for Weights & Biases, into ordinary run directories.

It needs no account, network or wandb package.

Example:
    >>> import safelog.adapters.wandb as wandb
    >>> wandb.init(project="cartpole", config={"seed": 1})
    >>> wandb.log({"return": 21.5})
"""

from __future__ import annotations

import sys
from types import ModuleType, SimpleNamespace
from typing import Any, Mapping

from safelog.adapters.wandb import media, placeholders, plots, service
from safelog.adapters.wandb.mappings import SavedDict as Config
from safelog.adapters.wandb.media import Histogram, Html, Image, Table, Video
from safelog.adapters.wandb.placeholders import Error
from safelog.adapters.wandb.runs import Run
from safelog.adapters.wandb.service import Artifact, login
from safelog.adapters.wandb.starting import generate_id, get_current_run, init

__all__ = [
    "Artifact",
    "Error",
    "Histogram",
    "Html",
    "Image",
    "Run",
    "Settings",
    "Table",
    "Video",
    "finish",
    "init",
    "log",
    "login",
]


def log(data: Mapping[str, Any], step: Any = None, commit: bool | None = None) -> None:
    """Log to the current run. See `Run.log`."""
    _require_run("log").log(data, step, commit)


def finish(exit_code: int | None = None, quiet: bool | None = None) -> None:
    """Finish the current run, if there is one."""
    if run := get_current_run():
        run.finish(exit_code)


class _Module(ModuleType):
    """Forwards `run`, `config`, `summary` and the methods of Run to the current run."""

    def __getattr__(self, name: str) -> Any:
        if name == "run":
            return get_current_run()
        if name in ("config", "summary"):
            return getattr(_require_run(name), name)
        if name == "define_metric" or (name[0] != "_" and hasattr(service.ServiceMethods, name)):
            return lambda *args, **kwargs: getattr(_require_run(name), name)(*args, **kwargs)
        raise AttributeError(f"safelog's wandb has no {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "config":
            super().__setattr__(name, value)
        elif run := get_current_run():  # W&B's older guides use `wandb.config = {...}`.
            run.config.update(value)


def _require_run(name: str) -> Run:
    if run := get_current_run():
        return run
    raise Error(f"call wandb.init() before you use wandb.{name}")


def _create_submodule(name: str, /, **attributes: Any) -> Any:
    """Register `wandb.<name>`, so that it works as an attribute and in an import statement."""
    module = ModuleType(f"{__name__}.{name}")
    vars(module).update(attributes)
    sys.modules[module.__name__] = module
    return module


join = finish
plot_table = plots.plot_table
visualize = plots.visualize
Settings = SimpleNamespace
AlertLevel = SimpleNamespace(INFO="INFO", WARN="WARN", ERROR="ERROR")
ArtifactTTL = SimpleNamespace(INHERIT=0)
CommError = UsageError = Error
Audio = Classes = EvalTable = Graph = JoinedTable = media.Unsupported
Molecule = Object3D = Plotly = box3d = media.Unsupported
termlog = termwarn = termerror = print
patched: dict[str, list[Any]] = {"tensorboard": [], "keras": [], "gym": []}

_ERROR_NAMES = ("Error", "AuthenticationError", "CommError", "UnsupportedError", "UsageError")
errors = _create_submodule("errors", **dict.fromkeys(_ERROR_NAMES, Error))
data_types = _create_submodule(
    "data_types",
    **{name: value for name, value in globals().items() if value is media.Unsupported},
    **{cls.__name__: cls for cls in (Histogram, Html, Image, Table, Video)},
)
gym = _create_submodule("gym", monitor=service.skip_gym_monitor)
plot = _create_submodule("plot", **plots.CHARTS)
util = _create_submodule("util", generate_id=generate_id)
wandb_run = _create_submodule("sdk.wandb_run", Run=Run)
wandb_lib = _create_submodule(
    "sdk.lib", runid=_create_submodule("sdk.lib.runid", generate_id=generate_id)
)
sdk = wandb_sdk = _create_submodule(
    "sdk",
    lib=wandb_lib,
    wandb_run=wandb_run,
    wandb_config=_create_submodule("sdk.wandb_config", Config=Config),
    AlertLevel=AlertLevel,
    Artifact=Artifact,
    Config=Config,
    Settings=Settings,
)
placeholders.add_placeholders(
    sys.modules[__name__],
    prefix="",
    skipped="ensure_configured require sagemaker_auth setup sklearn teardown tensorboard termsetup",
    unsupported="""Api agent agents analytics api apis attach catboost controller env helper
        integration jupyter keras lightgbm profiler proto sacred sweep tensorflow trigger
        wandb_agent wandb_torch xgboost""",
)
__version__ = "0.32.0"
"""The release of W&B whose behaviour this module reproduces."""

sys.modules[__name__].__class__ = _Module
