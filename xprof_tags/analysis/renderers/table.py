"""Prints the report as a table for a terminal. By default, it fits one screen."""

from __future__ import annotations

import io
from typing import TextIO

from xprof_tags.analysis import kernel_names
from xprof_tags.analysis.renderers import shared
from xprof_tags.analysis.renderers.tag_tables import TagTable, cell, tables_of
from xprof_tags.analysis.renderers.terminal import (
    MAX_TAGS_WITH_TOP_LIST,
    MAX_TOP_ENTRIES,
    SHOW_ALL_HINT,
    Printer,
    indented_name,
)
from xprof_tags.analysis.report import Data
from xprof_tags.analysis.text import describe_error, duration, pluralize, size
from xprof_tags.analysis.tree import Place

_SCREEN_LINES = 50
#: A blank line, a title or note, the column headings, the "(untagged)" line and the hidden tags.
_EXTRA_LINES_PER_TABLE = 5
_MIN_MAIN_TAGS, _MIN_SIDE_TAGS = 8, 3
_MAX_RANKS = 8
_MAX_FUNCTIONS = 8
_MAX_MEMORY_TAGS = 6
_MAX_ERRORS = 3
_MAX_ERROR_LINES = 4
_KERNEL_NAME_WIDTH = 44


def render(display: Data, out: TextIO, show_all: bool = False) -> None:
    _print_report(Printer(out, show_all), display, out)


def as_text(display: Data) -> str:
    """Return the table without styles, followed by the warnings."""
    out = io.StringIO()
    printer = Printer(out, show_all=False, styled=False)
    _print_report(printer, display, out)
    if display["warnings"]:
        printer.print()
    for warning in display["warnings"]:
        printer.print_hanging("warning", warning)
    return out.getvalue().strip("\n")


def _print_report(printer: Printer, display: Data, out: TextIO) -> None:
    _print_errors(printer, display)
    with printer.console.capture() as capture:
        _print_functions(printer, display)
    functions = capture.get()
    lines_per_pass = (_SCREEN_LINES - functions.count("\n")) // len(display["passes"])
    for position, report in enumerate(display["passes"]):
        if position:
            printer.print()
        _print_pass(printer, report, out, lines_per_pass)
    out.write(functions)


def _print_pass(printer: Printer, report: Data, out: TextIO, max_lines: int) -> None:
    """Print the answer and the findings, then the tags, and then the details."""
    # By default only the lowest rank gets tables. The others appear in the comparison of ranks.
    ranks = report["ranks"][: printer.limit(1)]
    tables = [tables_of(rank, report["tags"]) for rank in ranks]
    if not any(tables) and not report["gpu"] and not report["findings"]:
        return
    # The other sections are rendered first, to see how many lines they leave for the tags.
    with printer.console.capture() as capture:
        _print_heading(printer, report, ranks[0], tables[0])
        _print_findings(printer, report)
    upper_sections = capture.get()
    with printer.console.capture() as capture:
        _print_ranks(printer, report)
        _print_kernels_and_operators(printer, report, tables)
        for of_rank in tables:
            _print_memory(printer, [table for table in of_rank if not table.worker])
    lower_sections = capture.get()
    out.write(upper_sections)
    for rank, of_rank in zip(ranks, tables, strict=True):
        if rank is not ranks[0]:
            printer.print()
            _print_heading(printer, report, rank, of_rank)
        _print_tables(printer, of_rank, max_lines - (upper_sections + lower_sections).count("\n"))
    out.write(lower_sections)


def _print_heading(printer: Printer, report: Data, rank: Data, tables: list[TagTable]) -> None:
    if report["name"]:
        printer.print(f"The {report['name']}", "bold underline")
    printer.print(shared.rank_heading(rank), "bold")
    if tables and (answer := tables[0].answer()):
        printer.print(answer)


