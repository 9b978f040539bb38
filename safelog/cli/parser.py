"""The commands' options, with their help."""

from __future__ import annotations

import argparse
import textwrap
from typing import Any, Callable

import safelog
from safelog.cli import commands
from safelog.cli.arguments import ConditionAction, LabelAction, Parser, parse_limit, parse_step
from safelog.cli.watch import run_watch
from safelog.results.analysis.statistics import BANDS, STATISTICS
from safelog.results.output.export import EXPORT_FORMATS
from safelog.results.output.figures.aggregates import FIGURES
from safelog.results.output.table_formats import TABLE_FORMATS

_AddArgument = Callable[..., argparse.Action]

_FLAG: Any = {"action": "store_true"}
_ENTRY: Any = {"action": "append", "metavar": "NAME"}
_NO_CAPTION: Any = {
    "dest": "caption",
    "action": "store_false",
    "help": "leave out the note on what is shown",
}
_KEY: Any = {"dest": "keys", "action": "append", "metavar": "KEY"}


def make_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="safelog", description="Look at training runs, and compare them.")
    parser.add_argument("--version", action="version", version=safelog.__version__)
    subparsers = parser.add_subparsers(required=True, metavar="command")

    def add_command(function: Callable[..., None], summary: str, example: str) -> Parser:
        name = function.__name__[len("run_") :]
        # An option that is left out takes the default of the Python function.
        command = subparsers.add_parser(
            name,
            help=summary,
            description=textwrap.fill(summary, 78),
            usage="%(prog)s path [path ...] [options]",
            epilog=f"example:\n  safelog {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,
        )
        command.set_defaults(command=function)
        command.add_argument("path", nargs="+", help="a file, a run or a directory of runs")
        command.add_argument(
            "--step-key",
            metavar="NAME",
            help="the column that holds the step, if safelog can't detect it",
        )
        return command

    command = add_command(
        commands.run_ls, "List the runs, their state, and how they are grouped.", "runs --keys"
    )
    command.add_argument("--keys", dest="shows_keys", **_FLAG, help="list the keys too")
    _add_grouping(command.add_argument)

    add = add_command(
        run_watch, "Follow runs in a table that refreshes itself.", "runs -k loss"
    ).add_argument
    add("-k", "--key", **_KEY, help="a key to show; repeatable (default: up to two scores)")
    add("--every", type=float, metavar="SECONDS", help="the time between refreshes (default: 2)")
    add("--once", **_FLAG, help="print the table once, as when the output is no terminal")

    command = add_command(
        commands.run_plot,
        "Plot curves over seeds, with a panel for each task.",
        "runs -k eval/return -o curves.pdf --band se",
    )
    _add_plot(command)

    command = add_command(
        commands.run_table,
        "Tabulate final scores, by task and method.",
        "runs -k eval/return -o table.tex --label ppo=PPO",
    )
    add = command.add_argument
    add("-k", "--key", **_KEY, required=True, help="the key to score; repeatable")
    add("-o", "--output", metavar="FILE", help="a .txt, .md, .tex or .csv file (default: print)")
    add("--long", **_FLAG, help="give a row for each key and group, as the CSV does")
    add("--no-caption", **_NO_CAPTION)
    _add_table_format(add)
    _add_statistic(add)
    _add_scoring_and_selection(command)

    command = add_command(
        commands.run_aggregate,
        "Compute IQM, mean, median and optimality gap across tasks.",
        "runs -k eval/return -o profile.pdf --figure profile",
    )
    _add_aggregate(command)

    command = add_command(
        commands.run_report,
        "Write one HTML file with tables, curves, videos and settings.",
        "runs -o report.html",
    )
    add = command.add_argument
    add("-k", "--key", **_KEY, help="a key to show, as a score; repeatable (default: all keys)")
    add("-o", "--output", metavar="FILE", default="report.html", help="(default: report.html)")
    add("--title", help="the page's title (default: the directory's name)")
    add("--megabytes", type=float, metavar="N", help="thin the file to this size (default: 15)")
    _add_normalise(add)
    _add_statistic(add)
    _add_scoring_and_selection(command)

    add = add_command(
        commands.run_export,
        "Write the points as one CSV, or for TensorBoard.",
        "results/sacred -o points.csv",
    ).add_argument
    add("-k", "--key", **_KEY, help="a key to export; repeatable (default: all keys)")
    add("-o", "--output", required=True, help="a .csv file, or a directory for event files")
    add("-f", "--format", choices=EXPORT_FORMATS, help="(default: by the output's name)")
    return parser


