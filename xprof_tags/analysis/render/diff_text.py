"""The sentences and the tables of a comparison, for the terminal and the page."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from xprof_tags.analysis.diff.comparison import (
    Doubt,
    LineChange,
    PassChange,
    StepChange,
    TagChange,
    Verdict,
    ratio,
)
from xprof_tags.analysis.model import Place
from xprof_tags.analysis.model.text import amount, cut_middle, duration, join, rate

#: Those of `cells`.
HEADINGS = ("before", "after", "change", "verdict")
_MAX_NAMED_TAGS = 3
_MAX_NAME_WIDTH = 30
#: A larger change is `same` only because the times are too short to matter.
_TINY_FROM = 0.1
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


# The answer


class Sentence(NamedTuple):
    text: str
    #: `code` for a line's source, or else the verdict that it states, if it states one.
    kind: str = ""


def answer(loop: PassChange) -> Iterator[Sentence]:
    """Give the verdict on the step first, and then what is known of its cause."""
    step = loop.step
    if step is None or not step.has_enough_steps:
        reason = "too few steps to compare" if step else "no rank in common"
        only_one = "only one run has these steps" if loop.name and not step else None
        yield Sentence(f"No verdict: {only_one or 'the runs have ' + reason}.")
        return
    verdict = step.verdict
    subject = f"step of rank {step.rank}" if len(loop.steps) > 1 else "step"
    predicate = "takes the same time" if verdict.word == "same" else f"is {verdict.word}"
    times = f"{duration(step.before.mean_ns)} -> {duration(step.after.mean_ns)}"
    headline = f"The {subject} {predicate}: {times} on average ({_change(step.ratio)})."
    if (work := step.work) is not None:
        rates = f"{amount(work.before.per_second)} -> {rate(work.after.per_second, work.unit)}"
        headline = f"For the same work, the {subject} {predicate}: {rates}."
    yield Sentence(headline, verdict.word)
    if work is not None:
        yield Sentence(
            f"A step has {amount(work.after.per_step)} {work.unit}, where it had "
            f"{amount(work.before.per_step)}. So the first run's times below are multiplied by "
            f"{work.ratio:.3g}."
        )
    if verdict.word == "inconclusive":
        yield Sentence(_STEP_DOUBTS[verdict.doubt])
    elif verdict.is_a_change:
        # The mean shows the change unless it overstates it, or a busy baseline hides it.
        shown, net_ratio = step.ratio or math.inf, verdict.net_ratio
        if verdict.word == "faster":
            shown, net_ratio = 1 / shown, 1 / net_ratio if net_ratio else math.inf
        if shown > 1.2 * net_ratio or shown < min(net_ratio, 1.5) / 1.2:
            net = _change(verdict.net_ratio)
            yield Sentence(f"Without the machine's part and stray long steps, it is {net}.")
        else:  # The phases' means include those, so they could point at the wrong phase.
            yield from _cause(step, loop.tags)
    step = max(loop.steps, key=lambda each: each.outside.net_ratio)
    if step.outside.word != "same":
        word = {"slower": "longer", "faster": "shorter"}.get(step.outside.word, "inconclusive")
        times = f"{duration(step.before.outside_ns)} -> {duration(step.after.outside_ns)}"
        yield Sentence(f"The time outside the steps is {word}: {times} a step.", step.outside.word)
    if changes := [each.line for each in loop.steps if each.line]:
        yield from _line(max(changes, key=lambda each: each.after_ns - each.before_ns))
    for word in ("slower", "faster"):
        if tags := [tag for tag in loop.tags if tag.verdict.word == word]:
            yield Sentence(f"{word.capitalize()} tags: {_list_names(tags)}.")


def _line(change: LineChange) -> Iterator[Sentence]:
    earlier = f" from {duration(change.before_ns)}" if change.before_ns else ""
    where = change.line.place + ", in the workers" * change.worker
    yield Sentence(
        f"The line that grew is {where}:{earlier} to {duration(change.after_ns)} a step."
    )
    if change.line.source:
        yield Sentence(change.line.source, "code")


def _list_names(tags: list[TagChange]) -> str:
    """Name the tags that changed most."""
    names = list(dict.fromkeys(tag.name for tag in sorted(tags, key=importance, reverse=True)))
    listed = [cut_middle(name, _MAX_NAME_WIDTH) for name in names[:_MAX_NAMED_TAGS]]
    if len(names) > len(listed):
        listed.append(f"{len(names) - len(listed):,} more")
    return join(listed)


def _cause(step: StepChange, tags: list[TagChange]) -> Iterator[Sentence]:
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
        yield Sentence(
            f"Most of the change is in {cut_middle(cause.name, _MAX_NAME_WIDTH)}: {change} a step."
        )


# The whole step


def step_table(step: StepChange) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the lines."""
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
    return [title, "before", "after", "change"], lines


def step_notes(step: StepChange) -> Iterator[str]:
    for figures, ordinal in ((step.before, "first"), (step.after, "second")):
        if period := figures.stall_period:
            yield f"The {ordinal} run has a long step every {period} steps."
        if numbers := list(map(str, figures.left_out)):
            which = f"step {numbers[0]}" if len(numbers) == 1 else f"steps {join(numbers)}"
            yield f"The verdict leaves out the {ordinal} run's long {which}."
    if step.verdict.is_a_change and not step.machine_known:
        yield "The verdicts assume that the machine was equally busy in both runs."


