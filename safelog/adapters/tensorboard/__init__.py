"""A write-through replacement for torch's SummaryWriter, which doesn't require torch."""

from safelog.adapters.tensorboard.installing import install
from safelog.adapters.tensorboard.writer import SummaryWriter

__all__ = ["SummaryWriter", "install"]
