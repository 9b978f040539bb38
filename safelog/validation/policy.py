"""What a logger accepts as a value, a step and a key."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

from safelog.devices.deferral import defer_if_pending
from safelog.validation.scalars import to_float, to_step, truncate_step
from safelog.validation.step_overflow import tag_32_bit_steps


class Policy(NamedTuple):
    """The rules of a validator.

    Attributes:
        read_value: Converts one value to a float or a PendingValue, or raises InputError.
        read_step: Likewise converts a step to an int.
        is_permissive: Whether to accept what a host library would. An array is logged as its mean,
            a numeric string is parsed, a reserved or conflicting key gets a suffix, and an
            oversized config is cut with a warning.
    """

    read_value: Callable[[Any], Any]
    read_step: Callable[[Any], Any]
    is_permissive: bool


STRICT = Policy(
    read_value=defer_if_pending(to_float),
    read_step=defer_if_pending(tag_32_bit_steps(to_step)),
    is_permissive=False,
)
PERMISSIVE = STRICT._replace(
    read_step=defer_if_pending(tag_32_bit_steps(truncate_step)),
    is_permissive=True,
)
