"""The one definition of a scalar, a step and a host array.

Frameworks are recognised through `sys.modules`, never imported: a value can only be a tensor
if its framework is already loaded.
"""

from __future__ import annotations

import math
import numbers
import reprlib
import sys
from typing import Any, Callable

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError
from safelog.system.signals import reraise_user_exception, suppress

STEP_LIMIT = 2**63
_MAX_WRAPPERS = 32


def to_float(value: object) -> float:
    """Convert any scalar to a Python float.

    Args:
        value: Anything that holds one real number, such as a tensor of shape (1,) on a GPU.

    Returns:
        That number, as an exact Python float.

    Raises:
        InputError: `value` holds no real number, or several.

    Example:
        >>> to_float(torch.tensor([0.5], requires_grad=True))
        0.5
    """
    if type(value) is float:
        return value
    number = to_number(value)
    try:
        return float(number)
    except OverflowError as error:
        reraise_user_exception(error)
        raise InputError("expected a number that fits a float, got a larger integer") from None


def to_step(value: object) -> int:
    """Return the whole number that `value` holds, as a Python int."""
    if type(value) is int and -STEP_LIMIT <= value < STEP_LIMIT:
        return value
    try:
        number = to_number(value)
    except InputError:
        number = math.nan
    if not (-STEP_LIMIT <= number < STEP_LIMIT and number == int(number)):
        raise InputError(
            f"expected a whole number of 64 bits as the step, got {describe_value(value)}"
        )
    return int(number)


def truncate_step(value: object) -> int:
    """Read a step as torch's writer does: None is 0, and a fraction is truncated."""
    with suppress(ValueError, OverflowError):
        value = 0 if value is None else math.trunc(to_number(value))
    return to_step(value)


def to_weight(value: object) -> float:
    with suppress(InputError):
        if 0 <= (number := to_float(value)) < math.inf:
            return number
    raise InputError(f"expected a finite weight of 0 or more, got {describe_value(value)}")


def to_count(name: str, value: object, minimum: int) -> int:
    """Return the option `name` as a Python int of `minimum` or more."""
    with suppress(InputError):
        if (number := to_step(value)) >= minimum:
            return number
    raise InputError(
        f"expected a whole number of {minimum} or more as {name}, got {describe_value(value)}"
    )


def to_number(value: Any) -> int | float:
    """Like `to_float`, but a value of an integer or boolean type stays an int."""
    if reader := FAST_READERS.get(type(value)) or _register_reader(type(value)):
        try:
            number = reader(value)
            if type(number) is float or type(number) is int:
                return number
        except Exception as error:  # The general conversion raises a descriptive InputError.
            reraise_user_exception(error)
    try:
        for _ in range(_MAX_WRAPPERS):
            if type(value) is float or type(value) is int:
                return value
            value = _unwrap_scalar(value)
    except InputError:
        raise
    except Exception as error:  # Each framework has its own errors for a value with no data.
        reraise_user_exception(error)
        raise _create_read_error(value, error) from error
    raise InputError(f"expected one real number, got {describe_value(value)}")


