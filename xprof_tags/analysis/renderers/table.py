"""Prints the report as a table for a terminal. By default, it fits one screen."""

from __future__ import annotations

from typing import TextIO

from xprof_tags.analysis import kernel_names
from xprof_tags.analysis.renderers import shared
from xprof_tags.analysis.renderers.terminal import (
    MAX_TAGS_WITH_TOP_LIST,
    MAX_TOP_ENTRIES,
    SHOW_ALL_HINT,
    Printer,
    indented_name,
)
from xprof_tags.analysis.report import Data
from xprof_tags.analysis.text import describe_error, duration, pluralize, size

_SCREEN_LINES = 46
#: A tree's heading and note, its column headings, its "(untagged)" line and its hidden tags.
_EXTRA_LINES_PER_TREE = 5
_MIN_TAGS_PER_TREE = 6
_MAX_RANKS = 8
_MAX_FUNCTIONS = 8
_MAX_MEMORY_TAGS = 6
_MAX_ERRORS = 3
_MAX_ERROR_LINES = 4
_KERNEL_NAME_WIDTH = 44


def render(report: Data, out: TextIO, show_all: bool = False) -> None:
    printer = Printer(out, show_all)
    trees = shared.tag_trees(report["ranks"], report["folded_tags"])
    if not show_all:
        # Only the lowest rank gets a tree. The others appear in the comparison of ranks.
        trees = [tree for tree in trees if tree.rank is trees[0].rank]
    # The sections below the trees are rendered first, to see how many lines they leave.
    with printer.console.capture() as capture:
        _print_ranks(printer, report)
        _print_kernels_and_operators(printer, report)
        for tree in trees:
            _print_memory(printer, tree)
        _print_functions(printer, report)
        _print_findings(printer, report)
        _print_errors(printer, report)
    lower_sections = capture.get()
    free_lines = max(
        _SCREEN_LINES - lower_sections.count("\n") - _EXTRA_LINES_PER_TREE * len(trees),
        _MIN_TAGS_PER_TREE * len(trees),
    )
    for tree in trees:
        reserved_lines = 0 if tree is trees[-1] else min(len(trees[-1].tags), free_lines // 3)
        max_tags = printer.limit(free_lines - reserved_lines)
        shown = shared.longest_tags(tree, max_tags)[:max_tags]
        free_lines -= len(shown)
        printer.print(shared.tree_heading(tree.rank, tree.worker), "bold")
        if note := shared.clock_note(tree):
            printer.print(note, "dim")
        _print_tags(printer, tree, shown)
        if hidden_count := len(tree.tags) - len(shown):
            printer.print(f"and {pluralize(hidden_count, 'shorter tag')} {SHOW_ALL_HINT}", "dim")
    out.write(lower_sections)


def _print_tags(printer: Printer, tree: shared.TagTree, tags: list[Data]) -> None:
    is_wide = printer.console.width >= 100 or printer.show_all
    left_out: tuple[str, ...] = () if is_wide else ("mean", "std")
    if tree.on_device and not printer.show_all:
        left_out = ("mean", "std") if is_wide else ("self", "mean", "p95", "std")
    headings = [heading for heading in shared.tag_headings(tree) if heading not in left_out]
    lines = [(indented_name(tag), shared.tag_cells(tree, tag)) for tag in tags]
    if untagged := shared.untagged_cells(tree):
        lines.append(("(untagged)", untagged))
    printer.print_table(
        ["tag", *headings],
        ([name, *(cells.get(heading, "") for heading in headings)] for name, cells in lines),
    )


def _print_ranks(printer: Printer, report: Data) -> None:
    if len(report["ranks"]) <= 1:
        return
    for max_phases in range(4 if printer.console.width < 110 else 6, -1, -1):
        headings, lines = shared.rank_comparison(report, max_phases)
        if printer.fits(headings, lines):
            break
    shown = lines[: printer.limit(_MAX_RANKS)]
    printer.print()
    printer.print_table(headings, shown)
    if hidden_count := len(lines) - len(shown):
        printer.print(f"and {pluralize(hidden_count, 'more rank')} {SHOW_ALL_HINT}", "dim")


def _print_kernels_and_operators(printer: Printer, report: Data) -> None:
    # The rows as they are in the JSON, since folding can spread one kernel over many.
    trees = shared.tag_trees(report["ranks"], report["tags"])
    first_tree = trees[0].tags if trees else []
    if gpu := report["gpu"]:
        printer.print()
        printer.print(f"GPU: {shared.describe_gpu(gpu)}")
        printer.print(shared.describe_kernels(gpu))
        if not any(tag["kernels"] for tag in first_tree):
            short_names = _short_kernel_names(printer, [gpu["top_kernels"]])
            printer.print_top_list("Top kernels", gpu["top_kernels"], short_names=short_names)
    for kind in ("kernels", "operators"):
        if printer.show_all:
            tags = [tag for tag in report["tags"] if tag[kind]]
        else:
            tags = _tags_with_most_work(first_tree, kind)
        if tags:
            printer.print(f"Top {kind}", "bold")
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
    """
    tags = [tag for tag in tags if tag[kind]]
    work_ns = {tuple(tag["path"]): sum(entry["total_ns"] for entry in tag[kind]) for tag in tags}
    children_ns = dict.fromkeys(work_ns, 0)
    for path, total_ns in work_ns.items():
        children_ns[path[:-1]] = children_ns.get(path[:-1], 0) + total_ns
    specific = [path for path in work_ns if children_ns[path] < 0.9 * work_ns[path]]
    longest = sorted(specific, key=lambda path: -work_ns[path])[:MAX_TAGS_WITH_TOP_LIST]
    return [tag for tag in tags if tuple(tag["path"]) in longest]


def _print_memory(printer: Printer, tree: shared.TagTree) -> None:
    if tree.worker or not tree.rank["memory"]:
        return
    printer.print()
    printer.print(shared.describe_memory(tree.rank), "bold")
    peak_path = tree.rank["memory"]["peak_path"]
    tags = [tag for tag in tree.tags if tag["memory_net_bytes"] or tag["memory_peak_bytes"]]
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
    if shown:
        printer.print()
    for error in shown:
        max_width = _MAX_ERROR_LINES * printer.console.width
        printer.print(printer.text(f"error: {describe_error(error)}", max_width).plain, "bold")
    if hidden_count := len(errors) - len(shown):
        printer.print(f"and {pluralize(hidden_count, 'more error')} {SHOW_ALL_HINT}", "dim")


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
        printer.print(f"{finding['id']}: {finding['evidence']}", "bold")
        printer.print(f"  {finding['advice']}")
