"""Rendering a table as text, Markdown or LaTeX, with users' strings escaped."""

from __future__ import annotations

import math
import re
import textwrap
import unicodedata
from typing import Iterable, NamedTuple, Sequence

from safelog.system.terminal import to_printable

TABLE_FORMATS = ("text", "markdown", "latex", "csv")
BEST = "best"
NOT_WORSE = "not worse"

_MATH_COMMANDS = "pm geq leq neq approx infty Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
_LATEX = {
    **{char: "\\" + char for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{char: f"$\\{name}$" for char, name in zip("±≥≤≠≈∞ΓΔΘΛΞΠΣΦΨΩ", _MATH_COMMANDS.split())},
    # At the start of a row, LaTeX would read these as options of the previous row's `\\`.
    "[": "{[}",
    "*": "{*}",
}
_GREEK = re.compile(r"GREEK SMALL LETTER (?!OMICRON)(\w+)")
_MARKS = {
    "text": {BEST: "{} *", NOT_WORSE: "{} ~", "": "{}  "},
    "markdown": {BEST: "**{}**", NOT_WORSE: "_{}_", "": "{}"},
    "latex": {BEST: r"\textbf{{\boldmath {}}}", NOT_WORSE: r"\underline{{{}}}", "": "{}"},
}
_MARK_NAMES = {
    "text": ("A star", "a tilde"),
    "markdown": ("Bold", "italics"),
    "latex": ("Bold", "underlining"),
    "html": ("Bold", "underlining"),
}


class Number(NamedTuple):
    """A cell that safelog has formatted itself. Any other cell is a user's string."""

    text: str
    mark: str = ""


class Table(NamedTuple):
    """Rows under a header.

    Attributes:
        test: The name of the significance test, or empty if no cells are marked.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str | Number]]
    caption: str
    test: str = ""

    def format_caption(self, format: str) -> str:
        if not self.test:
            return self.caption
        best, not_worse = _MARK_NAMES[format]
        legend = f"{best} marks the best, and {not_worse} those not significantly worse"
        return f"{self.caption} {legend} ({self.test})."

    def render_text(self, format: str, has_caption: bool = True) -> str:
        escape = {"markdown": _escape_markdown, "latex": _escape_latex}.get(format, to_printable)

        def format_cell(cell: str | Number) -> str:
            if isinstance(cell, str):
                return escape(to_printable(cell))
            text = _format_latex_number(cell.text) if format == "latex" else cell.text
            return _MARKS[format][cell.mark].format(text) if self.test else text

        alignments = "".join("<" if isinstance(cell, str) else ">" for cell in self.rows[0])
        header, *body = [list(map(format_cell, row)) for row in (self.header, *self.rows)]
        caption = escape(to_printable(self.format_caption(format)))
        if format == "latex":
            return _render_latex(header, body, alignments, caption if has_caption else None)
        if format == "markdown":
            rule = ["---" if alignment == "<" else "---:" for alignment in alignments]
            text = "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *body])
        else:
            if self.test:  # Align each header with its numbers, which are followed by a mark.
                header = [n + "  " if a == ">" else n for n, a in zip(header, alignments)]
            text = align_columns([header, *body], alignments)
            caption = textwrap.fill(caption, 110)
        return f"{text}\n{caption}\n" if has_caption else text


class Rounding:
    """One number of decimals for all the values, so that the columns line up.

    The smallest scale gets `digits` significant digits, or two if it is tiny beside the largest.
    """

    def __init__(self, scales: Iterable[float], digits: int) -> None:
        sizes = [abs(scale) for scale in scales if math.isfinite(scale) and scale] or [1]
        smallest, largest = (math.floor(math.log10(size)) for size in (min(sizes), max(sizes)))
        max_decimals = max(digits + 1 - largest, min(1 - smallest, 6))
        decimals = max(0, min(digits - 1 - smallest, max_decimals))
        self._pattern = f"{{:.{decimals}f}}" if -4 <= largest < 9 else f"{{:.{digits - 1}e}}"

    def format_number(self, value: float) -> str:
        return re.sub(r"^-(?=[0.]*$)", "", self._pattern.format(value))

    def format_interval(self, low: float, high: float) -> str:
        return "" if math.isnan(low) else f"[{self.format_number(low)}, {self.format_number(high)}]"

    def format_estimate(self, centre: float, low: float, high: float) -> str:
        return f"{self.format_number(centre)} {self.format_interval(low, high)}".strip()


def align_columns(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """Pad plain text into columns, each with its alignment: "<" or ">"."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows)]
    lines = []
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths)]
        cells = [
            c + gap if alignment == "<" else gap + c
            for c, gap, alignment in zip(row, gaps, alignments)
        ]
        lines.append("  ".join(cells).rstrip() + "\n")
    return "".join(lines)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text)


def _render_latex(
    header: list[str], body: list[list[str]], alignments: str, caption: str | None
) -> str:
    top, *rows = (" & ".join(row) + r" \\" for row in (header, *body))
    columns = alignments.replace("<", "l").replace(">", "r")
    lines = [r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines += [top, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    if caption is not None:
        lines.append(rf"\par\smallskip{{\footnotesize\noindent {caption}\par}}\medskip")
    return "\n".join(lines) + "\n"


def _escape_latex(text: str) -> str:
    def escape_char(char: str) -> str:
        # pdflatex has Greek letters only in math mode.
        if greek := _GREEK.fullmatch(unicodedata.name(char, "")):
            return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
        return _LATEX.get(char, char)

    return re.sub("-(?=-)", "-{}", "".join(map(escape_char, text)))


def _format_latex_number(text: str) -> str:
    return re.sub(r"(?<![e\d])-(?=\d)", "$-$", text).replace("±", _LATEX["±"])