def to_array(value: Any) -> NDArray[Any]:
    """Return `value` as a numpy array on the host, sharing its memory where it can.

    The dtype is kept, except that floats which numpy lacks (bfloat16, float8) become float32.
    The result can hold strings or objects: the caller decides what it accepts.
    """
    if type(value) is np.ndarray and value.dtype.kind != "V":
        return value
    if np.ma.is_masked(value):
        raise InputError("expected plain data, got masked values; use .filled() or .compressed()")
    _refuse_tracer(value)
    _register_reader(type(value))
    value = _get_local_tensor(value)
    try:
        if is_instance(value, "torch", "Tensor"):
            array = _torch_to_array(value)
        elif is_instance(value, "tensorflow", "Tensor"):
            array = np.asarray(value.numpy())
        else:
            array = np.asarray(value.get() if is_instance(value, "cupy", "ndarray") else value)
    except Exception as error:
        reraise_user_exception(error)
        raise _create_read_error(value, error) from error
    is_exotic_number = array.dtype.type.__module__ == "ml_dtypes"
    return array.astype(np.float32) if is_exotic_number else array


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` for a class of a framework that may not be loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def describe_value(value: Any) -> str:
    """Describe `value` briefly, for an error message."""
    value_type = type(value).__name__
    shape = getattr(value, "shape", None)
    if isinstance(shape, tuple) and not isinstance(value, np.generic):
        return (
            f"{value_type} of shape {tuple(shape)} and dtype {getattr(value, 'dtype', 'unknown')}"
        )
    return "None" if value is None else f"{value_type} {reprlib.repr(value)}"


def _unwrap_scalar(value: Any) -> Any:
    """Remove one wrapper from `value`, to get closer to a Python int or float."""
    if isinstance(value, (np.ndarray, np.generic)):
        if np.ma.is_masked(value):
            raise InputError("expected one real number, got a masked value; skip it or fill it")
        if value.dtype.kind in "cmMSU":
            raise InputError(f"expected one real number, got {describe_value(value)}")
        if isinstance(value, np.floating):
            return float(value)  # A longdouble's item() is a longdouble again.
    elif isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, (list, tuple)):
        _check_single(value, len(value))
        return value[0]
    if hasattr(value, "shape"):
        _refuse_tracer(value)
        _check_single(value, math.prod(value.shape))
        value = _get_local_tensor(value)
        return value.item() if hasattr(value, "item") else to_array(value)
    if hasattr(value, "__float__") and not isinstance(value, complex):
        return float(value)
    advice = "; convert it with float(), or log it as text" if isinstance(value, str) else ""
    raise InputError(f"expected one real number, got {describe_value(value)}{advice}")


def _check_single(value: object, size: int) -> None:
    if size != 1:
        advice = (
            "for a value at each of many steps use Logger.log_series, for many values of one key "
            "Aggregator.extend, and for their distribution Logger.log_histogram"
            if size
            else "leave the key out when there is nothing to log"
        )
        raise InputError(f"expected one real number, got {describe_value(value)}; {advice}")


def _refuse_tracer(value: object) -> None:
    if is_instance(value, "jax.core", "Tracer"):
        raise InputError(
            "this is a JAX tracer, which has no value yet; inside jit, scan or vmap, log with "
            "safelog.adapters.jax.SeedLogger"
        )


def _get_local_tensor(value: Any) -> Any:
    """Refuse a DTensor of which this rank has only a part: `item()` would give that part."""
    if not (hasattr(value, "placements") and is_instance(value, "torch", "Tensor")):
        return value
    if value.device_mesh.size() > 1 and not all(p.is_replicate() for p in value.placements):
        raise InputError("this rank has only a part of the DTensor; use its .full_tensor()")
    return value.to_local()


def _create_read_error(value: object, error: Exception) -> InputError:
    reason = str(error).strip().partition("\n")[0]
    return InputError(f"can't read the data of this {type(value).__name__}: {reason}")


def _torch_to_array(tensor: Any) -> NDArray[Any]:
    torch = sys.modules["torch"]
    tensor = tensor.detach().cpu()
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float64):
        tensor = tensor.float()
    array: NDArray[Any] = tensor.resolve_conj().resolve_neg().numpy()
    return array


def _read_array(array: Any) -> Any:
    if array.dtype.kind not in "biuf":
        raise TypeError
    return array.item()


def _read_tensor(tensor: Any) -> Any:
    if tensor.is_cuda:
        raise TypeError
    return tensor.item()


def _read_jax_array(array: Any) -> Any:
    if not array.is_ready():
        raise TypeError
    return _read_array(np.asarray(array))


def _register_reader(value_type: type) -> Callable[[Any], Any] | None:
    """Add torch's or JAX's array class to the fast readers, the first time that it is seen."""
    torch = sys.modules.get("torch")
    if torch and value_type in (torch.Tensor, torch.nn.Parameter):
        FAST_READERS[value_type] = _read_tensor
    elif value_type.__module__.startswith("jaxlib"):
        FAST_READERS[value_type] = _read_jax_array
    return FAST_READERS.get(value_type)


FAST_READERS: dict[type, Callable[[Any], Any]] = {
    **dict.fromkeys([float, *(np.dtype(code).type for code in np.typecodes["Float"])], float),
    **dict.fromkeys([int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])], int),
    **dict.fromkeys([bool, np.bool_], bool),
    np.ndarray: _read_array,
}
"""For each common type, a function that gives a value's Python number at once, or raises.

A reader never waits for JAX or CUDA, and `float` of its result refuses what `to_number` refuses.
"""
