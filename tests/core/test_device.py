import multiprocessing
import random
import threading

import pytest

import safelog
from safelog import InputError, SafelogWarning
from safelog.adapters.tensorboard import SummaryWriter
from safelog.devices import pending_queue
from safelog.devices.pending_value import PendingValue
from safelog.records import Scalars
from safelog.system.synchronization import ReentrantLock
from safelog.validation.reporter import Reporter
from tests.support import MemorySink, read_jsonl_rows, read_tb_scalars, run_python, wait_until


class FakePendingValue(PendingValue):
    """A pending value that is ready once the test sets `ready`."""

    def __init__(self, value):
        self.value = value
        self.ready = False
        self.was_waited_for = False

    def is_ready(self):
        return self.ready

    def read(self):
        self.was_waited_for |= not self.ready
        self.ready = True
        if self.value is None:
            raise InputError("the computation failed")
        return self.value


def open_queue():
    def record_delivery(values, step):
        queue.delivered += [(key, step, value) for key, value in values.items()]

    queue = pending_queue.PendingQueue(record_delivery, Reporter().warn_of_error, ReentrantLock())
    queue.delivered = []
    return queue


@pytest.mark.parametrize("seed", range(10))
def test_order_per_key_is_kept_for_any_completion_order(seed):
    rng = random.Random(seed)
    queue = open_queue()
    pending_values = []
    logged = []
    for step in range(100):
        values = {
            key: rng.choice([FakePendingValue(step), float(step)]) for key in rng.sample("abcd", 2)
        }
        logged += [(key, step, step) for key in values]
        pending_values += [
            value for value in values.values() if isinstance(value, FakePendingValue)
        ]
        queue.put(values, step)
        for value in rng.sample(pending_values, min(len(pending_values), 5)):
            value.ready = True
    assert not any(value.was_waited_for for value in pending_values)
    assert queue.wait()
    assert sorted(queue.delivered, key=lambda point: point[0]) == sorted(logged)
    assert not queue.entries_by_key


def test_full_queue_blocks_on_oldest_value_and_drops_nothing(monkeypatch):
    monkeypatch.setattr(pending_queue, "PENDING_LIMIT", 4)
    queue = open_queue()
    values = [FakePendingValue(step) for step in range(5)]
    for step, value in enumerate(values):
        queue.put({"a": value}, step)
    assert [value.was_waited_for for value in values] == [True, False, False, False, False]
    assert len(queue.entries_by_key["a"]) == 4
    queue.wait()
    assert queue.delivered == [("a", step, step) for step in range(5)]


def test_failed_computation_drops_only_its_value():
    queue = open_queue()
    queue.put({"bad": FakePendingValue(None), "good": FakePendingValue(1)}, 0)
    with pytest.warns(SafelogWarning, match="'bad': the computation failed"):
        queue.wait()
    assert queue.delivered == [("good", 0, 1)]


def test_delivery_thread_delivers_ready_key_first_and_exits():
    queue = open_queue()
    slow = FakePendingValue(1)
    fast = FakePendingValue(2)
    queue.put({"slow": slow}, 0)
    queue.put({"fast": fast}, 1)
    queue.deliver_promptly()
    fast.ready = True
    wait_until(lambda: list(queue.delivered), [("fast", 1, 2)])
    slow.ready = True
    wait_until(lambda: any(t.name == "safelog-pending" for t in threading.enumerate()), False)
    assert len(queue.delivered) == 2


SLOW_FUNCTION_SOURCE = """
import jax, jax.numpy as jnp

@jax.jit
def compute_slowly(value):
    busy = jax.lax.fori_loop(0, 150, lambda _, a: jnp.tanh(a @ a), jnp.ones((500, 500)) * value)
    return (busy[0, 0] * value).astype(value.dtype)
"""


@pytest.fixture(scope="module")
def start_computation():
    """A function that returns a JAX array that is still being computed."""
    jax = pytest.importorskip("jax")
    namespace = {}
    exec(SLOW_FUNCTION_SOURCE, namespace)

    def start_slow_computation(value, dtype="float32"):
        result = namespace["compute_slowly"](jax.numpy.array(value, dtype))
        assert not result.is_ready()
        return result

    return start_slow_computation


def test_log_does_not_block_and_value_is_written_in_background(tmp_path, start_computation):
    with safelog.Logger(tmp_path) as logger:
        value = start_computation(3)
        logger.log({"pending": value, "host": 1}, 0)
        assert not value.is_ready()
        assert "host" in read_jsonl_rows(tmp_path / "metrics.jsonl")[0]
        wait_until(lambda: read_tb_scalars(tmp_path), {"host": [(0, 1)], "pending": [(0, 3)]})


