"""The report for a terminal."""

from __future__ import annotations

from itertools import groupby
from typing import TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from xprof_tags.analysis.report import Data
from xprof_tags.analysis.text import counted, duration, percent, visible

_TIMES = ("total", "self", "mean", "median", "p95", "std")


def console(out: TextIO) -> Console:
    # Markup and emoji codes are off, since tag names are users' text.
    width = None if out.isatty() else 120
    return Console(file=out, markup=False, emoji=False, highlight=False, width=width)


def grid(first: str, *numbers: str) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 0, 0, 1), header_style="bold")
    table.add_column(first, overflow="fold")
    for heading in numbers:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def render(report: Data, out: TextIO) -> None:
    screen = console(out)
    ranks = {rank["rank"]: rank for rank in report["ranks"]}
    for (number, worker), tags in groupby(report["tags"], lambda t: (t["rank"], t["worker"])):
        rank = ranks[number]
        screen.print(Text(visible(_heading(rank, worker)), "bold"))
        screen.print(_tree(list(tags), None if worker else rank["steps"]))


def _heading(rank: Data, worker: bool) -> str:
    title = f"Rank {rank['rank']}"
    if worker:
        return f"{title}, in {counted(rank['workers'], 'worker')}"
    title += f" ({rank['backend']})" if rank["backend"] else ""
    if (steps := rank["steps"]) is None:
        return f"{title}: no steps, so shares are of the tagged span"
    return (
        f"{title}: {counted(steps['count'], 'step')} ({steps['first']} to {steps['last']}), "
        f"median {duration(steps['median_ns'])}, mean {duration(steps['mean_ns'])}"
    )


def _tree(tags: list[Data], steps: Data | None) -> Table:
    table = grid("tag", "count", *_TIMES, "share")
    for tag in tags:
        share = tag["span_share"] if tag["step_share"] is None else tag["step_share"]
        table.add_row(
            Text("  " * (len(tag["path"]) - 1) + visible(tag["name"])),
            str(tag["count"]),
            *(duration(tag[f"{column}_ns"]) for column in _TIMES),
            percent(share),
        )
    if steps is not None and steps["total_ns"]:
        untagged = steps["untagged_ns"]
        blanks = [""] * (len(_TIMES) - 1)
        share = percent(untagged / steps["total_ns"])
        table.add_row("(untagged)", "", duration(untagged), *blanks, share, style="dim")
    return table
