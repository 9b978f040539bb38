import io
import sys

import pytest

from safelog import Logger, SafelogWarning
from safelog.sinks import ConsoleSink

LONG_KEY = "k" * 90


@pytest.fixture(params=[True, False], ids=["terminal", "batch"])
def capture_output(request, monkeypatch):
    """A function that logs rows and returns the console output."""

    def log_rows(*rows, interval=None):
        stdout = io.StringIO()
        stdout.isatty = lambda: request.param
        monkeypatch.setattr(sys, "stdout", stdout)
        with Logger(sinks=[ConsoleSink(interval)]) as logger:
            for step, row in enumerate(rows):
                logger.log(row, step)
        return stdout.getvalue()

    log_rows.is_terminal = request.param
    return log_rows


def test_output_is_table_on_terminal_and_plain_lines_otherwise(capture_output):
    text = capture_output({"train/loss": 0.123456, "train/n": 1234567, "fps": 2})
    if capture_output.is_terminal:
        assert "│" in text
        assert (
            text.index("fps") < text.index("train/") < text.index("  loss") < text.index("0.12346")
        )
    else:
        assert text[8:] == " step 0 | train/loss 0.12346 | train/n 1234567 | fps 2\n"


def test_output_is_throttled_and_ends_with_latest_values(capture_output):
    rows = [{"loss": step} for step in range(1000)]
    text = capture_output(*rows[:500], {"rare": 42.5}, *rows[500:], interval=3600)
    assert text.count("loss") == 5
    assert "999" in text
    assert "42.5" in text


def test_keys_are_escaped_and_not_truncated(capture_output):
    text = capture_output({LONG_KEY + "A": 1, LONG_KEY + "B": 2, "[red]x": 3, "evil\x1b[2J\n": 4})
    assert all(part in text for part in ("kA", "kB", "[red]x", r"evil\x1b[2J\n"))
    assert "\x1b[2J" not in text


def test_closed_stdout_warns_once_without_raising(monkeypatch):
    logger = Logger(sinks=[ConsoleSink(0)])
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    sys.stdout.close()
    with pytest.warns(SafelogWarning, match="ConsoleSink") as caught, logger:
        for step in range(3):
            logger.log({"a": 1}, step)
    assert len(caught) == 1
