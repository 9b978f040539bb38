"""The `file_writer` through which torch's own code, and some users, add protobuf messages."""

from __future__ import annotations

import time
from typing import Any

from safelog.adapters.kit import HostLogger
from safelog.formats.event_schema import load_message_classes
from safelog.formats.summaries import RawEvent


class FileWriter:
    def __init__(self, logger: HostLogger, directory: str) -> None:
        self._logger = logger
        self._directory = directory
        self.flush = logger.drain
        self.close = logger.close

    def get_logdir(self) -> str:
        return self._directory

    def add_event(self, event: Any, step: Any = None, walltime: float | None = None) -> None:
        event.wall_time = time.time() if walltime is None else walltime
        if step is not None:
            event.step = int(step)
        self._logger.write(RawEvent(event.SerializeToString()))

    def add_summary(
        self, summary: Any, global_step: Any = None, walltime: float | None = None
    ) -> None:
        event = load_message_classes().Event()
        # Copy via bytes, since tensorboardX and TensorFlow have Summary classes of their own.
        event.summary.ParseFromString(summary.SerializeToString())
        self.add_event(event, global_step, walltime)

    def add_graph(self, graph_profile: Any, walltime: float | None = None) -> None:
        graph, timings = graph_profile
        self.add_onnx_graph(graph, walltime)
        metadata = {"tag": "step1", "run_metadata": timings.SerializeToString()}
        self.add_event(load_message_classes().Event(tagged_run_metadata=metadata), None, walltime)

    def add_onnx_graph(self, graph: Any, walltime: float | None = None) -> None:
        event = load_message_classes().Event(graph_def=graph.SerializeToString())
        self.add_event(event, None, walltime)

    add_openvino_graph = add_onnx_graph
