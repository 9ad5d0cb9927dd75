"""Prints a diff as a table for a terminal."""

from __future__ import annotations

from typing import TextIO

from xprof_tags.analysis.renderers.terminal import (
    MAX_TAGS_WITH_TOP_LIST,
    SHOW_ALL_HINT,
    Printer,
    indented_name,
)
from xprof_tags.analysis.report import Data
from xprof_tags.analysis.text import duration, pluralize

_MAX_DIFF_TAGS = 30


def _host_cells(tag: Data) -> list[str]:
    if tag["clock"] == "host":  # It has no device time, so the other columns are the host's.
        return ["(host", "times)"]
    return [duration(tag["before_host_ns"]), duration(tag["after_host_ns"])]


def render(diff: Data, out: TextIO, show_all: bool = False) -> None:
    printer = Printer(out, show_all)
    tags = diff["tags"]

    def importance(tag: Data) -> tuple[bool, float]:
        has_changed = tag["verdict"] in ("slower", "faster")
        return has_changed, abs((tag["after_ns"] or 0) - (tag["before_ns"] or 0))

    shown = sorted(tags, key=importance, reverse=True)[: printer.limit(_MAX_DIFF_TAGS)]
    shown_ids = set(map(id, shown))
    hidden_count = len(tags) - len(shown)
    on_device = any(tag["clock"] == "device" for tag in tags)
    lines = [
        [
            # Indentation would mislead if a parent were hidden, so full paths are shown then.
            "/".join(tag["path"]) if hidden_count else indented_name(tag),
            f"{tag['rank']} workers" if tag["worker"] else str(tag["rank"]),
            duration(tag["before_ns"]),
            duration(tag["after_ns"]),
            "-" if tag["ratio"] is None else f"{tag['ratio']:.2f}",
            tag["verdict"],
            *(_host_cells(tag) if on_device else ()),
        ]
        for tag in tags
        if id(tag) in shown_ids
    ]
    headings = ["tag", "rank", "before", "after", "ratio", "verdict"]
    if on_device:
        headings += ["host A", "host B"]
    printer.print(f"Median {'device time' if on_device else 'time'} per step", "bold")
    printer.print_table(headings, lines)
    if hidden_count:
        hidden = pluralize(hidden_count, "tag")
        printer.print(f"and {hidden} with smaller changes {SHOW_ALL_HINT}", "dim")
    with_operators = [tag for tag in shown if tag["before_operators"] or tag["after_operators"]]
    for tag in with_operators[: printer.limit(MAX_TAGS_WITH_TOP_LIST)]:
        printer.print(f"Top operators of {tag['name']}, per step", "bold")
        for run in ("before", "after"):
            printer.print_top_list(f"  {run}", tag[f"{run}_operators"], "step_ns")