# The tags


class TagTable(NamedTuple):
    title: str
    #: By rank, and in depth-first order.
    tags: list[TagChange]
    is_outside: bool
    #: How many pairs of ranks were compared.
    pair_count: int

    def largest_changes(self, count: int) -> list[TagChange]:
        """Return about `count` tags that changed most, with their parents, in their order."""
        parents: dict[TagChange, TagChange | None] = {}
        ancestors: list[TagChange] = []
        for tag in self.tags:  # They are in depth-first order.
            while ancestors and len(ancestors[-1].path) >= len(tag.path):
                ancestors.pop()
            parents[tag] = ancestors[-1] if ancestors else None
            ancestors += [tag] * bool(tag.path)
        chosen: set[TagChange] = set()
        current: TagChange | None
        for current in sorted(self.tags, key=importance, reverse=True):
            if len(chosen) >= count:
                break
            while current is not None and current not in chosen:
                chosen.add(current)
                current = parents[current]
        return [tag for tag in self.tags if tag in chosen]

    def columns(self, shown: list[TagChange]) -> dict[str, list[str]]:
        """Return the columns that follow these tags' names, by their headings."""
        columns = {}
        # Two runs of one rank each are paired whatever their numbers, and count as one rank.
        repeats_a_tag = len({tag.path for tag in self.tags}) < len(self.tags)
        if len({tag.rank for tag in self.tags}) > 1 and (self.pair_count > 1 or repeats_a_tag):
            columns["rank"] = [str(tag.rank) for tag in shown]
        lines = [cells(tag.before.median_ns, tag.after.median_ns, tag.verdict) for tag in shown]
        for position, heading in enumerate(HEADINGS):
            columns[heading] = [line[position] for line in lines]
        if any(tag.clock == "device" for tag in self.tags):
            columns["host time"] = list(map(_host_cell, shown))
        return columns

    def notes(self, shown: list[TagChange]) -> Iterator[str]:
        for doubt, (word, explanation) in _DOUBTS.items():
            if any(tag.verdict.doubt == doubt for tag in shown):
                yield f"? {word}: inconclusive, as {explanation}."
        for old, new in dict.fromkeys(filter(None, map(_both_names, self.tags))):
            yield f"{old} in the first run is paired with {new} in the second."


def tag_tables(loop: PassChange) -> list[TagTable]:
    """Return the tables of the tags in the steps and of those outside them, if there are any."""
    untagged = [each.untagged for each in loop.steps if each.has_steps]
    tags = sorted(
        loop.tags + untagged, key=lambda tag: (len(loop.steps) > 1 and tag.rank, tag.worker)
    )
    outside = [tag for tag in tags if tag.place is Place.OUTSIDE_STEPS]
    in_steps = [tag for tag in tags if not (tag.place is Place.OUTSIDE_STEPS or _is_ignored(tag))]
    clock = "device time" if any(tag.clock == "device" for tag in in_steps) else "time"
    tables = [
        TagTable(f"Median {clock} per step", in_steps, False, len(loop.steps)),
        TagTable(
            "Outside the steps: median time between two steps", outside, True, len(loop.steps)
        ),
    ]
    return [table for table in tables if table.tags]


def describe_ignored(loop: PassChange) -> str | None:
    ignored = list(filter(_is_ignored, loop.tags))
    return f"Before the steps, and not compared: {_list_names(ignored)}." if ignored else None


def _is_ignored(tag: TagChange) -> bool:
    return tag.verdict.doubt is Doubt.OUTSIDE_STEPS or tag.place is Place.BEFORE_STEPS


def _both_names(tag: TagChange) -> tuple[str, str] | None:
    """Return the tag's name in each run, if they differ."""
    before_name = tag.before_path[-1] if tag.before_path else tag.name
    return None if before_name == tag.name else (before_name, tag.name)


def name(tag: TagChange) -> str:
    prefix = "workers: " if tag.worker and len(tag.path) == 1 else ""
    return prefix + " -> ".join(_both_names(tag) or [tag.name])


def _host_cell(tag: TagChange) -> str:
    if tag.clock == "host":  # It has no device time, so the other columns are the host's.
        return "(host only)"
    return f"{duration(tag.before.host_median_ns)} -> {duration(tag.after.host_median_ns)}"


def cells(before_ns: float | None, after_ns: float | None, verdict: Verdict) -> list[str]:
    word = f"? {_DOUBTS[verdict.doubt][0]}" if verdict.doubt in _DOUBTS else verdict.word
    change = ratio(before_ns, after_ns)
    # A large ratio of very short times would only draw the eye.
    is_tiny = verdict.word == "same" and abs((change or 1) - 1) > _TINY_FROM
    return [duration(before_ns), duration(after_ns), "tiny" if is_tiny else _change(change), word]


def importance(tag: TagChange) -> tuple[bool, float]:
    return tag.verdict.is_a_change, abs((tag.after.median_ns or 0) - (tag.before.median_ns or 0))


def _change(ratio: float | None) -> str:
    """Format a ratio as `+25%` or, from twice as long, as `2.5x`."""
    if ratio is None:
        return "-"
    if ratio >= 1.995:
        return f"{ratio:.1f}x" if ratio < 99.95 else f"{ratio:.0f}x"
    return f"{ratio - 1:+.0%}" if abs(ratio - 1) >= 0.005 else "0%"