def _print_tables(printer: Printer, tables: list[TagTable], max_lines: int) -> None:
    if not tables:
        return
    free_lines = max_lines - _EXTRA_LINES_PER_TABLE * len(tables)
    side_limit = max(free_lines // (2 * len(tables)), _MIN_SIDE_TAGS)
    side_lines = sum(min(len(table.tags), side_limit) for table in tables[1:])
    for table in tables:
        limit = max(free_lines - side_lines, _MIN_MAIN_TAGS) if table is tables[0] else side_limit
        shown = table.longest(printer.limit(limit))[: printer.limit(limit)]
        printer.print()
        if title := table.title():
            printer.print(title, "bold")
        if note := table.note():
            printer.print(note, "dim")
        headings = table.headings(show_all=printer.show_all)
        lines = [(indented_name(tag), table.values(tag)) for tag in shown] + table.untagged_lines()
        printer.print_table(
            ["tag", *headings],
            ([name, *(cell(values, heading) for heading in headings)] for name, values in lines),
        )
        if hidden_count := len(table.tags) - len(shown):
            printer.print(f"and {pluralize(hidden_count, 'shorter tag')} {SHOW_ALL_HINT}", "dim")


def _print_ranks(printer: Printer, report: Data) -> None:
    if len(report["ranks"]) <= 1:
        return
    for max_phases in range(4 if printer.console.width < 110 else 6, -1, -1):
        headings, cells = shared.rank_comparison(report, max_phases)
        lines = [[each.text for each in line] for line in cells]
        if printer.fits(headings, lines):
            break
    shown = lines[: printer.limit(_MAX_RANKS)]
    printer.print()
    printer.print_table(headings, shown)
    if hidden_count := len(lines) - len(shown):
        printer.print(f"and {pluralize(hidden_count, 'more rank')} {SHOW_ALL_HINT}", "dim")


def _print_kernels_and_operators(
    printer: Printer, report: Data, tables: list[list[TagTable]]
) -> None:
    first_tree = tables[0][0].tags if tables[0] else []
    if len(tables[0]) > 1 and tables[0][1].place is Place.OTHER_THREADS:
        first_tree = first_tree + tables[0][1].tags
    if gpu := report["gpu"]:
        printer.print()
        printer.print_hanging("GPU", shared.describe_gpu(gpu), shared.describe_kernels(gpu))
        if not any(tag["kernels"] for tag in first_tree):
            short_names = _short_kernel_names(printer, [gpu["top_kernels"]])
            printer.print_top_list("Top kernels", gpu["top_kernels"], short_names=short_names)
    for kind in ("kernels", "operators"):
        if printer.show_all:
            tags = [tag for tag in report["tags"] if tag[kind]]
        else:
            tags = _tags_with_most_work(first_tree, kind)
        if tags:
            if not gpu:
                printer.print()
            printer.print(f"Top {kind}, by total time", "bold")
        lists = [tag[kind] for tag in tags]
        short_names = _short_kernel_names(printer, lists if kind == "kernels" else [])
        for tag in tags:
            printer.print_top_list(f"  {tag['name']}", tag[kind], short_names=short_names)


def _short_kernel_names(printer: Printer, lists: list[list[Data]]) -> dict[str, str]:
    """Shorten the names in all lists together, so that no two kernels look alike."""
    if printer.show_all:
        return {}
    names = (entry["name"] for entries in lists for entry in entries[:MAX_TOP_ENTRIES])
    return kernel_names.shorten(names, _KERNEL_NAME_WIDTH)


def _tags_with_most_work(tags: list[Data], kind: str) -> list[Data]:
    """Return the few tags with the most time in `kind`, which is "kernels" or "operators".

    A tag is left out if its children account for 90% of that time, since they are more specific.
    Autograd's ranges are left out too, because they spread one kernel over many rows.
    """
    tags = [tag for tag in tags if tag[kind]]
    parents = {tuple(tag["path"]) for tag in tags if tag["on_training_thread"]}
    tags = [tag for tag in tags if tag["on_training_thread"] or (tag["path"][0],) not in parents]
    work_ns = {tuple(tag["path"]): sum(entry["total_ns"] for entry in tag[kind]) for tag in tags}
    children_ns = dict.fromkeys(work_ns, 0)
    for path, total_ns in work_ns.items():
        children_ns[path[:-1]] = children_ns.get(path[:-1], 0) + total_ns
    specific = [path for path in work_ns if children_ns[path] < 0.9 * work_ns[path]]
    longest = sorted(specific, key=lambda path: -work_ns[path])[:MAX_TAGS_WITH_TOP_LIST]
    longest = [path for path in longest if work_ns[path] >= 0.05 * work_ns[longest[0]]]
    return [tag for tag in tags if tuple(tag["path"]) in longest]


def _print_memory(printer: Printer, tables: list[TagTable]) -> None:
    if not tables or not (rank := tables[0].rank)["memory"]:
        return
    printer.print()
    printer.print(shared.describe_memory(rank), "bold")
    peak_path = rank["memory"]["peak_path"]
    tags = [tag for table in tables for tag in table.tags]
    tags = [tag for tag in tags if tag["memory_net_bytes"] or tag["memory_peak_bytes"]]
    largest = sorted(
        tags, key=lambda tag: (tag["path"] != peak_path, -abs(tag["memory_net_bytes"] or 0))
    )[: printer.limit(_MAX_MEMORY_TAGS)]
    shown_ids = set(map(id, largest))
    lines = [
        [
            "/".join(tag["path"]),
            size(tag["memory_mean_bytes"], signed=True),
            size(tag["memory_net_bytes"], signed=True),
            size(tag["memory_peak_bytes"]),
        ]
        for tag in tags
        if id(tag) in shown_ids
    ]
    if lines:
        printer.print_table(["tag", "left per call", "in total", "new peak"], lines)
    if hidden_count := len(tags) - len(lines):
        printer.print(f"and {pluralize(hidden_count, 'smaller tag')} {SHOW_ALL_HINT}", "dim")


def _print_errors(printer: Printer, report: Data) -> None:
    errors = report["errors"]
    shown = errors[: printer.limit(_MAX_ERRORS)]
    for error in shown:
        max_width = _MAX_ERROR_LINES * printer.console.width
        printer.print_hanging("error", printer.text(describe_error(error), max_width).plain)
    if hidden_count := len(errors) - len(shown):
        printer.print(f"and {pluralize(hidden_count, 'more error')} {SHOW_ALL_HINT}", "dim")
    if shown:
        printer.print()


def _print_functions(printer: Printer, report: Data) -> None:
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


def _print_findings(printer: Printer, report: Data) -> None:
    if report["findings"]:
        printer.print()
    for finding in report["findings"]:
        printer.print_hanging(finding["id"], finding["evidence"], finding["advice"])
