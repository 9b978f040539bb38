"""A drop-in for tensorboardX's SummaryWriter: new runs share charts with existing ones."""

from safelog.adapters.tensorboard.x_writer import SummaryWriter

__all__ = ["SummaryWriter"]
