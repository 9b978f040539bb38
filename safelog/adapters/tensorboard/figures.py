"""matplotlib figures as images."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError, import_extra


def render_figure(figure: Any, close: bool) -> NDArray[np.uint8]:
    if figure is None:  # matplotlib would draw a blank one.
        raise InputError("expected a matplotlib figure, got None")
    canvas = import_extra("matplotlib.backends.backend_agg", "results").FigureCanvasAgg(figure)
    canvas.draw()
    if close and "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close(figure)
    return np.array(canvas.buffer_rgba())[..., :3]
