"""Prints the report as a table for a terminal. By default, it fits one screen."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Callable
from typing import TextIO

from xprof_tags.analysis import findings
from xprof_tags.analysis.measure import Pass, Rank, Report, Row, TopEntry
from xprof_tags.analysis.model import Place, kernel_names
from xprof_tags.analysis.model.metrics import MEMORY_NET, MEMORY_PEAK
from xprof_tags.analysis.model.text import duration, size
from xprof_tags.analysis.render import shared
from xprof_tags.analysis.render.tag_tables import cell, describe_end, tables_of
from xprof_tags.analysis.render.terminal import (
    MAX_TAGS_WITH_TOP_LIST,
    MAX_TOP_ENTRIES,
    Printer,
    indented,
)

_SCREEN_LINES = 50
#: A blank line, a title or note, the column headings, the "(untagged)" line and the hidden tags.
_EXTRA_LINES_PER_TABLE = 5
_MIN_MAIN_TAGS, _MIN_SIDE_TAGS = 8, 3
_MAX_RANKS, _MAX_SLOW_STEPS = 8, 3
_MAX_FUNCTIONS = 8
_MAX_CODE_LINES, _MAX_TAG_WIDTH = 4, 14
_MAX_MEMORY_TAGS = 6
_MAX_ERRORS = 3
_MAX_ERROR_LINES = 4
_KERNEL_NAME_WIDTH = 44


def render(report: Report, out: TextIO, show_all: bool = False) -> None:
    _print_report(Printer(out, show_all), report, out)


def as_text(report: Report) -> str:
    """Return the table without styles, followed by the warnings."""
    out = io.StringIO()
    printer = Printer(out, show_all=False, styled=False)
    _print_report(printer, report, out)
    if report.warnings:
        printer.print()
    for warning in report.warnings:
        printer.print_hanging("warning", warning)
    return out.getvalue().strip("\n")


def _print_report(printer: Printer, report: Report, out: TextIO) -> None:
    _print_errors(printer, report)
    with printer.console.capture() as capture:
        _print_functions(printer, report)
    functions = capture.get()
    loops = [
        loop
        for loop in report.passes
        if report.hangs
        or loop.gpu
        or any(rank.rows or rank.has_steps or rank.operators for rank in loop.ranks)
    ]
    # Every pass's answer comes before any table, so that the first screen holds them all.
    with printer.console.capture() as capture:
        for loop in loops:
            if loop is not loops[0]:
                printer.print()
            _print_answer(printer, report, loop)
    answers = capture.get()
    out.write(answers)
    lines_per_pass = (_SCREEN_LINES - (answers + functions).count("\n")) // len(report.passes)
    for loop in loops:
        if loop.name:
            printer.print()
            printer.print(f"Details of the {loop.name}", "bold underline")
        _print_details(printer, loop, out, lines_per_pass - 2 * bool(loop.name))
    out.write(functions)


def _print_answer(printer: Printer, report: Report, loop: Pass) -> None:
    _print_heading(printer, loop, loop.ranks[0])
    for position, finding in enumerate(findings.find(report, loop)):
        if not position:
            printer.print()
        printer.print_hanging(finding.id, finding.evidence, finding.advice)


def _print_details(printer: Printer, loop: Pass, out: TextIO, max_lines: int) -> None:
    # By default only the lowest rank gets tables. The others appear in the comparison of ranks.
    ranks = loop.ranks[: printer.limit(1)]
    # The other sections are rendered first, to see how many lines they leave for the tags.
    with printer.console.capture() as capture:
        for rank in ranks:
            _print_slowest(printer, rank)
            _print_lines(printer, rank, is_labelled=len(ranks) > 1)
        _print_ranks(printer, loop)
        _print_kernels(printer, loop, ranks)
        _print_operators(printer, ranks)
        for rank in ranks:
            _print_memory(printer, rank)
    lower_sections = capture.get()
    for rank in ranks:
        if rank is not ranks[0]:
            printer.print()
            _print_heading(printer, loop, rank)
        _print_tables(printer, rank, max_lines - lower_sections.count("\n"))
    out.write(lower_sections)


def _print_heading(printer: Printer, loop: Pass, rank: Rank) -> None:
    if loop.name:
        printer.print(f"The {loop.name}", "bold underline")
    # A line breaks after a comma, so that a rate stays with its unit.
    lines = [""]
    for part in re.split(r"(?<=,) ", shared.rank_heading(rank)):
        if lines[-1] and len(lines[-1]) + len(part) >= printer.console.width:
            lines.append("")
        lines[-1] = f"{lines[-1]} {part}".lstrip()
    for line in lines:
        printer.print(line, "bold")
    if answer := shared.answer(rank):
        printer.print(answer)
    if kept := shared.describe_kept(rank):
        printer.print(kept, "dim")


def _print_tables(printer: Printer, rank: Rank, max_lines: int) -> None:
    tables = tables_of(rank)
    free_lines = max_lines - _EXTRA_LINES_PER_TABLE * len(tables)
    side_limit = max(free_lines // max(2 * len(tables), 1), _MIN_SIDE_TAGS)
    side_lines = sum(min(len(table.rows), side_limit) for table in tables[1:])
    for table in tables:
        limit = max(free_lines - side_lines, _MIN_MAIN_TAGS) if table is tables[0] else side_limit
        shown = table.longest(printer.limit(limit))[: printer.limit(limit)]
        printer.print()
        if title := table.title():
            printer.print(title, "bold")
        if note := table.note():
            printer.print(note, "dim")
        headings = table.headings(show_all=printer.show_all)
        lines = [(indented(row.name, len(row.path)), table.values(row)) for row in shown]
        if untagged := table.untagged():
            lines.append(("(untagged)", untagged))
        printer.print_table(
            ["tag", *headings],
            ([name, *(cell(values, heading) for heading in headings)] for name, values in lines),
        )
        printer.print_hidden_count(len(table.rows) - len(shown), "shorter tag")
    if end := describe_end(rank):
        printer.print(end, "dim")


def _print_slowest(printer: Printer, rank: Rank) -> None:
    if steps := shared.slow_steps(rank)[: printer.limit(_MAX_SLOW_STEPS)]:
        printer.print()
        printer.print("Slowest steps", "bold")
    for step in steps:
        printer.print_hanging(f"step {step.name}", shared.describe_slow_step(rank, step))


def _print_lines(printer: Printer, rank: Rank, *, is_labelled: bool) -> None:
    entries = rank.lines.entries if printer.show_all else shared.top_lines(rank)[:_MAX_CODE_LINES]
    if not entries:
        return
    cells = [shared.line_cells(rank, entry) for entry in entries]
    lines = []
    for entry, of_entry in zip(entries, cells, strict=True):
        code, note = entry.line.source or entry.line.function, shared.line_note(entry)
        values = [printer.text(each.text, _MAX_TAG_WIDTH).plain for each in of_entry.values()]
        lines.append([f"{entry.line.place}  {code}" + f"  [{note}]" * bool(note), *values])
    printer.print()
    printer.print_table([f"line of {rank.label}" if is_labelled else "line", *cells[0]], lines)


def _print_ranks(printer: Printer, loop: Pass) -> None:
    if len(loop.ranks) <= 1:
        return
    for max_phases in range(4 if printer.console.width < 110 else 6, -1, -1):
        headings, cells = shared.rank_comparison(loop, max_phases)
        lines = [[each.text for each in line] for line in cells]
        if printer.fits(headings, lines):
            break
    printer.print()
    if len(lines) <= printer.limit(_MAX_RANKS):
        printer.print_table(headings, lines)
        return
    odd, line_of = shared.odd_ranks(loop, len(lines)), dict(zip(loop.ranks, lines, strict=True))
    shown = [line_of[rank] for rank in odd[: _MAX_RANKS - 3]]
    printer.print_table(headings, [_median_line(cells), *shown])
    if len(odd) > len(shown):
        printer.print_hidden_count(len(odd) - len(shown), "less odd rank")
    if usual := len(lines) - len(odd):
        which = f"The other {usual:,}" if odd else f"All {usual:,}"
        printer.print(f"{which} ranks are within {shared.ODD_SHARE:.0%} of that median.", "dim")


def _median_line(lines: list[list[shared.Cell]]) -> list[str]:
    columns = [
        sorted(column, key=lambda cell: cell.value or 0) for column in zip(*lines, strict=True)
    ]
    return ["median", *(column[len(column) // 2].text for column in columns[1:])]


def _print_kernels(printer: Printer, loop: Pass, ranks: list[Rank]) -> None:
    if loop.gpu is None:
        return
    printer.print()
    printer.print_hanging("GPU", shared.describe_gpu(loop.gpu), shared.describe_kernels(loop.gpu))
    lists = _top_lists(printer, ranks, lambda row: row.kernels)
    if lists:
        printer.print("Top kernels, by total time", "bold")
    lists = lists or [("Top kernels", loop.gpu.top_kernels)]
    # The names in all lists are shortened together, so that no two kernels look alike.
    names = (entry.name for _, entries in lists for entry in entries[:MAX_TOP_ENTRIES])
    short_names = {} if printer.show_all else kernel_names.shorten(names, _KERNEL_NAME_WIDTH)
    for title, entries in lists:
        printer.print_top_list(title, [(each.name, each.total_ns) for each in entries], short_names)


def _print_operators(printer: Printer, ranks: list[Rank]) -> None:
    lists = _top_lists(printer, ranks, lambda row: row.operators)
    for rank in ranks:
        # The longest operator may be in none of these tags, as on MXNet's engine threads.
        listed = {entry.name for _, entries in lists for entry in entries[:MAX_TOP_ENTRIES]}
        if rank.operators and rank.operators[0].name not in listed:
            lists.insert(0, ("  (in all)", rank.operators))
    if lists:
        printer.print()
        printer.print("Top operators, by total time", "bold")
    for title, entries in lists:
        printer.print_top_list(title, [(each.name, each.total_ns) for each in entries])


def _top_lists(
    printer: Printer, ranks: list[Rank], work_of: Callable[[Row], list[TopEntry]]
) -> list[tuple[str, list[TopEntry]]]:
    """Return the titles and the lists of the few tags with the most kernels' or operators' time.

    A tag is left out if its children account for 90% of that time, since they are more specific.
    Autograd's ranges are left out too, because they spread one kernel over many rows.
    """
    rows = [row for rank in ranks for row in rank.rows if work_of(row)]
    if not printer.show_all:
        rows = [row for row in rows if not row.worker and row.place <= Place.OTHER_THREADS]
        parents = {row.path for row in rows if row.on_training_thread}
        rows = [row for row in rows if row.on_training_thread or row.path[:1] not in parents]
        work_ns = {row: sum(entry.total_ns for entry in work_of(row)) for row in rows}
        children_ns: Counter[Row | None] = Counter()
        for row in rows:
            children_ns[row.parent] += work_ns[row]
        specific = [row for row in rows if children_ns[row] < 0.9 * work_ns[row]]
        longest = sorted(specific, key=lambda row: -work_ns[row])[:MAX_TAGS_WITH_TOP_LIST]
        longest = [row for row in longest if work_ns[row] >= 0.05 * work_ns[longest[0]]]
        rows = [row for row in rows if row in longest]
    return [(f"  {row.name}", work_of(row)) for row in rows]


def _print_memory(printer: Printer, rank: Rank) -> None:
    if (memory := rank.memory) is None:
        return
    printer.print()
    printer.print(shared.describe_memory(memory), "bold")
    rows = [row for row in rank.rows if row.total_of(MEMORY_NET) or row.total_of(MEMORY_PEAK)]
    largest = sorted(
        rows, key=lambda row: (row is not memory.peak_row, -abs(row.total_of(MEMORY_NET) or 0))
    )
    shown = set(largest[: printer.limit(_MAX_MEMORY_TAGS)])
    lines = [
        [
            "/".join(row.path),
            size(row.per_call(MEMORY_NET), signed=True),
            size(row.total_of(MEMORY_NET), signed=True),
            size(row.total_of(MEMORY_PEAK)),
        ]
        for row in rows
        if row in shown
    ]
    if lines:
        printer.print_table(["tag", MEMORY_NET.heading, "in total", MEMORY_PEAK.heading], lines)
    printer.print_hidden_count(len(rows) - len(lines), "smaller tag")


def _print_errors(printer: Printer, report: Report) -> None:
    shown = report.failures[: printer.limit(_MAX_ERRORS)]
    for failure in shown:
        max_width = _MAX_ERROR_LINES * printer.console.width
        printer.print_hanging("error", printer.text(failure.describe(), max_width).plain)
    printer.print_hidden_count(len(report.failures) - len(shown), "more error")
    if shown:
        printer.print()


def _print_functions(printer: Printer, report: Report) -> None:
    shown = report.functions[: printer.limit(_MAX_FUNCTIONS)]
    lines = [
        [name, str(rank), str(calls), duration(self_ns), duration(total_ns)]
        for name, rank, calls, self_ns, total_ns in shown
    ]
    if lines:
        printer.print()
        printer.print_table(["function", "rank", "calls", "self", "total"], lines)
