"""Parsers for the arguments that are not plain strings or numbers."""

from __future__ import annotations

import argparse
import re
import sys
from typing import Any, NoReturn

from safelog.system.terminal import to_printable


def print_error(message: str) -> None:
    print(f"safelog: {to_printable(message)}", file=sys.stderr)


def parse_step(text: str) -> float | str:
    number = re.sub("[kKmMgG]$", lambda unit: f"e{3 + 3 * 'kmg'.index(unit[0].lower())}", text)
    try:
        return text if text == "last" else float(number)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a step such as 50k, got {text!r}") from None


def parse_limit(text: str) -> float | None:
    return None if text == "auto" else float(parse_step(text))


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # Read -1e3 as a number.

    def error(self, message: str) -> NoReturn:
        print_error(f"{message} (see {self.prog} --help)")
        raise SystemExit(2)


class ConditionAction(argparse.Action):
    """Collects NAME=VALUE conditions. If a name is given twice, either value matches."""

    def __call__(self, parser: Any, options: Any, text: Any, flag: Any = None) -> None:
        name, separator, value = text.partition("=")
        if not (name and separator):
            parser.error(f"expected {self.metavar} after {flag}, got {text!r}")
        vars(options).setdefault(self.dest, {}).setdefault(name, []).append(value)


class LabelAction(argparse.Action):
    """Collects OLD=NEW pairs.

    OLD may contain `=`, as in `ppo, lr=0.1`. If NEW contains `=`, separate the two with `=>`.
    """

    def __call__(self, parser: Any, options: Any, text: Any, flag: Any = None) -> None:
        old, separator, new = text.rpartition("=>" if "=>" in text else "=")
        if not separator:
            parser.error(f"expected {self.metavar} after {flag}, got {text!r}")
        vars(options).setdefault(self.dest, {})[old] = new
