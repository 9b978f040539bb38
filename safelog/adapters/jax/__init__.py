"""A run for each seed of a JAX program that trains many seeds at once."""

from __future__ import annotations

import contextlib
import functools
import math
from pathlib import Path
from typing import Any, Callable, Iterable, Mapping, TypeVar

import numpy as np

from safelog import Aggregator, InputError, Logger
from safelog.adapters.jax.seed_values import SeedValues, to_seeds
from safelog.adapters.kit import AdapterLogger
from safelog.config.serialization import serialize_config
from safelog.errors import import_extra
from safelog.records import Scalars
from safelog.sinks import ConsoleSink
from safelog.system import process
from safelog.system.files import StrPath
from safelog.validation.keys import list_entries
from safelog.validation.scalars import to_array, to_step

jax = import_extra("jax", "jax")

_Self = TypeVar("_Self", bound="SeedLogger")
_FILES_PER_SEED = 10
_RESERVED_FILES = 200


class SeedLogger:
    """Writes the run of each seed to `<directory>/seed<its value>`, and prints their mean.

    Args:
        directory: The experiment's directory.
        seeds: Distinct whole numbers. If you split one key into `n`, pass `range(n)`.
        config: The settings that the seeds share. Each run's config also gets its `seed`.
        resume: Pass True when you continue from a checkpoint.

    Attributes:
        loggers: The `safelog.Logger` of each seed, for videos and other media.

    Example:
        >>> with SeedLogger("runs/ppo", seeds=range(4), config=config) as logger:
        ...     metrics = jax.vmap(train)(keys)
        ...     logger.log_series(metrics, steps)
    """

    def __init__(
        self,
        directory: StrPath,
        seeds: Iterable[int],
        config: object = None,
        *,
        resume: bool = False,
    ) -> None:
        self.seeds = to_seeds(seeds)
        file_count = _FILES_PER_SEED * len(self.seeds) + _RESERVED_FILES
        if not process.raise_open_file_limit(file_count):
            raise InputError(f"{len(self.seeds)} seeds need {file_count} open files; see ulimit -n")
        base_config = serialize_config({} if config is None else config)
        if "seed" in base_config:
            base_config["base_seed"] = base_config.pop("seed")
        self.loggers: list[AdapterLogger] = []
        with contextlib.ExitStack() as stack:
            for seed in self.seeds:
                path = Path(directory, f"seed{seed}")
                logger = AdapterLogger(path, config={**base_config, "seed": seed}, resume=resume)
                self.loggers.append(stack.enter_context(logger))
                logger.remove_sinks(ConsoleSink)
                logger.share_overflow_warning(self.loggers[0])
            self._console = _MeanConsole()
            stack.callback(self._console.close)
            self._exit_stack = stack.pop_all()

    def log(
        self,
        metrics: Mapping[Any, Any],
        step: Any,
        index: Any,
        mask: Any = None,
        *,
        ordered: bool = True,
    ) -> None:
        """Log one step of one seed. It works inside `jit`, `scan` and `vmap`, and outside them.

        Args:
            metrics: Numbers or arrays. An array is averaged.
            step: A whole number.
            index: The seed's position in `seeds`. Map it along with the keys.
            mask: Only elements where it is true count, and with none there is no point. It is an
                array with the values' first axes, or a mapping from some keys to such arrays.
            ordered: JAX needs False for a computation that spans several devices.

        Example:
            >>> logger.log(info, step, index, mask=info["returned_episode"])
        """
        values = SeedValues(metrics, mask, is_tracer=_is_tracer)
        arguments = [step, index, *values.arrays]
        if not any(map(_is_tracer, arguments)):
            self._log_on_host(values, *arguments)
            return
        if np.ndim(step) or np.ndim(index):
            shapes = f"{np.shape(step)} and {np.shape(index)}"
            raise InputError(f"expected one step and one index, got the shapes {shapes}")
        # The callback outlives the trace, so it must hold no tracer.
        values.arrays = []
        _call_on_host(functools.partial(self._log_on_host, values), arguments, ordered)

    def log_series(self, metrics: Mapping[Any, Any], steps: Any, mask: Any = None) -> None:
        """Log a complete training run, from the arrays that it returned.

        Args:
            metrics: Arrays of shape (seeds, updates, ...). Further axes are averaged.
            steps: The step of each update: of shape (updates,) or (seeds, updates).
            mask: As for `log`, with the axes of seeds and updates first.

        Example:
            >>> logger.log_series(metrics, steps, mask=metrics["returned_episode"])
        """
        leaves = jax.tree_util.tree_leaves(list(list_entries(metrics, {}).values()))
        if any(map(_is_tracer, leaves)):
            raise InputError("log_series takes the arrays that jit returns; inside jit, use log")
        jax.effects_barrier()
        values = SeedValues(metrics, mask, len(self.seeds))
        for logger, series in zip(self.loggers, values.split_by_seed(steps, self.loggers)):
            for columns, seed_steps in series:
                logger.log_series(columns, seed_steps)
                if len(seed_steps):
                    last = {key: column[-1] for key, column in columns.items()}
                    self._console.add(last, to_step(seed_steps[-1]), is_last=False)
        self._console.print_means()

    def flush(self) -> bool:
        """Wait for the calls in running computations, and sync every file to disk."""
        jax.effects_barrier()
        return all([logger.flush() for logger in self.loggers])  # noqa: C419 (Each is flushed.)

    def close(self) -> None:
        """Wait for the calls in running computations, and release the files."""
        self.__exit__(None, None, None)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *details: Any) -> None:
        self._exit_stack.callback(jax.effects_barrier)
        self._exit_stack.__exit__(*details)

    def _log_on_host(self, values: SeedValues, step: Any, index: Any, *arrays: Any) -> None:
        position = to_step(index)
        if not 0 <= position < len(self.seeds):
            raise InputError(
                f"expected index in range({len(self.seeds)}), got {position}; "
                "map jnp.arange(len(seeds)), not the seeds"
            )
        logger = self.loggers[position]
        means = values.compute_means(arrays)
        step = logger.read_step(step, values.keys)
        logger.log(means, step)
        self._console.add(means, step, is_last=position == len(self.seeds) - 1)


