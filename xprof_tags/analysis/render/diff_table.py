"""Prints a comparison for a terminal: for each pass the answer, the whole step, and the tags."""

from __future__ import annotations

import heapq
import math
from typing import TextIO

from xprof_tags.analysis.diff.comparison import (
    Comparison,
    Doubt,
    LineChange,
    PassChange,
    StepChange,
    TagChange,
    Verdict,
    ratio,
)
from xprof_tags.analysis.model import Place
from xprof_tags.analysis.model.text import amount, cut_middle, duration, join, pluralize, rate
from xprof_tags.analysis.render.terminal import (
    MAX_TAGS_WITH_TOP_LIST,
    SHOW_ALL_HINT,
    Printer,
    indented,
)

_MAX_TAGS, _MAX_OUTSIDE_TAGS = 30, 8
_MAX_RANKS = 8
_MAX_NAMED_TAGS = 3
_MAX_NAME_WIDTH = 30
#: A larger change is `same` only because the times are too short to matter.
_TINY_FROM = 0.1
_STYLES = {"slower": "bold red", "faster": "bold green"}
#: A word for each doubt in the table, and its explanation below it.
_DOUBTS: dict[Doubt | None, tuple[str, str]] = {
    Doubt.MACHINE: ("machine", "a slower or busier machine could explain the change"),
    Doubt.TOO_RARE: ("rare", "the tag ran in too few steps"),
    Doubt.HOST_TIMES: ("waits", "the host may have waited here for other tags' work"),
}
_STEP_DOUBTS = {
    None: "The steps vary too much to tell. Record more of them.",
    Doubt.MACHINE: "The machine may have been slower or busier in one of the runs.",
    Doubt.LONG_STEPS: "It is the same but for a warm-up or a few long steps.",
}


def render(comparison: Comparison, out: TextIO, show_all: bool = False) -> None:
    printer = Printer(out, show_all)
    for position, loop in enumerate(comparison.passes):
        if position:
            printer.print()
        if loop.name:
            printer.print(f"The {loop.name}", "bold underline")
        _print_pass(printer, loop)


def _print_pass(printer: Printer, loop: PassChange) -> None:
    _print_answer(printer, loop)
    if (step := loop.step) and step.has_steps:
        printer.print()
        _print_step(printer, step)
    if len(loop.steps) > 1:
        printer.print()
        _print_ranks(printer, loop.steps)
    untagged = [each.untagged for each in loop.steps if each.has_steps]
    tags = sorted(
        loop.tags + untagged, key=lambda tag: (len(loop.steps) > 1 and tag.rank, tag.worker)
    )
    ignored = [tag for tag in tags if tag.verdict.doubt is Doubt.OUTSIDE_STEPS]
    ignored += [tag for tag in tags if tag.place is Place.BEFORE_STEPS]
    outside = [tag for tag in tags if tag.place is Place.OUTSIDE_STEPS]
    set_apart = set(ignored + outside)
    if in_steps := [tag for tag in tags if tag not in set_apart]:
        clock = "device time" if any(tag.clock == "device" for tag in in_steps) else "time"
        _print_tags(printer, f"Median {clock} per step", in_steps, _MAX_TAGS, len(loop.steps))
    if outside:
        title = "Outside the steps: median time between two steps"
        _print_tags(printer, title, outside, _MAX_OUTSIDE_TAGS, len(loop.steps))
    if ignored:
        printer.print(f"Before the steps, and not compared: {_list_names(ignored)}.", "dim")


# The answer


def _print_answer(printer: Printer, loop: PassChange) -> None:
    step = loop.step
    if step is None or not step.has_enough_steps:
        reason = "too few steps to compare" if step else "no rank in common"
        only_one = "only one run has these steps" if loop.name and not step else None
        printer.print(f"No verdict: {only_one or 'the runs have ' + reason}.", "bold")
        return
    verdict = step.verdict
    subject = f"step of rank {step.rank}" if len(loop.steps) > 1 else "step"
    predicate = "takes the same time" if verdict.word == "same" else f"is {verdict.word}"
    times = f"{duration(step.before.mean_ns)} -> {duration(step.after.mean_ns)}"
    headline = f"The {subject} {predicate}: {times} on average ({_change(step.ratio)})."
    if (work := step.work) is not None:
        rates = f"{amount(work.before.per_second)} -> {rate(work.after.per_second, work.unit)}"
        headline = f"For the same work, the {subject} {predicate}: {rates}."
    printer.print(headline, _STYLES.get(verdict.word, "bold"))
    if work is not None:
        printer.print(
            f"A step has {amount(work.after.per_step)} {work.unit}, where it had "
            f"{amount(work.before.per_step)}. So the first run's times below are multiplied by "
            f"{work.ratio:.3g}."
        )
    if verdict.word == "inconclusive":
        printer.print(_STEP_DOUBTS[verdict.doubt])
    elif verdict.is_a_change:
        # The mean shows the change unless it overstates it, or a busy baseline hides it.
        shown, net_ratio = step.ratio or math.inf, verdict.net_ratio
        if verdict.word == "faster":
            shown, net_ratio = 1 / shown, 1 / net_ratio if net_ratio else math.inf
        if shown > 1.2 * net_ratio or shown < min(net_ratio, 1.5) / 1.2:
            net = _change(verdict.net_ratio)
            printer.print(f"Without the machine's part and stray long steps, it is {net}.")
        else:  # The phases' means include those, so they could point at the wrong phase.
            _print_cause(printer, step, loop.tags)
    step = max(loop.steps, key=lambda each: each.outside.net_ratio)
    if step.outside.word != "same":
        word = {"slower": "longer", "faster": "shorter"}.get(step.outside.word, "inconclusive")
        times = f"{duration(step.before.outside_ns)} -> {duration(step.after.outside_ns)}"
        printer.print(
            f"The time outside the steps is {word}: {times} a step.", _STYLES.get(step.outside.word)
        )
    if changes := [each.line for each in loop.steps if each.line]:
        _print_line(printer, max(changes, key=lambda each: each.after_ns - each.before_ns))
    for word in ("slower", "faster"):
        if tags := [tag for tag in loop.tags if tag.verdict.word == word]:
            printer.print(f"{word.capitalize()} tags: {_list_names(tags)}.")


