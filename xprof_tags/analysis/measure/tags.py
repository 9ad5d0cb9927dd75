"""Computes each row's figures on the host's clock, and its totals of the declared metrics."""

from __future__ import annotations

import numpy as np

from xprof_tags.analysis.measure.rows import Row, Total
from xprof_tags.analysis.measure.series import StepSeries
from xprof_tags.analysis.measure.tree import Placed
from xprof_tags.analysis.model import NONE, Ints, Place, intervals, metrics


def add_statistics(rows: list[Row], placed_processes: list[Placed]) -> None:
    """Compute every row's count, total and distribution of durations."""
    row_count = len(rows)
    all_ranges = [placed.process.ranges for placed in placed_processes]
    row_of_range = intervals.concatenate([placed.row_of_range for placed in placed_processes])
    durations = intervals.concatenate([ranges.end - ranges.start for ranges in all_ranges])
    color = np.full(row_count, NONE)
    for placed, ranges in zip(placed_processes, all_ranges, strict=True):
        has_color = ranges.color != NONE
        color[placed.row_of_range[has_color]] = ranges.color[has_color]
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

    columns = count.tolist(), total.tolist(), quantile(0.5), quantile(0.95), std.tolist()
    for row, own_color, figures in zip(
        rows, color.tolist(), zip(*columns, strict=True), strict=True
    ):
        row.count, row.total_ns, row.median_ns, row.p95_ns, row.std_ns = figures
        row.self_ns += row.total_ns
        row.color = None if own_color == NONE else own_color


def time_open(placed: Placed, start: Ints, end: Ints, row_count: int) -> Ints:
    """Return for how long each row was open in these intervals. Calls that overlap count once."""
    ranges, (order, sorted_rows) = placed.process.ranges, placed.sorted_by_row
    clock_start = intervals.disjoint_time_before(start, end, ranges.start)[order]
    clock_end = intervals.disjoint_time_before(start, end, ranges.end)[order]
    return intervals.union_by_group(sorted_rows, clock_start, clock_end, row_count)


def add_shares_and_phases(rows: list[Row], windows: list[Placed], host: StepSeries) -> None:
    """Set the main process's rows' `share`, `is_phase`, `on_training_thread` and `is_async`."""
    open_ns, measured_ns = np.zeros(len(rows), np.int64), 0
    inside_step, is_training, is_async = np.zeros((3, len(rows)), bool)
    for placed in windows:
        process, ranges = placed.process, placed.process.ranges
        if host.has_steps and not len(process.steps):
            continue
        start, end = process.measured_intervals()
        open_ns += time_open(placed, start, end, len(rows))
        measured_ns += int((end - start).sum())
        on_training_thread = ranges.thread == process.training_thread
        is_training[placed.row_of_range[on_training_thread]] = True
        is_async[placed.row_of_range[ranges.is_async == 1]] = True
        inside_step[placed.row_of_range[on_training_thread & ~process.encloses_step]] = True
    for placed in windows:
        inside_step[placed.row_of_range[placed.process.encloses_step]] = False
    for row in rows:
        if measured_ns and not row.worker:
            row.share = int(open_ns[row.index]) / measured_ns
            row.on_training_thread = bool(is_training[row.index])
            is_outermost = row.parent is None or not inside_step[row.parent.index]
            is_in_steps = inside_step[row.index] and row.place is Place.IN_STEPS
            row.is_phase = bool(is_in_steps and is_outermost)
            row.is_async = bool(is_async[row.index])
    # Phases have to add up to the step, so start/end ranges are none if they overlap.
    phases = [row for row in rows if row.is_phase]
    if host.has_steps and any(row.is_async for row in phases):
        tagged_ns = (host.step_ns - host.untagged_ns).sum()
        if sum(host.of(row).sum() for row in phases) > 1.01 * tagged_ns:
            for row in phases:
                row.is_phase = not row.is_async


def add_totals(rows: list[Row], metric: metrics.Metric, windows: list[Placed]) -> None:
    totals, calls = np.zeros((2, len(rows)), np.int64)
    for placed in windows:
        if metric in placed.process.measurements:
            values = placed.process.range_values(metric)
            measured, values = placed.row_of_range[values != NONE], values[values != NONE]
            calls += np.bincount(measured, minlength=len(rows))
            if metric.total == "max":
                np.maximum.at(totals, measured, values)
            else:
                totals += intervals.sum_by_group(measured, values, len(rows))
    for index in np.flatnonzero(calls).tolist():
        rows[index].totals[metric] = Total(int(totals[index]), int(calls[index]))
