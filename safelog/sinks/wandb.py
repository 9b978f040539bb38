"""Weights & Biases."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any, Mapping

from safelog.errors import import_extra
from safelog.formats import jsonl
from safelog.records import Config, Histogram, Image, Record, Scalars, Sink, Text, Video
from safelog.sinks.jsonl import JsonlSink
from safelog.sinks.wandb_rows import STEP_KEY, WandbStepTracker

_MAX_BUCKETS = 512


class WandbSink(Sink):
    """Logs to a run of Weights & Biases, which the caller must finish.

    W&B drops a step that goes back and overwrites one that repeats. Such a point takes W&B's
    next free step, so every row also holds its true step as `global_step`, the default x-axis.

    Args:
        run: The return value of `wandb.init`.

    Example:
        >>> logger = Logger(sinks=[WandbSink(wandb.init())])
    """

    stores = frozenset({"scalar", "mp4", "image", "histogram", "text"})

    def __init__(self, run: Any) -> None:
        self._wandb = import_extra("wandb", "wandb")
        self._run = run
        self._directory = Path(run.dir)
        self._config: dict[str, Any] = {}
        self._step_tracker = WandbStepTracker.get_or_create(run)
        run.define_metric("*", step_metric=STEP_KEY)

    def write(self, record: Record) -> None:
        if isinstance(record, Scalars):
            self._log_values(record.values, record.step)
        elif isinstance(record, Config):
            # Keep the run's entries, since the record's may be masked. Update those set here.
            changed = {k: v for k, v in record.values.items() if self._config.get(k, v) != v}
            self._run.config.setdefaults(record.values)
            self._run.config.update(changed, allow_val_change=True)
            self._config = record.values
        elif isinstance(record, (Text, Histogram, Image, Video)):
            self._log_values({record.key: self._to_wandb(record)}, record.step)

    def close(self) -> None:
        if not getattr(self._run, "_is_finished", False):
            self._step_tracker.end_row()

    def for_worker(self) -> Sink:
        """A worker can't share the run, so its scalars go to a file that W&B uploads with it."""
        return JsonlSink.create_for_worker(self._directory / jsonl.NAME)

    def _log_values(self, values: Mapping[str, Any], step: int) -> None:
        if values.get(STEP_KEY, step) != step:  # The user's own metric of that name.
            values = {f"{k}_" if k == STEP_KEY else k: v for k, v in values.items()}
        self._run.log(dict(values), step=step)

    def _to_wandb(self, record: Text | Histogram | Image | Video) -> Any:
        if isinstance(record, Text):
            return record.text
        if isinstance(record, Histogram):
            merge_factor = -(-len(record.counts) // _MAX_BUCKETS)
            starts = range(0, len(record.counts), merge_factor)
            counts = [sum(record.counts[start : start + merge_factor]) for start in starts]
            edges = [*record.edges[:-1:merge_factor], record.edges[-1]]
            return self._wandb.Histogram(np_histogram=(counts, edges))
        if isinstance(record, Image):
            import PIL.Image

            return self._wandb.Image(PIL.Image.open(io.BytesIO(record.png)))
        return self._wandb.Video(str(record.mp4), format="mp4")
