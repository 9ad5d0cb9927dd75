"""Attributes kernels and operators to the tags in which they were launched or run."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from xprof_tags.analysis.measure.rows import Row, TopEntry
from xprof_tags.analysis.measure.tree import Placed
from xprof_tags.analysis.model import NONE, Ints, Kernels, Names, Ranges, intervals

#: The length of the lists of top kernels and top operators.
TOP_COUNT = 5
#: What a graph is called where the trace does not have its kernels.
CUDA_GRAPH = "CUDA graph"


class _TotalsByRow:
    """Sums the calls and the time of each kernel or operator name under each row."""

    def __init__(self, rows: list[Row]) -> None:
        self._rows = rows
        self._calls: dict[Row | None, Counter[int]] = defaultdict(Counter)
        self._time: dict[Row | None, Counter[int]] = defaultdict(Counter)

    def add(self, placed: Placed, thread: Ints, time: Ints, name: Ints, duration: Ints) -> None:
        """Count each event under the ranges that were open on its thread at its time.

        An event on another thread also counts under the training thread's ranges, because PyTorch
        runs the backward pass on other threads while the training thread waits.
        """
        training_thread = placed.process.training_thread
        if not len(name):
            return
        all_calls, all_ns = np.bincount(name), np.bincount(name, duration)
        for index in np.flatnonzero(all_calls).tolist():
            self._calls[None][index] += int(all_calls[index])
            self._time[None][index] += int(all_ns[index])
        if training_thread is None:
            return
        name_count = int(name.max()) + 1
        on_own_thread = placed.process.innermost_open_range(thread, time)
        is_elsewhere = thread != training_thread
        if placed.process.is_moved is not None:  # Such a row passes its events up by itself.
            is_elsewhere &= ~np.r_[placed.process.is_moved, False][on_own_thread]
        on_training_thread = np.full(len(name), -1)
        on_training_thread[is_elsewhere] = placed.process.innermost_open_range(
            np.full(int(is_elsewhere.sum()), training_thread), time[is_elsewhere]
        )
        for open_range in (on_own_thread, on_training_thread):
            events = np.flatnonzero(open_range >= 0)
            # Pack the row and the name into one integer, to find the distinct pairs.
            packed = placed.row_of_range[open_range[events]] * name_count + name[events]
            pairs, pair_index = np.unique(packed, return_inverse=True)
            pair_calls, pair_ns = np.bincount(pair_index), np.bincount(pair_index, duration[events])
            for pair, calls, total_ns in zip(pairs, pair_calls, pair_ns, strict=True):
                index, name_index = divmod(int(pair), name_count)
                row: Row | None = self._rows[index]
                while row is not None:
                    self._calls[row][name_index] += int(calls)
                    self._time[row][name_index] += int(total_ns)
                    row = row.parent

    def top(self, row: Row | None, names: Names) -> list[TopEntry]:
        """Return the names that took longest under the row or, for None, in all."""
        if row not in self._time:
            return []
        longest = self._time[row].most_common(TOP_COUNT)
        return [TopEntry(names[name], self._calls[row][name], total) for name, total in longest]


def add_kernels_and_operators(
    rows: list[Row], placed_processes: list[Placed], names: Names
) -> list[TopEntry]:
    """Set each row's GPU times, top kernels and top operators. Returns the top operators of all."""
    kernel_totals, operator_totals = _TotalsByRow(rows), _TotalsByRow(rows)
    for placed in placed_processes:
        kernels = placed.process.kernels
        if not len(kernels) and not len(placed.process.operators):
            continue
        kernels = kernels.take(kernels.launch != NONE)
        if (kernels.name == NONE).any():
            kernels.name[kernels.name == NONE] = names.add(CUDA_GRAPH)
        if len(kernels):
            _add_gpu_time(rows, placed, kernels)
        kernel_totals.add(
            placed, kernels.thread, kernels.launch, kernels.name, kernels.end - kernels.start
        )
        operators = placed.process.operators
        order = intervals.sort_order(operators.thread, operators.start, -operators.end)
        if (order[1:] < order[:-1]).any():
            operators = operators.take(order)
        operator_totals.add(
            placed, operators.thread, operators.host_time, operators.name, _self_times(operators)
        )
    for row in rows:
        row.kernels = kernel_totals.top(row, names)
        row.operators = operator_totals.top(row, names)
    return operator_totals.top(None, names)


def _add_gpu_time(rows: list[Row], placed: Placed, kernels: Kernels) -> None:
    ranges = placed.process.ranges

    def time_by_row(launched: Kernels, thread: int) -> list[tuple[Row, int]]:
        """Sum the time of the kernels that were launched while each of a thread's rows was open."""
        on_thread = ranges.thread == thread
        range_ns = _kernel_time_launched_in(ranges.take(on_thread), launched)
        row_ns = np.bincount(placed.row_of_range[on_thread], range_ns)
        return [(rows[index], int(row_ns[index])) for index in np.flatnonzero(row_ns).tolist()]

    for thread in np.unique(ranges.thread).tolist():
        launched_here = kernels.thread == thread
        for row, total_ns in time_by_row(kernels.take(launched_here), thread):
            row.gpu_ns += total_ns
        if thread == placed.process.training_thread:
            for row, total_ns in time_by_row(kernels.take(~launched_here), thread):
                row.gpu_other_thread_ns += total_ns


def _kernel_time_launched_in(ranges: Ranges, kernels: Kernels) -> Ints:
    """For each range, sum the durations of the kernels that were launched while it was open."""
    order = np.argsort(kernels.launch)
    launch_times = kernels.launch[order]
    cumulative_ns = np.r_[0, np.cumsum((kernels.end - kernels.start)[order])]
    until_end = cumulative_ns[np.searchsorted(launch_times, ranges.end, "left")]
    inside: Ints = until_end - cumulative_ns[np.searchsorted(launch_times, ranges.start, "left")]
    return inside


def _self_times(operators: Ranges) -> Ints:
    """Return each operator's time outside those it called. They are sorted by thread and start."""
    end, thread, durations = operators.end, operators.thread, operators.end - operators.start
    # The caller is the nearest earlier operator that ends no sooner. If a candidate ends too soon,
    # so does each operator that it skipped, and the next candidate is therefore its candidate.
    caller = np.arange(len(operators)) - 1
    caller[thread[caller] != thread] = -1
    unresolved = np.flatnonzero((caller >= 0) & (end[caller] < end))
    while len(unresolved):
        candidate = caller[unresolved] = caller[caller[unresolved]]
        unresolved = unresolved[(candidate >= 0) & (end[candidate] < end[unresolved])]
    is_called = caller >= 0
    in_callees = intervals.sum_by_group(caller[is_called], durations[is_called], len(operators))
    return np.maximum(durations - in_callees, 0)
