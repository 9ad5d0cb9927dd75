"""Prints a comparison for a terminal: for each pass the answer, the whole step, and the tags."""

from __future__ import annotations

import heapq
from typing import TextIO

from xprof_tags.analysis.diff.comparison import Comparison, PassChange, StepChange
from xprof_tags.analysis.model.text import pluralize
from xprof_tags.analysis.render import diff_text
from xprof_tags.analysis.render.terminal import (
    MAX_TAGS_WITH_TOP_LIST,
    SHOW_ALL_HINT,
    Printer,
    indented,
)

_MAX_TAGS, _MAX_OUTSIDE_TAGS = 30, 8
_MAX_RANKS = 8
_STYLES = {"slower": "bold red", "faster": "bold green"}


def render(comparison: Comparison, out: TextIO, show_all: bool = False) -> None:
    """Every pass's answer comes before any table, so that the first screen holds them all."""
    printer = Printer(out, show_all)
    for position, loop in enumerate(comparison.passes):
        if position:
            printer.print()
        if loop.name:
            printer.print(f"The {loop.name}", "bold underline")
        _print_answer(printer, loop)
    for loop in comparison.passes:
        if loop.name and (loop.steps or loop.tags):
            printer.print()
            printer.print(f"Details of the {loop.name}", "bold underline")
        _print_details(printer, loop)


def _print_answer(printer: Printer, loop: PassChange) -> None:
    for position, (text, kind) in enumerate(diff_text.answer(loop)):
        if kind == "code":
            printer.print(f"    {text}", one_line=True)
        else:
            printer.print(text, _STYLES.get(kind, None if position else "bold"))


def _print_details(printer: Printer, loop: PassChange) -> None:
    if (step := loop.step) and step.has_steps:
        printer.print()
        printer.print_table(*diff_text.step_table(step))
        for note in diff_text.step_notes(step):
            printer.print(note, "dim")
    if len(loop.steps) > 1:
        printer.print()
        _print_ranks(printer, loop.steps)
    for table in diff_text.tag_tables(loop):
        _print_tags(printer, table)
    if ignored := diff_text.describe_ignored(loop):
        printer.print(ignored, "dim")


def _print_ranks(printer: Printer, steps: list[StepChange]) -> None:
    chosen = heapq.nlargest(printer.limit(_MAX_RANKS), steps, key=lambda step: step.importance)
    lines = [
        [
            f"rank {step.rank}",
            *diff_text.cells(step.before.mean_ns, step.after.mean_ns, step.verdict),
        ]
        for step in sorted(chosen, key=lambda step: step.rank)
    ]
    printer.print_table(["mean step", *diff_text.HEADINGS], lines)
    printer.print_hidden_count(len(steps) - len(lines), "more rank")


def _print_tags(printer: Printer, table: diff_text.TagTable) -> None:
    shown = table.largest_changes(
        printer.limit(_MAX_OUTSIDE_TAGS if table.is_outside else _MAX_TAGS)
    )
    columns = {"tag": [indented(diff_text.name(tag), len(tag.path)) for tag in shown]}
    columns |= table.columns(shown)
    printer.print()
    printer.print(table.title, "bold")
    printer.print_table(list(columns), map(list, zip(*columns.values(), strict=True)))
    if hidden_count := len(table.tags) - len(shown):
        printer.print(
            f"and {pluralize(hidden_count, 'tag')} with smaller changes {SHOW_ALL_HINT}", "dim"
        )
    for note in table.notes(shown):
        printer.print(note, "dim")
    with_operators = [tag for tag in shown if tag.before.operators or tag.after.operators]
    with_operators.sort(key=diff_text.importance, reverse=True)
    for tag in with_operators[: printer.limit(MAX_TAGS_WITH_TOP_LIST)]:
        printer.print()
        printer.print(f"Top operators of {tag.name}, per step", "bold", one_line=True)
        printer.print_top_list("  before", tag.before.operators)
        printer.print_top_list("  after", tag.after.operators)
