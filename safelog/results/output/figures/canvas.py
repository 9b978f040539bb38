"""What all figures share: their style, grid of panels, legend and file."""

from __future__ import annotations

import contextlib
import math
import textwrap
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

from safelog.errors import InputError, import_extra
from safelog.results.loading.names import check_names_exist
from safelog.system.files import StrPath, write_atomically
from safelog.system.terminal import to_printable

_FORMATS = ("png", "pdf", "svg")
# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
MAX_PANELS = 200
_DASHES = ("-", "--", ":", "-.")
_MAX_INCHES = 100
_STYLE = {
    "text.parse_math": True,  # For the ticks of a logarithmic axis.
    "text.usetex": False,
    "pdf.fonttype": 42,  # Conferences refuse Type 3 fonts.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
}


class Canvas:
    """One figure. Its options are checked at once, so that mistakes show before runs are read."""

    def __init__(
        self,
        file: StrPath | None,
        size: Sequence[float] | None,
        title: str | None,
        has_caption: bool,
        colours: Mapping[str, str] | None,
    ) -> None:
        self._file = None if file is None else Path(file)
        self._size = size
        self._title = title
        self._has_caption = has_caption
        self._colours = dict(colours or {})
        if file is not None and Path(file).suffix[1:].lower() not in _FORMATS:
            raise InputError(f"expected a file ending in .png, .pdf or .svg, got {str(file)!r}")
        if size is not None and not (len(size) == 2 and all(1 <= s <= _MAX_INCHES for s in size)):
            raise InputError(f"expected a width and a height of 1 to 100 inches, got {size}")
        self._matplotlib = import_extra("matplotlib", "results")
        for colour in self._colours.values():
            if not self._matplotlib.colors.is_color_like(colour):
                raise InputError(f"expected a colour such as red or #0072B2, got {colour!r}")

    def choose_styles(self, methods: Sequence[str]) -> dict[str, dict[str, Any]]:
        check_names_exist(self._colours, methods, "there is no method {!r} to colour")
        styles = {}
        for index, method in enumerate(methods):
            dash, colour = divmod(index, len(COLOURS))
            chosen = self._colours.get(method, COLOURS[colour])
            styles[method] = {"color": chosen, "linestyle": _DASHES[dash % len(_DASHES)]}
        return styles

    @contextlib.contextmanager
    def create_panels(
        self, count: int, columns: int, panel_size: tuple[float, float]
    ) -> Iterator[Any]:
        """Yield the panels. The figure is `self.figure`, and is saved at the end."""
        from matplotlib.figure import Figure

        if count > MAX_PANELS:
            raise InputError(f"a figure has at most {MAX_PANELS} panels, not {count}; see --where")
        rows = math.ceil(count / columns)
        width, height = self._size or (panel_size[0] * columns + 0.3, panel_size[1] * rows + 0.9)
        font_size = min(10.0, max(5.0, 2.5 + 3.2 * min(width / columns, 1.4 * height / rows)))
        self.font_size = font_size
        self._width = width
        with self._matplotlib.rc_context({**_STYLE, "font.size": font_size}):
            self.figure = Figure(figsize=(width, height), layout="constrained")
            yield [self.figure.add_subplot(rows, columns, index + 1) for index in range(count)]
            if self._title:
                self.figure.suptitle(self.wrap_text(self._title, 0.8))
            if self._file is not None:
                file_format = self._file.suffix[1:].lower()
                with write_atomically(self._file) as temporary_path:
                    self.figure.savefig(temporary_path, format=file_format, dpi=200)

    def wrap_text(self, text: str, fraction: float = 1) -> str:
        """Break text into lines that fit this fraction of the width. Dollar signs stay text."""
        lines = textwrap.fill(to_printable(text), max(8, self._count_characters(fraction)))
        return lines.replace("$", r"\$")

    def add_legend(self, styles: dict[str, dict[str, Any]], caption: str) -> None:
        from matplotlib.lines import Line2D

        if not (styles or self._has_caption):
            return
        names = [self.wrap_text(name, 0.8) for name in styles]
        max_columns = max(1, self._count_characters(1) // (max(map(len, names), default=0) + 8))
        legend = self.figure.legend(
            [Line2D([], [], linewidth=2, **style) for style in styles.values()],
            ["-"] * len(names),  # Set below, since a legend drops labels that start with "_".
            title=self.wrap_text(caption, 1.15) if self._has_caption else None,
            title_fontsize="small",
            loc="outside lower center",
            ncols=math.ceil(len(names) / math.ceil(len(names) / max_columns)) if names else 1,
            frameon=False,
        )
        for text, name in zip(legend.get_texts(), names):
            text.set_text(name)

    def _count_characters(self, fraction: float) -> int:
        return int(fraction * self._width * 72 / (0.6 * self.font_size))


def draw_curve(axes: Any, positions: Any, summary: Any, style: dict[str, Any]) -> None:
    """Draw a centre and its band, from the rows centre, low and high."""
    axes.plot(positions, summary[0], marker="o" if len(positions) == 1 else "", **style)
    axes.fill_between(positions, *summary[1:], color=style["color"], alpha=0.18, linewidth=0)
    axes.margins(x=0.01)


def format_step_axis(axes: Any) -> None:
    from matplotlib.ticker import EngFormatter, MaxNLocator

    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if axes.get_xscale() == "linear":
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