def test_value_is_captured_before_buffer_donation(start_computation, jax):
    donate = jax.jit(lambda x: x + 1, donate_argnums=0)
    donate(jax.numpy.float32(0))
    sink = MemorySink()
    aggregator = safelog.Aggregator({"x": "last"})
    with safelog.Logger(sinks=[sink]) as logger:
        value = start_computation(3)
        logger.log({"x": value}, 0)
        aggregator.add({"x": 1.0})
        aggregator.add({"x": value})
        donate(value)
        assert value.is_deleted()
        logger.log({"x": 9}, 1)
    assert sink.points == [("x", 0, 3), ("x", 1, 9)]
    assert type(sink.points[0][2]) is float
    assert aggregator.pop() == {"x": 3}


def test_pending_values_steps_and_weights_of_mixed_dtypes_are_exact(start_computation):
    sink = MemorySink()
    aggregator = safelog.Aggregator()
    logger = safelog.Logger(sinks=[sink])
    integer = start_computation(100001, "int32")
    half = start_computation(131072, "bfloat16")
    step = start_computation(7, "int32")
    logger.log({"integer": integer, "half": half}, step)
    aggregator.add({"x": 8}, weight=step)
    aggregator.add({"x": 0})
    assert not step.is_ready()
    logger.flush()
    assert sorted(sink.points) == [("half", 7, 131072), ("integer", 7, 100001)]
    assert aggregator.pop() == {"x": 7}


def test_shape_and_dtype_errors_raise_synchronously(start_computation):
    logger = safelog.Logger(sinks=[MemorySink()])
    for bad in (start_computation(1).repeat(3), start_computation(1) * 1j):
        with pytest.raises(InputError, match="'bad'"):
            logger.log({"bad": bad}, 0)


def test_pending_nan_warns(start_computation):
    with pytest.warns(SafelogWarning, match="is nan"), safelog.Logger(
        sinks=[MemorySink()]
    ) as logger:
        logger.log({"x": start_computation(float("nan"))}, 0)


def test_add_scalar_and_record_mean_do_not_wait(tmp_path, start_computation):
    sb3 = pytest.importorskip("safelog.adapters.sb3")
    logger = sb3.configure(tmp_path, [])
    with SummaryWriter(tmp_path) as writer:
        value = start_computation(3)
        writer.add_scalar("x", value, 1)
        logger.record_mean("x", value)
        logger.record_mean("x", 5)
        assert not value.is_ready()
    assert read_tb_scalars(tmp_path) == {"x": [(1, 3)]}
    assert logger.name_to_value == {"x": 4}


def test_jax_callback_can_log_while_flush_waits(start_computation, jax):
    sink = MemorySink()
    logger = safelog.Logger(sinks=[sink])

    @jax.jit
    def log_and_increment(value):
        jax.debug.callback(lambda inner: logger.log({"inner": inner}, 0), value)
        return value + 1

    log_and_increment(jax.numpy.float32(0)).block_until_ready()
    logger.log({"outer": log_and_increment(start_computation(3))}, 0)
    logger.flush()
    jax.effects_barrier()
    assert sorted(sink.points) == [("inner", 0, 0), ("inner", 0, 3), ("outer", 0, 4)]


def test_flush_pop_and_close_in_a_jax_callback_do_not_wait_for_pending_values(jax):
    """A pending value may depend on the computation that runs the callback."""
    logger = safelog.Logger(sinks=[])
    aggregator = safelog.Aggregator()
    value = FakePendingValue(4.0)
    logger._pending.put({"a": value}, 0, 0.0, Scalars)
    aggregator._pending.put({"a": value}, 1)
    results = []

    def flush_pop_and_close():
        with pytest.warns(SafelogWarning, match="count in a later pop"):
            results.append((logger.flush(), aggregator.pop()))
        with pytest.raises(safelog.SafelogError, match="JAX callback"):
            logger.close()

    try:
        jax.jit(lambda: jax.debug.callback(flush_pop_and_close))()
        jax.effects_barrier()
        assert not value.was_waited_for
    finally:
        results.append((logger.flush(), aggregator.pop()))
    assert results == [(False, {}), (True, {"a": 4.0})]


def test_log_blocks_in_daemon_process(start_computation, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    sink = MemorySink()
    logger = safelog.Logger(sinks=[sink])
    logger.log({"x": start_computation(3)}, 0)
    assert sink.points == [("x", 0, 3)]


def test_normal_exit_writes_pending_values(tmp_path, jax):
    code = SLOW_FUNCTION_SOURCE + "import safelog, sys\nlogger = safelog.Logger(sys.argv[1])\n"
    run_python(code + "logger.log({'x': compute_slowly(jnp.float32(3))}, 0)", tmp_path)
    assert read_tb_scalars(tmp_path) == {"x": [(0, 3)]}
