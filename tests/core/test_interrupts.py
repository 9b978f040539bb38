"""Signal handlers that raise or log, wherever Python can run them."""

import ast
import builtins
import functools
import importlib
import itertools
import re

import numpy as np
import pytest

from safelog import Aggregator, Logger
from tests.interrupting import call_with_signal, interrupt_at_each_point
from tests.support import ROOT, MemorySink, run_python

pytest.importorskip("resource")
# An interrupt can occur between creating a temporary directory and the `with` that removes it.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

CALLS = {
    "nested": lambda logger, step: logger.log({"a": {"b": [np.float32(step)]}}, np.int8(1) * 1.0),
    "new key": lambda logger, step: logger.log({f"key {step}": step}, step),
    "text": lambda logger, step: logger.log_text("text", "words", step),
    "histogram": lambda logger, step: logger.log_histogram("weights", [1, 2], step),
    "config": lambda logger, step: logger.log_config({"lr": np.float32(step)}),
    "flush": lambda logger, step: logger.flush(),
}


@pytest.mark.parametrize("name", CALLS)
def test_signal_handler_exception_propagates_to_caller(name):
    sink = MemorySink()
    with Logger(sinks=[sink]) as logger:
        CALLS[name](logger, -1)
        assert interrupt_at_each_point(functools.partial(CALLS[name], logger)) > 5
        logger.log({"after": 1}, 0)
    assert len(set(sink.points)) == len(sink.points)
    assert sink.points[-1] == ("after", 0, 1)


def test_point_from_signal_handler_does_not_reenter_sink():
    class NonReentrantSink(MemorySink):
        is_writing = False

        def write(self, record):
            assert not self.is_writing
            self.is_writing = True
            super().write(record)
            self.is_writing = False

    for point_index in itertools.count():
        sink = NonReentrantSink()
        with Logger(sinks=[sink]) as logger:
            calls = [functools.partial(logger.log, {"a": step}, step) for step in (1, 2)]
            if not call_with_signal(*calls, point_index):
                break
            assert sorted(sink.points) == [("a", 1, 1), ("a", 2, 2)]
    assert point_index > 5


@pytest.mark.parametrize(
    "initial_count", [0, 255]
)  # After 255 calls, the next one summarises them.
def test_interrupted_aggregator_counts_each_value_at_most_once(initial_count):
    aggregators = []

    def add_value(_):
        aggregators[-1].add({"a": 1000})

    def create_aggregator():
        aggregators.append(Aggregator({"a": "sum"}))
        for _ in range(initial_count):
            aggregators[-1].add({"a": 1})

    assert interrupt_at_each_point(add_value, create_aggregator) > 1
    assert {aggregator.pop().get("a", 0) for aggregator in aggregators} == {
        initial_count,
        initial_count + 1000,
    }


def test_exception_propagates_during_aggregator_deallocation():
    def use_and_free(_):
        Aggregator().add({"a": 1})

    assert interrupt_at_each_point(use_and_free) > 10


def test_signal_handler_can_pop_during_add_or_pop():
    for point_index in itertools.count():
        aggregator = Aggregator({"a": "sum"})
        popped = []

        def add_and_pop(aggregator=aggregator, popped=popped):
            aggregator.add({"a": 1})
            popped.append(aggregator.pop().get("a", 0))

        if not call_with_signal(add_and_pop, add_and_pop, point_index):
            break
        assert sum(popped) == 2
    assert point_index > 5


LOCK_LOOP = """
    import threading
    from safelog.system.synchronization import ReentrantLock
    from tests.interrupting import interrupt_repeatedly

    lock = ReentrantLock()

    def lock_forever():
        while True:
            lock.call(lock.call, int)

    def assert_lock_is_free():
        thread = threading.Thread(target=lock.call, args=(int,), daemon=True)
        thread.start()
        thread.join(10)
        assert not thread.is_alive()

    interrupt_repeatedly(lock_forever, 2000, check=assert_lock_is_free)
"""


def test_real_signals_never_leave_lock_acquired():
    run_python(LOCK_LOOP)


def test_logging_uses_no_lock_other_than_reentrant_lock():
    pattern = re.compile(r"threading\.(?:R?Lock|Event|Condition|Semaphore)\(")
    paths = (ROOT / "safelog").rglob("*.py")
    users = {path.name for path in paths if pattern.search(path.read_text(encoding="utf-8"))}
    # No signal handler runs in the writer daemon or in the threads of TensorBoard's server.
    assert users == {"synchronization.py", "writer_daemon.py", "live.py"}


def get_caught_classes(handler, module_path):
    """Return the exception classes that an `except` clause names, with tuple constants expanded."""
    if handler.type is None:
        return [BaseException]
    expressions = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    classes = []
    for expression in expressions:
        name = ast.unparse(expression).lstrip("*")
        if hasattr(builtins, name):
            classes.append(getattr(builtins, name))
        elif name.rpartition(".")[2].isupper():
            module_name = ".".join(module_path.relative_to(ROOT).with_suffix("").parts)
            module = importlib.import_module(module_name)
            classes += eval(name, vars(module))
    return classes


def can_suppress_user_exception(handler, module_path):
    last_statement = handler.body[-1]
    if isinstance(last_statement, ast.Raise) and last_statement.exc is None:
        return False
    names = {getattr(node, "id", getattr(node, "attr", "")) for node in ast.walk(handler)}
    if names & {"reraise_user_exception", "is_from_signal_handler"}:
        return False
    # ImportError is caught only around the import of an optional dependency.
    caught_classes = set(get_caught_classes(handler, module_path)) - {ImportError}
    return any(caught_class.__module__ == "builtins" for caught_class in caught_classes)


@pytest.mark.skipif(not hasattr(ast, "unparse"), reason="needs ast.unparse")
def test_handlers_of_builtin_exceptions_reraise_user_exceptions():
    violations = []
    for path in (ROOT / "safelog").rglob("*.py"):
        if {"results", "cli", "tensorboard_plugin.py", "writer_daemon.py"} & set(path.parts):
            continue
        source = path.read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ExceptHandler) and can_suppress_user_exception(node, path):
                violations.append(f"{path.name}:{node.lineno}")
        if "contextlib.suppress(" in source.replace("contextlib.suppress(InputError)", ""):
            violations.append(path.name)
    assert violations == []
