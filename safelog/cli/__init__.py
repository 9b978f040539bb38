"""The `safelog` command."""

from __future__ import annotations

import os
import sys
import warnings
from typing import Sequence

from safelog.cli.arguments import print_error
from safelog.cli.parser import make_parser
from safelog.errors import SafelogError, SafelogWarning


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(make_parser().parse_args(arguments))
    command = options.pop("command")
    with warnings.catch_warnings():
        warnings.simplefilter("always", SafelogWarning)
        warnings.showwarning = lambda message, *_, **__: print_error(f"warning: {message}")
        try:
            command(**options)
            sys.stdout.flush()
        except BrokenPipeError:  # As with `safelog ls | head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (SafelogError, OSError, UnicodeError) as error:
            print_error(str(error))
            return 1
        except KeyboardInterrupt:
            return 130
    return 0
