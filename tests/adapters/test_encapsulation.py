"""Only the kit may use private attributes of the core. The import contracts can't check this."""

import ast

import pytest

import safelog
from safelog.adapters import kit
from tests.support import ROOT

ADAPTERS = ROOT / "safelog" / "adapters"
CORE_CLASSES = [
    safelog.Aggregator,
    safelog.Logger,
    kit.AdapterLogger,
    kit.HostLogger,
    kit.AveragingLogger,
]
PRIVATE_NAMES = {
    name
    for core_class in CORE_CLASSES
    for name in dir(core_class())
    if name.startswith("_") and not name.startswith("__")
}


def find_private_accesses(source):
    """Return the uses of PRIVATE_NAMES, except on `self` in a class that isn't a core subclass."""
    tree = ast.parse(source)
    classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    local_names = {node.name for node in classes}
    base_names = {
        prefix + core_class.__name__
        for core_class in CORE_CLASSES
        for prefix in ("", "kit.", "safelog.")
    } - local_names
    subclass_nodes = {
        node
        for class_node in classes
        if base_names.intersection(map(ast.unparse, class_node.bases))
        for node in ast.walk(class_node)
    }
    return [
        ast.unparse(node)
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and node.attr in PRIVATE_NAMES
        and (ast.unparse(node.value) != "self" or node in subclass_nodes)
    ]


def test_adapters_use_no_private_attribute_of_core():
    paths = [path for path in ADAPTERS.rglob("*.py") if path.parent != ADAPTERS / "kit"]
    assert paths
    accesses = {path: find_private_accesses(path.read_text("utf-8")) for path in paths}
    assert {path: names for path, names in accesses.items() if names} == {}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("self._logger._dispatcher.sinks", ["self._logger._dispatcher"]),
        ("class A(HostLogger):\n def f(self): self._lock", ["self._lock"]),
        ("class A:\n def f(self): self._lock", []),
    ],
)
def test_private_access_is_detected(source, expected):
    assert find_private_accesses(source) == expected