def _add_plot(command: Parser) -> None:
    add = command.add_argument
    add("-k", "--key", **_KEY, required=True, help="the key to plot; repeatable")
    add(
        "-o",
        "--output",
        metavar="FILE",
        default="plot.png",
        help="a .png, .pdf or .svg file (default: plot.png)",
    )
    _add_statistic(add)
    add(
        "--band",
        choices=BANDS,
        help="a confidence interval (default), a standard error, a standard deviation, the "
        "range, each run, or nothing",
    )
    add(
        "--window",
        type=float,
        metavar="FRACTION",
        help="smooth each run over this fraction of its steps",
    )
    add = command.add_argument_group("the figure").add_argument
    _add_figure(add)
    add("--columns", type=int, metavar="N", help="the panels in a row")
    for axis, label in (("x", "step"), ("y", "the key")):
        add(f"--{axis}label", metavar="TEXT", help=f"the {axis}-axis's label (default: {label})")
        add(
            f"--{axis}lim",
            nargs=2,
            type=parse_limit,
            metavar=("LOW", "HIGH"),
            help=f"the {axis}-axis's ends; either may be 'auto'",
        )
        add(f"--log{axis}", **_FLAG, help=f"make the {axis}-axis logarithmic")
    _add_selection(command)


def _add_aggregate(command: Parser) -> None:
    add = command.add_argument
    add("-k", "--key", **_KEY, required=True, help="the key to score")
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="a .png, .pdf or .svg file for a figure, or a .txt, .md, .tex or .csv file for the "
        "tables",
    )
    add("--figure", choices=list(FIGURES), help="the kind of figure (default: intervals)")
    _add_figure(add)
    _add_table_format(add)
    _add_normalise(add)
    add("--confidence", type=float, metavar="P", help="the confidence level (default: 0.95)")
    add("--resamples", type=int, metavar="N", help="the bootstrap's resamples (default: 50,000)")
    add("--seed", type=int, help="the bootstrap's seed (default: 0)")
    _add_scoring_and_selection(command)


def _add_figure(add: _AddArgument) -> None:
    add("--title", metavar="TEXT", help="a title above the figure")
    add("--size", nargs=2, type=float, metavar=("WIDTH", "HEIGHT"), help="in inches")
    add(
        "--colour",
        "--color",
        action=LabelAction,
        dest="colours",
        metavar="METHOD=COLOUR",
        help="as in ppo=red; repeatable",
    )
    add("--no-caption", **_NO_CAPTION)


def _add_table_format(add: _AddArgument) -> None:
    add("-f", "--format", choices=TABLE_FORMATS, help="(default: by the output's name)")
    add("--digits", type=int, metavar="N", help="the significant digits (default: 3)")


def _add_normalise(add: _AddArgument) -> None:
    add(
        "--normalise",
        "--normalize",
        metavar="HOW",
        help="'minmax' for each task's range (default), 'none', or a CSV, JSON or YAML file with"
        " each task's low and high score",
    )


def _add_statistic(add: _AddArgument) -> None:
    add("--statistic", choices=STATISTICS, help="how runs are averaged (default: mean)")
    add("--confidence", type=float, metavar="P", help="the confidence level (default: 0.95)")


def _add_scoring_and_selection(command: Parser) -> None:
    add = command.add_argument_group("a run's score").add_argument
    add(
        "--at",
        type=parse_step,
        metavar="STEP",
        help="a step, or 'last' for each run's own end (default: the last that seeds share)",
    )
    add(
        "--window",
        type=float,
        metavar="FRACTION",
        help="take the mean over this fraction of the steps (default: 0.05)",
    )
    add("--best", **_FLAG, help="take the run's best value instead of its last")
    add("--lower-is-better", **_FLAG, help="lower scores are better, as for a loss")
    _add_selection(command)


def _add_selection(command: Parser) -> None:
    add = command.add_argument_group("choosing and grouping the runs").add_argument
    add(
        "--label",
        action=LabelAction,
        dest="labels",
        metavar="OLD=NEW",
        help="rename a method, a task or a key, and show it first; repeatable",
    )
    _add_grouping(add)
    add("--smooth", type=int, metavar="N", help="take a moving average over the last N points")
    add("--keep-flagged", **_FLAG, help="count failed runs and repeated seeds too")


def _add_grouping(add: _AddArgument) -> None:
    add(
        "--where",
        action=ConditionAction,
        metavar="NAME=VALUE",
        help="keep the runs with this config entry, method, task or seed; != leaves them out, "
        "and * matches any text; repeatable",
    )
    add("--by", **_ENTRY, help="group by a config entry, 'folder' or 'run'; repeatable")
    add("--task", **_ENTRY, help="the config entry that names the task, if it is not a default one")