def _print_line(printer: Printer, change: LineChange) -> None:
    earlier = f" from {duration(change.before_ns)}" if change.before_ns else ""
    where = change.line.place + ", in the workers" * change.worker
    printer.print(f"The line that grew is {where}:{earlier} to {duration(change.after_ns)} a step.")
    if change.line.source:
        printer.print(f"    {change.line.source}", one_line=True)


def _list_names(tags: list[TagChange]) -> str:
    """Name the tags that changed most."""
    names = list(dict.fromkeys(tag.name for tag in sorted(tags, key=_importance, reverse=True)))
    listed = [cut_middle(name, _MAX_NAME_WIDTH) for name in names[:_MAX_NAMED_TAGS]]
    if len(names) > len(listed):
        listed.append(f"{len(names) - len(listed):,} more")
    return join(listed)


def _print_cause(printer: Printer, step: StepChange, tags: list[TagChange]) -> None:
    """Name the phase whose mean accounts for most of the step's change, if one does."""
    phases = [
        tag
        for tag in tags
        if tag.is_phase and tag.clock == step.clock
        if tag.rank == (step.before_rank if tag.verdict.word == "removed" else step.rank)
    ]
    phases.append(step.untagged)
    if any(phase.verdict.doubt == Doubt.HOST_TIMES for phase in phases):
        return
    step_change_ns = (step.after.mean_ns or 0) - (step.before.mean_ns or 0)
    changes_ns = {tag: (tag.after.mean_ns or 0) - (tag.before.mean_ns or 0) for tag in phases}
    cause = max(phases, key=lambda phase: changes_ns[phase] * step_change_ns)
    # Much more than the step's change means that time moved between tags, as in a renaming.
    if step_change_ns and 0.5 < changes_ns[cause] / step_change_ns < 1.5:
        change = ("+" if step_change_ns > 0 else "-") + duration(abs(changes_ns[cause]))
        printer.print(
            f"Most of the change is in {cut_middle(cause.name, _MAX_NAME_WIDTH)}: {change} a step."
        )


# The whole step


def _print_step(printer: Printer, step: StepChange) -> None:
    before, after = step.before, step.after
    lines = []
    for name in ("mean", "median", "p95", "max"):
        times = getattr(before, f"{name}_ns"), getattr(after, f"{name}_ns")
        lines.append([name, *map(duration, times), _change(ratio(*times))])
    shortest_ns = min(before.mean_ns or 0, after.mean_ns or 0)
    for name, times in (
        ("mean wait for a CPU", (before.run_queue_ns, after.run_queue_ns)),
        ("outside, per step", (before.outside_ns, after.outside_ns)),
    ):
        if any(ns is not None and ns > 0.05 * shortest_ns for ns in times):
            lines.append([name, *map(duration, times), ""])
    lines.append(["steps", f"{before.step_count:,}", f"{after.step_count:,}", ""])
    title = "step, device time" if step.clock == "device" else "step"
    printer.print_table([title, "before", "after", "change"], lines)
    for figures, ordinal in ((before, "first"), (after, "second")):
        if period := figures.stall_period:
            printer.print(f"The {ordinal} run has a long step every {period} steps.", "dim")
        if numbers := list(map(str, figures.left_out)):
            which = f"step {numbers[0]}" if len(numbers) == 1 else f"steps {join(numbers)}"
            printer.print(f"The verdict leaves out the {ordinal} run's long {which}.", "dim")
    if step.verdict.is_a_change and not step.machine_known:
        printer.print("The verdicts assume that the machine was equally busy in both runs.", "dim")


