"""A logger for Lightning's Trainer and Fabric."""

from __future__ import annotations

import importlib.util
import itertools
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping

from safelog.adapters.tensorboard.run_writer import RunWriter
from safelog.config.serialization import mask_config
from safelog.errors import import_extra
from safelog.system import files
from safelog.system.files import StrPath
from safelog.system.signals import suppress
from safelog.system.synchronization import ReentrantLock, synchronized

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from safelog.video import VideoOptions


# The two packages are copies of one another, and each checks for its own classes.
_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_DEFAULT_PACKAGE = _PACKAGES[0] if importlib.util.find_spec("lightning") else _PACKAGES[1]
_IMPORTED_PACKAGES = [name for name in _PACKAGES if name in sys.modules]
_HOSTS = [import_extra(name, "lightning") for name in _IMPORTED_PACKAGES or [_DEFAULT_PACKAGE]]
# Only for these does a Trainer take the run's own directory as its `log_dir`.
_Base: Any = type("_Base", tuple(host.loggers.TensorBoardLogger for host in _HOSTS), {})
_rank_zero_only = _HOSTS[0].utilities.rank_zero_only


class Logger(_Base):  # type: ignore[misc]
    """Writes a run directory at `<save_dir>/<name>/version_<n>`, on rank 0. Bad values only warn.

    Args:
        save_dir: The directory that holds the experiments.
        name: The experiment's name.
        version: A number or a directory's name. By default it is the next free number.
        resume: Pass True with the same `version` when you continue from a checkpoint.
        log_graph: Whether a Trainer writes the model's graph. Fabric's call always writes it.
        default_hp_metric: Not used, since no placeholder metric is logged.
        prefix: Comes before each key, with a hyphen.
        sub_dir: A subdirectory of the version's directory, to write to.
        root_dir: Fabric's name for `save_dir`.
        writer_options: Those of SummaryWriter, such as `filename_suffix`.

    Example:
        >>> trainer = Trainer(logger=Logger("runs", name="ppo"))
    """

    def __init__(
        self,
        save_dir: StrPath = "runs",
        name: str | None = "lightning_logs",
        version: int | str | None = None,
        log_graph: bool = False,
        default_hp_metric: bool = False,
        prefix: str = "",
        sub_dir: StrPath | None = None,
        *,
        resume: bool = False,
        root_dir: StrPath | None = None,
        **writer_options: Any,
    ) -> None:
        files.check_local_path(root_dir or save_dir)
        # The base class's constructor would require the tensorboard package.
        self._root_dir = os.fspath(root_dir or save_dir)
        self._name = name or ""
        self._version = version
        self._sub_dir = sub_dir and os.fspath(sub_dir)
        self._log_graph = log_graph
        self._prefix = prefix
        self._resume = resume
        self._writer_options = writer_options
        self._experiment: RunWriter | None = None
        self.lock = ReentrantLock()
        self.hparams: dict[str, Any] = {}

    @property
    @synchronized
    def version(self) -> int | str:
        if self._version is None:
            self._version = self._reserve_version()
        return self._version

    @property
    def experiment(self) -> Any:
        """A SummaryWriter on the run's directory. On the other ranks, its calls do nothing."""
        if self._experiment is None:
            if _rank_zero_only.rank:
                return _HOSTS[0].loggers.logger.DummyExperiment()
            self._open_experiment()
        return self._experiment

    def log_metrics(self, metrics: Mapping[str, Any], step: Any = None) -> None:
        if self._prefix:
            metrics = {f"{self._prefix}-{key}": value for key, value in metrics.items()}
        self.experiment.log(metrics, step)

    @_rank_zero_only  # type: ignore[untyped-decorator]
    def log_hyperparams(self, params: Any, metrics: Any = None, step: Any = None) -> None:
        self.experiment.logger.log_config(params or {})
        self.hparams.update(mask_config(params or {}))
        self._save_hparams()
        if metrics is not None:
            self.log_metrics(metrics if hasattr(metrics, "items") else {"hp_metric": metrics}, step)

    @_rank_zero_only  # type: ignore[untyped-decorator]
    def log_video(self, key: str, value: Any, step: Any, **options: Unpack[VideoOptions]) -> None:
        """Write episodes as one grid, as `safelog.Logger.log_video` does."""
        self.experiment.logger.log_video(key, value, step, **options)

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """Write the model's graph. A Trainer calls this for every model, so it needs the option."""
        trainer_classes = tuple(host.Trainer for host in _HOSTS)
        if isinstance(getattr(model, "_trainer", None), trainer_classes):
            super().log_graph(model, input_array)
            return
        host = _HOSTS[0]
        with host.core.module._jit_is_scripting():  # Tracing reads a LightningModule's `trainer`.
            # The next base class is Fabric's logger, which takes any torch module.
            super(host.loggers.TensorBoardLogger, self).log_graph(model, input_array)

    def save(self) -> None:
        """Every call has been written already."""

    def finalize(self, status: str) -> None:
        """Release the files. A later stage, such as a test after the fit, reopens them."""
        if self._experiment is not None:
            self._experiment.logger.close("failed" if status == "failed" else "")

    def __getstate__(self) -> dict[str, Any]:
        """A spawned rank 0 gets this process's version, and opens the files itself."""
        return {**vars(self), "_version": self.version, "_experiment": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, lock=ReentrantLock())

    def _reserve_version(self) -> int:
        """Creating the directory prevents two concurrent jobs from choosing the same number."""
        root = Path(os.path.expandvars(self.root_dir)).expanduser()
        matches = (re.fullmatch(r"version_(\d+)", path.name) for path in root.glob("version_*"))
        first_number = max((int(match[1]) + 1 for match in matches if match), default=0)
        if _rank_zero_only.rank:
            return first_number
        candidates = (root / f"version_{number}" for number in itertools.count(first_number))
        return int(files.create_first_free_directory(candidates).name.partition("_")[2])

    @synchronized
    def _open_experiment(self) -> None:
        if self._experiment is not None:
            return
        is_new = not Path(self.log_dir, "safelog.json").exists()
        writer = RunWriter(self.log_dir, None, self._resume, **self._writer_options)
        seed = os.environ.get("PL_GLOBAL_SEED", "")  # From seed_everything.
        if is_new and seed.isdecimal():
            writer.logger.log_config({"global_seed": int(seed)})
        self._experiment = writer

    def _save_hparams(self) -> None:
        """A write error is ignored, since safelog.json also has the hyperparameters."""
        import yaml

        path = Path(self.experiment._get_file_writer().get_logdir(), "hparams.yaml")
        with suppress(OSError), files.write_atomically(path) as temporary_path:
            temporary_path.write_text(yaml.safe_dump(self.hparams))
