"""The destinations of records. Each sink imports its libraries when it is created."""

from safelog.records import Sink
from safelog.sinks.console import ConsoleSink
from safelog.sinks.csv import CsvSink
from safelog.sinks.jsonl import JsonlSink
from safelog.sinks.sacred import SacredSink
from safelog.sinks.tensorboard import TensorBoardSink
from safelog.sinks.video import VideoSink
from safelog.sinks.wandb import WandbSink

__all__ = [
    "ConsoleSink",
    "CsvSink",
    "JsonlSink",
    "SacredSink",
    "Sink",
    "TensorBoardSink",
    "VideoSink",
    "WandbSink",
]
