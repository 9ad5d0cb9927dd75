"""Prints the report and the diff as tables for a terminal. By default, each fits one screen."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from xprof_tags.analysis.renderers import shared
from xprof_tags.analysis.report import Data
from xprof_tags.analysis.text import duration, percent, pluralize, visible

_SCREEN_LINES = 46
#: A tree's heading, its column headings, its "(untagged)" line and its note on hidden tags.
_EXTRA_LINES_PER_TREE = 4
_MIN_TAGS_PER_TREE = 6
_MAX_RANKS = 8
_MAX_FUNCTIONS = 8
_MAX_DIFF_TAGS = 30
#: How many tags have their top kernels or operators listed, and how many of those each lists.
_MAX_TAGS_WITH_TOP_LIST = 4
_MAX_TOP_ENTRIES = 3
_SHOW_ALL_HINT = "(use --all to show them)"


class _Printer:
    """Prints users' text safely, and shortens the output unless `show_all` is set."""

    def __init__(self, out: TextIO, show_all: bool) -> None:
        width = None if out.isatty() or "COLUMNS" in os.environ else 120
        # Markup and emoji codes are off, because a tag's name may contain anything.
        self.console = Console(file=out, markup=False, emoji=False, highlight=False, width=width)
        self.show_all = show_all
        self._encoding = out.encoding or "utf-8"

    def limit(self, count: int) -> int:
        """Return how many items to show of a list that is normally limited to `count`."""
        return 10**9 if self.show_all else count

    def text(self, raw: str, max_width: int | None = None) -> Text:
        """Escape text for the terminal, and truncate it to `max_width`."""
        # If the stream did the escaping, it would change the widths and misalign the columns.
        text = Text(visible(raw).encode(self._encoding, "backslashreplace").decode(self._encoding))
        if max_width is not None and not self.show_all and text.cell_len > max_width:
            text.truncate(max(max_width - 3, 1))
            text.append("...")
        return text

    def print(self, raw: str = "", style: str | None = None, *, one_line: bool = False) -> None:
        """Print text wrapped to the terminal's width or, with `one_line`, truncated to it."""
        width = self.console.width
        for line in self.text(raw, width if one_line else None).wrap(self.console, width):
            line.rstrip()
            self.console.print(line, style=style)

    def print_table(self, headings: list[str], lines: Iterable[list[str]]) -> None:
        """Print a table. Its first column holds names, and gets the width that the others leave."""
        cells = [[headings[0], *(self.text(heading, 14).plain for heading in headings[1:])], *lines]
        table = Table(box=None, pad_edge=False, padding=(0, 0, 0, 1), header_style="bold")
        table.add_column(cells[0][0], overflow="fold")
        name_width = self.console.width
        for column in list(zip(*cells, strict=True))[1:]:
            table.add_column(Text(column[0]), justify="right", no_wrap=True)
            name_width -= max(map(cell_len, column)) + 1
        for name, *values in cells[1:]:
            table.add_row(self.text(name, max(name_width, 8)), *values)
        self.console.print(table)


def _indented_name(tag: Data) -> str:
    return "  " * min(len(tag["path"]) - 1, 12) + str(tag["name"])


