"""Records specific to TensorBoard: subruns, hyperparameter tables and raw histograms."""

from __future__ import annotations

import sys
import time
from array import array
from typing import Any, Callable, Mapping, NamedTuple

from safelog.adapters.kit import HostLogger
from safelog.config.serialization import flatten_config, serialize_config
from safelog.errors import InputError
from safelog.formats import hparams, summaries
from safelog.formats.event_schema import load_message_classes
from safelog.formats.summaries import RawEvent, StyledScalars
from safelog.records import Media, Record, Scalars, Sink, Video
from safelog.sinks.tensorboard import Subrun
from safelog.validation.scalars import to_float, truncate_step


class Curve(NamedTuple):
    key: str  # The name in warnings.
    chart: str
    subdirectory: str
    points: array[float]  # The time, step and value of each point, interleaved.


class PreviewSink(Sink):
    """Writes a video's GIF to a SummaryWriter, either torch's or safelog's."""

    stores = frozenset({"gif"})

    def __init__(self, writer: Any) -> None:
        self._writer = writer

    def write(self, record: Record) -> None:
        if isinstance(record, Video):
            event = load_message_classes().Event.FromString(summaries.encode(record))
            if host := sys.modules.get("tensorboard.compat.proto.event_pb2"):
                event = host.Event.FromString(event.SerializeToString())  # torch checks the type.
            self._writer._get_file_writer().add_event(event, record.step)
            self._writer.flush()


def create_styled_factory(bits: int, name: Any, description: Any) -> Callable[..., Record]:
    style = bits, str(name or ""), str(description or "")
    return lambda step, timestamp, values: StyledScalars(step, timestamp, values, *style)


def log_curve(logger: HostLogger, curve: Curve, value: Any, step: Any, wall_time: Any) -> None:
    """Log one of several curves that share a chart."""

    def create_record(step: int, timestamp: float, values: dict[str, float]) -> Record:
        for number in values.values():
            curve.points.extend((timestamp, step, number))
        # A nested mapping's keys keep their suffix after `curve.key`.
        values = {curve.chart + key[len(curve.key) :]: number for key, number in values.items()}
        return Subrun(curve.subdirectory, Scalars(step, timestamp, values))

    logger.log_scalars({curve.key: value}, step, wall_time, create_record)


def log_hparams(
    logger: HostLogger,
    hyperparameters: Mapping[str, Any],
    metrics: Mapping[str, Any],
    domains: Any = None,
    step: Any = 0,
    subdirectory: str = "",
) -> None:
    """Write the three events that torch writes for a row of the table."""
    flat = flatten_config(serialize_config(hyperparameters))
    flat = {key: value for key, value in flat.items() if value is not None}
    step = truncate_step(step)
    now = time.time()
    for event in (
        hparams.encode_experiment_event(flat, metrics, serialize_config(domains or {}), step, now),
        hparams.encode_session_start_event(flat, step, now),
        hparams.encode_session_end_event(step, now),
    ):
        logger.write(Subrun(subdirectory, RawEvent(event)))


def log_raw_histogram(
    logger: HostLogger, tag: str, step: Any, wall_time: Any, limits: Any, counts: Any, **totals: Any
) -> None:
    def create_record(header: tuple[str, int, float], _warn: object) -> Record:
        fields = {name: to_float(total) for name, total in totals.items()}
        buckets = {"bucket_limit": map(to_float, limits), "bucket": map(to_float, counts)}
        return RawEvent(summaries.encode_raw_histogram_event(Media(*header), **buckets, **fields))

    if len(limits) != len(counts):
        raise InputError(f"got {len(limits)} limits for {len(counts)} buckets")
    logger.log_media("histogram", tag, step, wall_time, create_record)
