"""Joining rollouts into arrays, with errors that name the field, the item and both shapes.

Items may be lists, object arrays, LazyFrames, tensors on any device, or nested dicts of them.
Results are numpy arrays of the items' dtype, never object arrays.
"""

from safelog.arrays.axes import conform
from safelog.arrays.join import concat, pad, stack

__all__ = ["concat", "conform", "pad", "stack"]