def _print_ranks(printer: Printer, steps: list[StepChange]) -> None:
    chosen = heapq.nlargest(printer.limit(_MAX_RANKS), steps, key=lambda step: step.importance)
    lines = [
        [f"rank {step.rank}", *_cells(step.before.mean_ns, step.after.mean_ns, step.verdict)]
        for step in sorted(chosen, key=lambda step: step.rank)
    ]
    printer.print_table(["mean step", "before", "after", "change", "verdict"], lines)
    printer.print_hidden_count(len(steps) - len(lines), "more rank")


# The tags


def _choose(tags: list[TagChange], count: int) -> list[TagChange]:
    """Return about `count` tags that changed most, with their parents, in their order."""
    parents: dict[TagChange, TagChange | None] = {}
    ancestors: list[TagChange] = []
    for tag in tags:  # They are in depth-first order.
        while ancestors and len(ancestors[-1].path) >= len(tag.path):
            ancestors.pop()
        parents[tag] = ancestors[-1] if ancestors else None
        ancestors += [tag] * bool(tag.path)
    chosen: set[TagChange] = set()
    current: TagChange | None
    for current in sorted(tags, key=_importance, reverse=True):
        if len(chosen) >= count:
            break
        while current is not None and current not in chosen:
            chosen.add(current)
            current = parents[current]
    return [tag for tag in tags if tag in chosen]


def _print_tags(
    printer: Printer, title: str, tags: list[TagChange], limit: int, pair_count: int
) -> None:
    shown = _choose(tags, printer.limit(limit))
    on_device = any(tag.clock == "device" for tag in tags)
    ranks = {tag.rank for tag in tags}
    # Two runs of one rank each are paired whatever their numbers, and count as one rank.
    has_ranks = len(ranks) > 1 and (pair_count > 1 or len({tag.path for tag in tags}) < len(tags))
    lines = [
        [
            _indented_name(tag),
            *[str(tag.rank)] * has_ranks,
            *_cells(tag.before.median_ns, tag.after.median_ns, tag.verdict),
            *[_host_cell(tag)] * on_device,
        ]
        for tag in shown
    ]
    headings = ["tag", *["rank"] * has_ranks, "before", "after", "change", "verdict"]
    printer.print()
    printer.print(title, "bold")
    printer.print_table(headings + ["host time"] * on_device, lines)
    if hidden_count := len(tags) - len(shown):
        printer.print(
            f"and {pluralize(hidden_count, 'tag')} with smaller changes {SHOW_ALL_HINT}", "dim"
        )
    for doubt, (word, explanation) in _DOUBTS.items():
        if any(tag.verdict.doubt == doubt for tag in shown):
            printer.print(f"? {word}: inconclusive, as {explanation}.", "dim")
    for old, new in dict.fromkeys(filter(None, map(_both_names, tags))):
        printer.print(f"{old} in the first run is paired with {new} in the second.", "dim")
    with_operators = [tag for tag in shown if tag.before.operators or tag.after.operators]
    with_operators.sort(key=_importance, reverse=True)
    for tag in with_operators[: printer.limit(MAX_TAGS_WITH_TOP_LIST)]:
        printer.print()
        printer.print(f"Top operators of {tag.name}, per step", "bold", one_line=True)
        printer.print_top_list("  before", tag.before.operators)
        printer.print_top_list("  after", tag.after.operators)


def _both_names(tag: TagChange) -> tuple[str, str] | None:
    """Return the tag's name in each run, if they differ."""
    before_name = tag.before_path[-1] if tag.before_path else tag.name
    return None if before_name == tag.name else (before_name, tag.name)


def _indented_name(tag: TagChange) -> str:
    prefix = "workers: " if tag.worker and len(tag.path) == 1 else ""
    return indented(prefix + " -> ".join(_both_names(tag) or [tag.name]), len(tag.path))


def _host_cell(tag: TagChange) -> str:
    if tag.clock == "host":  # It has no device time, so the other columns are the host's.
        return "(host only)"
    return f"{duration(tag.before.host_median_ns)} -> {duration(tag.after.host_median_ns)}"


def _cells(before_ns: float | None, after_ns: float | None, verdict: Verdict) -> list[str]:
    word = f"? {_DOUBTS[verdict.doubt][0]}" if verdict.doubt in _DOUBTS else verdict.word
    change = ratio(before_ns, after_ns)
    # A large ratio of very short times would only draw the eye.
    is_tiny = verdict.word == "same" and abs((change or 1) - 1) > _TINY_FROM
    return [duration(before_ns), duration(after_ns), "tiny" if is_tiny else _change(change), word]


def _importance(tag: TagChange) -> tuple[bool, float]:
    return tag.verdict.is_a_change, abs((tag.after.median_ns or 0) - (tag.before.median_ns or 0))


def _change(ratio: float | None) -> str:
    """Format a ratio as `+25%` or, from twice as long, as `2.5x`."""
    if ratio is None:
        return "-"
    if ratio >= 1.995:
        return f"{ratio:.1f}x" if ratio < 99.95 else f"{ratio:.0f}x"
    return f"{ratio - 1:+.0%}" if abs(ratio - 1) >= 0.005 else "0%"