def render(report: Data, out: TextIO, show_all: bool = False) -> None:
    printer = _Printer(out, show_all)
    trees = shared.tag_trees(report)
    if not show_all:
        # Only the lowest rank gets a tree. The others appear in the comparison of ranks.
        trees = [tree for tree in trees if tree.rank is trees[0].rank]
    # The sections below the trees are rendered first, to see how many lines they leave.
    with printer.console.capture() as capture:
        _print_ranks(printer, report)
        _print_kernels_and_operators(printer, report, trees[0].tags if trees else [])
        _print_functions(printer, report)
        _print_findings(printer, report)
    lower_sections = capture.get()
    free_lines = max(
        _SCREEN_LINES - lower_sections.count("\n") - _EXTRA_LINES_PER_TREE * len(trees),
        _MIN_TAGS_PER_TREE * len(trees),
    )
    for tree in trees:
        reserved_lines = 0 if tree is trees[-1] else min(len(trees[-1].tags), free_lines // 3)
        max_tags = printer.limit(free_lines - reserved_lines)
        shown = shared.longest_tags(tree.tags, max_tags)[:max_tags]
        free_lines -= len(shown)
        printer.print(shared.tree_heading(tree.rank, tree.worker), "bold")
        _print_tags(printer, shown, None if tree.worker else tree.rank["steps"])
        if hidden_count := len(tree.tags) - len(shown):
            printer.print(f"and {pluralize(hidden_count, 'shorter tag')} {_SHOW_ALL_HINT}", "dim")
    out.write(lower_sections)


def _print_tags(printer: _Printer, tags: list[Data], steps: Data | None) -> None:
    is_wide = printer.console.width >= 100 or printer.show_all
    times = [column for column in shared.TIME_COLUMNS if is_wide or column not in ("mean", "std")]
    has_gpu = tags[0]["gpu_ns"] is not None
    headings = ["tag", "count", *times]
    if has_gpu:
        headings.append("gpu")
    headings.append("share")
    lines = []
    for tag in tags:
        line = [_indented_name(tag), str(tag["count"])]
        line += [duration(tag[f"{column}_ns"]) for column in times]
        if has_gpu:
            line.append(duration(shared.gpu_time(tag)))
        line.append(percent(shared.share(tag)))
        lines.append(line)
    if steps is not None and steps["total_ns"]:
        untagged = {
            "tag": "(untagged)",
            "total": duration(steps["untagged_ns"]),
            "share": percent(steps["untagged_ns"] / steps["total_ns"]),
        }
        lines.append([untagged.get(heading, "") for heading in headings])
    printer.print_table(headings, lines)


def _print_ranks(printer: _Printer, report: Data) -> None:
    if len(report["ranks"]) <= 1:
        return
    max_phases = 4 if printer.console.width < 110 else 6
    headings, lines = shared.rank_comparison(report, max_phases)
    shown = lines[: printer.limit(_MAX_RANKS)]
    printer.print()
    printer.print_table(headings, shown)
    if hidden_count := len(lines) - len(shown):
        printer.print(f"and {pluralize(hidden_count, 'more rank')} {_SHOW_ALL_HINT}", "dim")


def _print_kernels_and_operators(printer: _Printer, report: Data, first_tree: list[Data]) -> None:
    if gpu := report["gpu"]:
        printer.print()
        printer.print(f"GPU: {shared.describe_gpu(gpu)}")
        if not any(tag["kernels"] for tag in first_tree):
            _print_top_list(printer, "Top kernels", gpu["top_kernels"])
    for kind in ("kernels", "operators"):
        if printer.show_all:
            tags = [tag for tag in report["tags"] if tag[kind]]
        else:
            tags = _tags_with_most_work(first_tree, kind)
        if tags:
            printer.print(f"Top {kind}", "bold")
        for tag in tags:
            _print_top_list(printer, f"  {tag['name']}", tag[kind])


def _tags_with_most_work(tags: list[Data], kind: str) -> list[Data]:
    """Return the few tags with the most time in `kind`, which is "kernels" or "operators".

    A tag is left out if its children account for 90% of that time, since they are more specific.
    """
    tags = [tag for tag in tags if tag[kind]]
    work_ns = {tuple(tag["path"]): sum(entry["total_ns"] for entry in tag[kind]) for tag in tags}
    children_ns = dict.fromkeys(work_ns, 0)
    for path, total_ns in work_ns.items():
        children_ns[path[:-1]] = children_ns.get(path[:-1], 0) + total_ns
    specific = [path for path in work_ns if children_ns[path] < 0.9 * work_ns[path]]
    longest = sorted(specific, key=lambda path: -work_ns[path])[:_MAX_TAGS_WITH_TOP_LIST]
    return [tag for tag in tags if tuple(tag["path"]) in longest]


def _print_top_list(
    printer: _Printer, title: str, entries: list[Data], time_key: str = "total_ns"
) -> None:
    """Print the names and times of the top kernels or operators on one line."""
    items = [
        f"{printer.text(entry['name'], 32).plain} {duration(entry[time_key])}"
        for entry in entries[: printer.limit(_MAX_TOP_ENTRIES)]
    ]
    printer.print(f"{title}: {', '.join(items)}", one_line=True)


def _print_functions(printer: _Printer, report: Data) -> None:
    lines = [
        [
            function["name"],
            str(function["rank"]),
            str(function["calls"]),
            duration(function["self_ns"]),
            duration(function["total_ns"]),
        ]
        for function in report["functions"][: printer.limit(_MAX_FUNCTIONS)]
    ]
    if lines:
        printer.print()
        printer.print_table(["function", "rank", "calls", "self", "total"], lines)


def _print_findings(printer: _Printer, report: Data) -> None:
    if report["findings"]:
        printer.print()
    for finding in report["findings"]:
        printer.print(f"{finding['id']}: {finding['evidence']}", "bold")
        printer.print(f"  {finding['advice']}")


def render_diff(diff: Data, out: TextIO, show_all: bool = False) -> None:
    printer = _Printer(out, show_all)
    tags = diff["tags"]

    def importance(tag: Data) -> tuple[bool, float]:
        has_changed = tag["verdict"] in ("slower", "faster")
        return has_changed, abs((tag["after_ns"] or 0) - (tag["before_ns"] or 0))

    shown = sorted(tags, key=importance, reverse=True)[: printer.limit(_MAX_DIFF_TAGS)]
    shown_ids = set(map(id, shown))
    hidden_count = len(tags) - len(shown)
    lines = [
        [
            # Indentation would mislead if a parent were hidden, so full paths are shown then.
            "/".join(tag["path"]) if hidden_count else _indented_name(tag),
            f"{tag['rank']} workers" if tag["worker"] else str(tag["rank"]),
            duration(tag["before_ns"]),
            duration(tag["after_ns"]),
            "-" if tag["ratio"] is None else f"{tag['ratio']:.2f}",
            tag["verdict"],
        ]
        for tag in tags
        if id(tag) in shown_ids
    ]
    printer.print("Median time per step", "bold")
    printer.print_table(["tag", "rank", "before", "after", "ratio", "verdict"], lines)
    if hidden_count:
        hidden = pluralize(hidden_count, "tag")
        printer.print(f"and {hidden} with smaller changes {_SHOW_ALL_HINT}", "dim")
    with_operators = [tag for tag in shown if tag["before_operators"] or tag["after_operators"]]
    for tag in with_operators[: printer.limit(_MAX_TAGS_WITH_TOP_LIST)]:
        printer.print(f"Top operators of {tag['name']}, per step", "bold")
        for run in ("before", "after"):
            _print_top_list(printer, f"  {run}", tag[f"{run}_operators"], "step_ns")
