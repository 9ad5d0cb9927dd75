"""Aggregates a trace into rows of statistics, grouped by rank."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xprof_tags.analysis import attribution, caveats, device_time, intervals, memory
from xprof_tags.analysis.intervals import concatenate
from xprof_tags.analysis.model import NONE, Trace
from xprof_tags.analysis.rank import Rank
from xprof_tags.analysis.rows import NestedTimeline, Row
from xprof_tags.analysis.steps import StepSelection
from xprof_tags.analysis.timeline import Timeline, build_timelines
from xprof_tags.analysis.tree import CallTree, Place


@dataclass
class Summary:
    """A trace and its statistics. Reports, findings and diffs are all built from this."""

    trace: Trace
    #: Sorted by number.
    ranks: list[Rank]

    @property
    def has_gpu(self) -> bool:
        return any(len(process.kernels) for process in self.trace.processes)

    @property
    def rows(self) -> list[Row]:
        return [row for rank in self.ranks for row in rank.rows]

    @property
    def nested_timelines(self) -> list[NestedTimeline]:
        return [nested for rank in self.ranks for nested in (*rank.trainers, *rank.workers)]

    @property
    def timelines(self) -> list[Timeline]:
        return [nested.timeline for nested in self.nested_timelines]


def summarize(trace: Trace, selection: StepSelection) -> Summary:
    """Compute the statistics of the selected steps. This moves the ranges out of `trace`."""
    tree = CallTree(trace.names)
    nested_timelines = []
    for timeline in build_timelines(trace, selection):
        process = timeline.process
        placed = tree.add(timeline.ranges, process.rank, process.worker, process.path)
        nested_timelines.append(NestedTimeline(timeline, *placed))
    summary = aggregate(trace, tree, nested_timelines)
    rows = summary.rows
    trace.warnings += caveats.of_ranks(summary.ranks)
    if not rows and not trace.functions:
        trace.warnings.append(
            "The trace contains no ranges. Check that the job reached the profiling window, and "
            "that the code in the window is annotated."
        )
    elif rows and not any(row.total_ns for row in rows):
        trace.warnings.append("The trace's ranges took no time, so shares cannot be computed.")
    return summary


def aggregate(trace: Trace, tree: CallTree, nested_timelines: list[NestedTimeline]) -> Summary:
    """Compute the statistics of the timelines, whose ranges have been added to the tree."""
    ranks: dict[int, Rank] = {}
    for nested in nested_timelines:
        process = nested.timeline.process
        rank = ranks.setdefault(process.rank, Rank(process.rank))
        (rank.workers if process.worker else rank.trainers).append(nested)
    rows = _build_rows(tree, nested_timelines)
    attribution.add_kernels_and_operators(rows, nested_timelines, trace.names)
    for index in tree.depth_first():
        ranks[tree.keys[index].rank].rows.append(rows[index])
    for rank in ranks.values():
        _add_shares_and_phases(rank, tree)
        device_time.add(rank, len(rows))
        memory.add(rank, len(rows))
    return Summary(trace, [ranks[number] for number in sorted(ranks)])


def _build_rows(tree: CallTree, nested_timelines: list[NestedTimeline]) -> list[Row]:
    """Compute every row's count, total and distribution of durations."""
    row_count = len(tree.keys)
    all_ranges = [nested.timeline.ranges for nested in nested_timelines]
    row_of_range = concatenate([nested.row_of_range for nested in nested_timelines])
    durations = concatenate([ranges.end - ranges.start for ranges in all_ranges])
    color = np.full(row_count, NONE)
    for nested, ranges in zip(nested_timelines, all_ranges, strict=True):
        has_color = ranges.color != NONE
        color[nested.row_of_range[has_color]] = ranges.color[has_color]
    count = np.bincount(row_of_range, minlength=row_count)
    total = intervals.sum_by_group(row_of_range, durations, row_count)
    mean = total / count
    squared_error = np.bincount(row_of_range, (durations - mean[row_of_range]) ** 2, row_count)
    std = np.sqrt(squared_error / np.maximum(count - 1, 1))

    # Put each row's durations side by side and sort them, so that quantiles are simple lookups.
    sorted_durations = durations[intervals.sort_order(row_of_range)]
    row_offset = np.cumsum(count) - count
    for offset, length in zip(row_offset.tolist(), count.tolist(), strict=True):
        sorted_durations[offset : offset + length].sort()

    def quantile(fraction: float) -> list[float]:
        position = (count - 1) * fraction
        low = sorted_durations[row_offset + np.floor(position).astype(np.int64)]
        high = sorted_durations[row_offset + np.ceil(position).astype(np.int64)]
        return list((low + (high - low) * (position % 1)).tolist())

    median, p95 = quantile(0.5), quantile(0.95)
    return [
        Row(
            index=i,
            key=key,
            count=int(count[i]),
            total_ns=int(total[i]),
            self_ns=int(total[i]) - tree.children_ns[i],
            median_ns=median[i],
            p95_ns=p95[i],
            std_ns=float(std[i]),
            color=None if color[i] == NONE else int(color[i]),
            parent=tree.parents[i],
        )
        for i, key in enumerate(tree.keys)
    ]


def _add_shares_and_phases(rank: Rank, tree: CallTree) -> None:
    """Set the trainers' rows' `share`, `is_phase`, `on_training_thread` and `is_async`."""
    row_count = len(tree.keys)
    open_ns, measured_ns = np.zeros(row_count, np.int64), 0
    inside_step, is_training, is_async = np.zeros((3, row_count), bool)
    for trainer in rank.trainers:
        timeline, ranges = trainer.timeline, trainer.timeline.ranges
        if rank.has_steps and not len(timeline.steps):
            continue
        # No share may exceed 1. So times are converted to a clock that runs only during steps,
        # and overlapping calls of one row count once.
        start, end = timeline.measured_intervals()
        order, sorted_rows = trainer.sorted_by_row
        clock_start = intervals.disjoint_time_before(start, end, ranges.start)[order]
        clock_end = intervals.disjoint_time_before(start, end, ranges.end)[order]
        open_ns += intervals.union_by_group(sorted_rows, clock_start, clock_end, row_count)
        measured_ns += int((end - start).sum())
        on_training_thread = ranges.thread == timeline.training_thread
        is_training[trainer.row_of_range[on_training_thread]] = True
        is_async[trainer.row_of_range[ranges.is_async == 1]] = True
        inside_step[trainer.row_of_range[on_training_thread & ~timeline.encloses_step]] = True
    for trainer in rank.trainers:
        inside_step[trainer.row_of_range[trainer.timeline.encloses_step]] = False
    for row in rank.rows:
        if measured_ns and not row.key.worker:
            row.share = int(open_ns[row.index]) / measured_ns
            row.on_training_thread = bool(is_training[row.index])
            is_outermost = row.parent is None or not inside_step[row.parent]
            is_in_steps = inside_step[row.index] and row.key.place is Place.IN_STEPS
            row.is_phase = bool(is_in_steps and is_outermost)
            row.is_async = bool(is_async[row.index])
    _keep_phases_apart(rank)


def _keep_phases_apart(rank: Rank) -> None:
    """Phases have to add up to the step, so start/end ranges are none if they overlap."""
    phases = [row for row in rank.rows if row.is_phase]
    if rank.has_steps and any(row.is_async for row in phases):
        tagged_ns = (rank.host.step_ns - rank.host.untagged_ns).sum()
        if sum(rank.host.of(row).sum() for row in phases) > 1.01 * tagged_ns:
            for row in phases:
                row.is_phase = not row.is_async
