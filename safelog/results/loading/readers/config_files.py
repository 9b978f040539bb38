"""A host's config file, in JSON, YAML or lines of text. Nothing in it is run or unpickled."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from safelog.errors import InputError, import_extra
from safelog.results.loading.readers import source
from safelog.results.loading.readers.event_config import read_text_value
from safelog.results.loading.readers.json_document import read_object

MAX_YAML_BYTES = 16 << 20
MAX_YAML_VALUES = 1_000_000


def read_config_file(path: Path) -> dict[str, Any]:
    """Return the file's entries. A missing file gives none, and a damaged one gives a warning."""
    try:
        if not path.is_file():
            return {}
        if path.suffix == ".txt":
            lines = [line.partition(":") for line in source.read_text(path).splitlines()]
            return {name: read_text_value(text) for name, colon, text in lines if colon}
        return read_object(path) if path.suffix == ".json" else _read_yaml(path)
    except (InputError, OSError) as error:
        source.report_damage(path, str(error))
        return {}


def _read_yaml(path: Path) -> dict[str, Any]:
    yaml = import_extra("yaml", "results")
    if path.stat().st_size > MAX_YAML_BYTES:
        raise InputError(f"the limit for a YAML file is {MAX_YAML_BYTES >> 20} MiB")
    try:
        # Only the syntax tree is built, so a tag such as !!python/object constructs nothing.
        tree = yaml.compose(source.read_text(path), yaml.SafeLoader)
        if tree and _count_values(tree, {}) > MAX_YAML_VALUES:
            raise InputError(f"with its aliases, it has over {MAX_YAML_VALUES:,} values")
        config = _to_data(tree) if tree else {}
    except (yaml.YAMLError, RecursionError, ValueError, LookupError) as error:
        raise InputError(f"it can't be read as YAML: {' '.join(str(error).split())}") from None
    if not isinstance(config, dict):
        raise InputError("expected a mapping of settings")
    return config


def _list_children(node: Any) -> list[Any]:
    if node.id == "mapping":
        return [child for pair in node.value for child in pair]
    return [] if node.id == "scalar" else list(node.value)


def _count_values(node: Any, counts: dict[int, int]) -> int:
    if id(node) not in counts:
        counts[id(node)] = 1 + sum(_count_values(child, counts) for child in _list_children(node))
    return counts[id(node)]


def _to_data(node: Any) -> Any:
    tag = node.tag.rpartition("tag:yaml.org,2002:")[2]
    if node.id == "scalar":
        if tag in ("int", "float", "bool", "null"):
            return getattr(_get_constructor(), f"construct_yaml_{tag}")(node)
        return node.value or ("" if tag == "str" else tag)
    items = list(map(_to_data, _list_children(node)))
    if node.id == "mapping":
        # Two objects with the same attributes may differ in their class.
        entries = dict(zip(map(str, items[::2]), items[1::2]))
        is_plain = tag == "map" or node.start_mark.index == 0
        return entries if is_plain else {"class": tag, **entries}
    if tag.endswith("OrderedDict") and items:  # As rl-zoo writes its files.
        pairs = items[0] if type(items[0]) is list else []
        return {str(pair[0]): pair[1] for pair in pairs if type(pair) is list and len(pair) == 2}
    return items if tag in ("seq", "python/tuple") else [tag, *items]


@functools.lru_cache(maxsize=None)
def _get_constructor() -> Any:
    return import_extra("yaml.constructor", "results").SafeConstructor()