class _MeanConsole:
    """Prints each key's mean over the seeds."""

    def __init__(self) -> None:
        self._logger = Logger(sinks=[ConsoleSink()], on_error="warn")
        self._means = Aggregator()
        self._step = 0

    def add(self, values: Mapping[str, Any], step: int, is_last: bool) -> None:
        self._means.add(values)
        self._step = step
        if is_last:
            self.print_means()

    def print_means(self) -> None:
        if means := self._means.pop():
            self._logger.write(Scalars(self._step, 0.0, means))

    def close(self) -> None:
        self.print_means()
        self._logger.close()


def _is_tracer(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _call_on_host(function: Callable[..., None], arguments: list[Any], ordered: bool) -> None:
    """Each operand of a callback costs more than logging does, so there is one for each dtype."""
    constants = [None if _is_tracer(argument) else np.array(argument) for argument in arguments]
    shapes = list(map(np.shape, arguments))
    indices_by_dtype: dict[Any, list[int]] = {}
    for index, argument in enumerate(arguments):
        if _is_tracer(argument):
            indices_by_dtype.setdefault(argument.dtype, []).append(index)
    groups = list(indices_by_dtype.values())

    def unpack_and_call(*buffers: Any) -> None:
        unpacked = list(constants)
        for indices, buffer in zip(groups, map(to_array, buffers)):
            offset = 0
            for index in indices:
                size = math.prod(shapes[index])
                unpacked[index] = buffer[offset : offset + size].reshape(shapes[index])
                offset += size
        function(*unpacked)

    buffers = [jax.numpy.concatenate([arguments[i].ravel() for i in group]) for group in groups]
    jax.debug.callback(unpack_and_call, *buffers, ordered=ordered)
