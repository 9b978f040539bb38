import enum
import gc
import math
import weakref
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import safelog
from safelog import InputError, to_float
from safelog.validation.scalars import to_array, to_step
from tests.support import MemorySink, run_python


class Level(enum.IntEnum):
    HIGH = 3


class CupyLike:
    """Has item(), and refuses numpy and float() as a CuPy array of shape (1,) does."""

    shape = (1,)

    def item(self):
        return 1.5

    def __array__(self, *args, **kwargs):
        raise TypeError("no implicit conversion")

    __float__ = __array__


class TensorFlowLike:
    """Has a shape that is no tuple, and no item()."""

    shape = [1, 1]  # noqa: RUF012

    def __array__(self, dtype=None, copy=None):
        return np.array([[1.5]], np.float32)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (True, 1.0),
        (np.bool_(False), 0.0),
        (7, 7.0),
        (Level.HIGH, 3.0),
        (np.float64(0.1), 0.1),
        (np.float32(0.1), 0.10000000149011612),
        (np.float16(65504), 65504.0),
        (np.longdouble(1.5), 1.5),
        (np.array(1.5, np.longdouble), 1.5),
        (np.uint64(2**63), 2.0**63),
        (np.array([1.5]), 1.5),
        (np.array([[1.5]]), 1.5),
        (np.array([1.5], object), 1.5),
        (np.ma.array([1.5], mask=[False]), 1.5),
        (Decimal("1.5"), 1.5),
        (Fraction(3, 2), 1.5),
        ([1.5], 1.5),
        (CupyLike(), 1.5),
        (TensorFlowLike(), 1.5),
        (-math.inf, -math.inf),
    ],
    ids=lambda value: type(value).__name__,
)
def test_real_scalar_converts_to_exact_float(value, expected):
    assert type(to_float(value)) is float
    assert to_float(value) == expected


@pytest.mark.parametrize(
    "value",
    [
        *("1.5", b"1", np.str_("1.5"), np.array("1.5"), np.array(["1.5"], object), None, object()),
        *(1j, np.complex64(1), np.array([1 + 0j]), np.timedelta64(1, "ns"), np.datetime64(1, "ns")),
        *(np.ma.masked, np.ma.array([1.5], mask=[True]), np.ones(3), np.ones(0), [], [1, 2], {1}),
        10**400,
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_values_raise_for_new_and_known_keys(value):
    with pytest.raises(InputError):
        to_float(value)
    logger = safelog.Logger(sinks=[MemorySink()])
    aggregator = safelog.Aggregator()
    for add in (lambda row: logger.log(row, 0), aggregator.add):
        add({"x": 1.0})
        with pytest.raises(InputError, match="'x'"):
            add({"x": value})


@pytest.mark.filterwarnings("error")
def test_torch_values_are_exact(torch):
    for number in (131072.0, 2.0**-30):
        assert to_float(torch.tensor(number, dtype=torch.bfloat16)) == number
    assert to_float(torch.tensor(448.0).to(torch.float8_e4m3fn)) == 448
    assert to_float(torch.ones(1, 1, requires_grad=True) * 3) == 3
    assert to_float(torch.nn.Parameter(torch.tensor(2.0))) == 2
    assert type(to_float(torch.tensor(True))) is float


def test_non_scalar_or_non_real_tensors_raise(torch):
    for value in (torch.ones((), device="meta"), torch.tensor(1j), torch.ones(0), torch.ones(2)):
        with pytest.raises(InputError):
            to_float(value)


def test_jax_scalars_are_exact_and_complex_or_traced_values_raise(jax):
    assert to_float(jax.numpy.array([131072.0], "bfloat16")) == 131072
    assert to_float(np.asarray(jax.numpy.array(2.0**-30, "bfloat16"))[()]) == 2.0**-30
    assert to_float(jax.numpy.array(448, "float8_e4m3fn")) == 448
    assert to_array(jax.numpy.ones(2, "bfloat16")).dtype == np.float32
    for invalid_call in (lambda: to_float(jax.numpy.array(1j)), lambda: jax.jit(to_float)(1.0)):
        with pytest.raises(InputError):
            invalid_call()


def test_tensor_is_captured_at_call_and_graph_is_freed(torch):
    sink = MemorySink()
    aggregator = safelog.Aggregator()
    logger = safelog.Logger(sinks=[sink])
    weight = torch.ones(1, requires_grad=True)
    for step in range(2):
        loss = (weight * 2).sum()
        logger.log({"loss": loss}, step)
        aggregator.add({"loss": loss})
        loss.backward()
        loss.detach().add_(5)
        loss_reference = weakref.ref(loss)
        del loss
        gc.collect()
        assert loss_reference() is None
    assert sink.points == [("loss", 0, 2.0), ("loss", 1, 2.0)]
    assert aggregator.pop() == {"loss": 2.0}
    assert weight.grad == 4


@pytest.mark.parametrize(
    "step", [100_000, 1e5, np.int32(100_000), np.array([1e5]), Decimal(100_000)]
)
def test_integral_number_is_accepted_as_step(step):
    assert type(to_step(step)) is int
    assert to_step(step) == 100_000


def test_large_step_keeps_full_precision():
    assert to_step(np.int64(2**62 + 1)) == 2**62 + 1


@pytest.mark.parametrize("step", [1.5, math.nan, math.inf, 2**63, "1", None, np.ones(2)])
def test_invalid_steps_raise(step):
    with pytest.raises(InputError, match="whole number"):
        to_step(step)


def test_errors_subclass_safelog_error():
    assert issubclass(InputError, ValueError)
    errors = (InputError, safelog.WriteError, safelog.MissingExtraError)
    assert all(issubclass(error, safelog.SafelogError) for error in errors)


def test_import_loads_no_heavy_module_and_host_values_start_no_thread(tmp_path):
    code = """
        import sys, threading, safelog
        heavy = {"torch", "jax", "sacred", "av", "pandas", "tensorboard", "rich", "PIL"}
        assert not heavy & set(sys.modules)
        safelog.video.grid
        safelog.arrays.stack
        safelog.read
        assert not heavy & set(sys.modules)
        safelog.Logger(sys.argv[1]).log({"a": 1}, 0)
        print(threading.active_count(), "torch" in sys.modules)
    """
    assert run_python(code, tmp_path).stdout.splitlines()[-1] == "1 False"
