"""Rearranges a summary for people to read. The table, the page and the findings use the result.

The JSON's rows follow the ranges' nesting exactly. Here, rows that mean the same thing are merged,
and those that don't are kept apart:

- `Batch 1`, `Batch 2` and so on become one row, `Batch N`.
- The ranges of autograd's threads go under the training thread's tags.
- A range around whole steps, such as an epoch, is no parent of the tags in those steps.
- Tags outside the steps, and those on other threads, get rows of their own.
- Steps with different tags, such as those of training and evaluation, form separate passes.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xprof_tags.analysis import intervals, outside
from xprof_tags.analysis.folding import backward, numbered, passes
from xprof_tags.analysis.rank import Rank
from xprof_tags.analysis.rows import NestedTimeline
from xprof_tags.analysis.summary import Summary, aggregate
from xprof_tags.analysis.timeline import Timeline
from xprof_tags.analysis.tree import CallTree, Place, find_parents

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints, Mask


class Pass(NamedTuple):
    """The folded summary of one kind of step."""

    #: Such as `steps with "backward"`. It is None if the run has only one kind.
    name: str | None
    summary: Summary


def fold(summary: Summary) -> list[Pass]:
    """Return the run's passes, in order of appearance. There is always at least one."""
    original = summary.nested_timelines
    renamed = numbered.rename([nested.timeline for nested in original], summary.trace.names)
    nested_timelines = [
        nested if timeline is nested.timeline else replace(nested, timeline=timeline)
        for nested, timeline in zip(original, renamed, strict=True)
    ]
    if split := passes.split(nested_timelines, summary.trace.names):
        folded = [
            Pass(name, _summarize(summary, [_rearrange(_nest(each)) for each in timelines]))
            for name, timelines in split
        ]
        whole_ns = {rank.number: _window_ns(rank) for rank in summary.ranks}
        for rank in (rank for each in folded for rank in each.summary.ranks):
            rank.other_passes_ns = whole_ns[rank.number] - _window_ns(rank)
        return folded
    layouts = [_rearrange(nested) for nested in nested_timelines]
    if all(layout.is_same_as(nested) for layout, nested in zip(layouts, original, strict=True)):
        return [Pass(None, summary)]
    return [Pass(None, _summarize(summary, layouts))]


def _window_ns(rank: Rank) -> int:
    """Return the host time of the steps and of what follows them, less an untagged ending."""
    idle_ns = outside.after_each_step(rank, None)[outside.ends_a_window(rank)].sum()
    return int(rank.host.step_ns.sum() + outside.total_ns(rank) - idle_ns)


class _Layout(NamedTuple):
    """Where one process's ranges go in the folded tree."""

    nested: NestedTimeline
    parent_range: Ints
    places: Ints | None

    def is_same_as(self, nested: NestedTimeline) -> bool:
        return self.nested is nested and self.parent_range is nested.parent_range


def _nest(timeline: Timeline) -> NestedTimeline:
    """Find the ranges' parents. They get their rows later."""
    no_rows = np.zeros(0, np.int64)
    return NestedTimeline(timeline, no_rows, find_parents(timeline.ranges, timeline.process.path))


def _rearrange(nested: NestedTimeline) -> _Layout:
    parents = nested.parent_range
    if moved := backward.find(nested):
        nested, parents = replace(nested, is_folded=moved.is_folded), moved.parent_range
    timeline = nested.timeline
    if timeline.process.worker or not len(timeline.steps):
        return _Layout(nested, parents, None)
    is_around = timeline.around_steps()
    lifted = np.where(np.r_[is_around, False][parents], -1, parents)
    is_elsewhere = (lifted < 0) & (timeline.ranges.thread != timeline.training_thread)
    is_outside = (lifted < 0) & ~is_around & ~is_elsewhere
    is_outside[is_outside] = _lie_outside_steps(timeline, np.flatnonzero(is_outside))
    places = np.select(
        [is_elsewhere, is_outside, is_around],
        [Place.OTHER_THREADS, Place.OUTSIDE_STEPS, Place.AROUND_STEPS],
    )
    return _Layout(nested, lifted, places) if places.any() else _Layout(nested, parents, None)


def _lie_outside_steps(timeline: Timeline, selected: Ints) -> Mask:
    start, end = timeline.ranges.start[selected], timeline.ranges.end[selected]
    steps, middle = timeline.steps, start + (end - start) // 2
    # After the last known gap comes a step that the trace doesn't have whole.
    is_outside = ~intervals.contain(steps.start, steps.end + 1, middle)
    is_outside &= middle <= timeline.gap_end[-1]
    return is_outside & ~timeline.encloses_step[selected]


def _summarize(summary: Summary, layouts: list[_Layout]) -> Summary:
    tree = CallTree(summary.trace.names)
    nested_timelines = []
    for nested, parents, places in layouts:
        process = nested.timeline.process
        rows, _ = tree.add(
            nested.timeline.ranges, process.rank, process.worker, process.path, parents, places
        )
        nested_timelines.append(replace(nested, row_of_range=rows))
    return aggregate(summary.trace, tree, nested_timelines)
