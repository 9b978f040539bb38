"""Reading any run, and comparing runs. These are the functions behind the `safelog` command."""

from safelog.results.output.aggregate import aggregate
from safelog.results.output.export import export
from safelog.results.output.figures.curves import plot
from safelog.results.output.frames import ls, read
from safelog.results.output.report.file import report
from safelog.results.output.summaries import curves, scores
from safelog.results.output.tables import table

__all__ = ["aggregate", "curves", "export", "ls", "plot", "read", "report", "scores", "table"]
