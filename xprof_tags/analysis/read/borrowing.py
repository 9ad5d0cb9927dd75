"""Moves what only one view of a window has into the view that the report uses.

Only the built-in trace has measurements, causes and errors, and only a framework's file has
operators. The views' clocks differ a little, so their ranges are paired by name and order.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from xprof_tags.analysis.model import NONE, Ints, Process, Ranges, Steps, intervals, metrics
from xprof_tags.analysis.model.metrics import Measurements, Metric


def take_details(kept: Process, other: Process) -> None:
    """Give `kept` all the details of `other`, which overlaps it in time."""
    kept.notes.sync |= other.notes.sync
    kept.notes.interrupted |= other.notes.interrupted
    kept.notes.from_waits |= other.notes.from_waits
    kept.notes.asynchronous |= other.notes.asynchronous
    if not (other.measurements or other.causes or len(other.operators)):
        return
    our_steps, their_steps = _pair_steps(kept.steps, other.steps)
    offset = int(np.median(our_steps.start - their_steps.start)) if len(our_steps) else 0
    if other.causes:
        other.causes.shift(offset)
        kept.causes = kept.causes.followed_by(other.causes) if kept.causes else other.causes
    ours, theirs = _nested_ranges(kept), _nested_ranges(other)
    our_index, their_index = _pair_ranges(ours, theirs, offset)
    paired = ours.take(our_index)
    takes_memory = _agree_on_memory(kept, other)
    for metric, table in other.measurements.items():
        if metric.is_memory and not takes_memory:
            continue
        if metric.of_step:
            values = metrics.of_steps(table, metric, their_steps)
            _add(kept, metric, Measurements(np.zeros_like(values), our_steps.start, values))
        else:
            values = metrics.of_ranges(table, metric, theirs, np.ones(len(theirs), bool))
            _add(kept, metric, Measurements(paired.thread, paired.start, values[their_index]))
    if len(other.operators):
        _take_operators(kept, other, paired, theirs.take(their_index), offset)


def _agree_on_memory(kept: Process, other: Process) -> bool:
    """Return whether `other`'s memory can be used. Of two kinds, the allocator's is kept."""
    if other.notes.memory == "allocator" and kept.notes.memory == "resident":
        tables = kept.measurements.items()
        kept.measurements = {metric: table for metric, table in tables if not metric.is_memory}
        kept.notes.memory = None
    kept.notes.memory = kept.notes.memory or other.notes.memory
    return kept.notes.memory == other.notes.memory


def _add(process: Process, metric: Metric, table: Measurements) -> None:
    columns = [column[table.value != NONE] for column in table]
    if earlier := process.measurements.get(metric):
        columns = [np.r_[old, new] for old, new in zip(earlier, columns, strict=True)]
    process.measurements[metric] = Measurements(*columns)


def _nested_ranges(process: Process) -> Ranges:
    ranges = process.ranges.take(process.ranges.is_async == 0)
    return ranges.take(intervals.sort_order(ranges.thread, ranges.start, -ranges.end))


def _pair_steps(ours: Steps, theirs: Steps) -> tuple[Steps, Steps]:
    """Return the steps that both views have, in order. A number may recur, as in each epoch."""
    ours, theirs = (steps.take(np.argsort(steps.start)) for steps in (ours, theirs))
    if not len(ours) or not len(theirs):
        return ours.take(slice(0)), theirs.take(slice(0))
    # The later of the two first steps is in both views. Find it in the other, by number and time.
    shifts = [(index, 0) for index in np.flatnonzero(ours.number == theirs.number[0]).tolist()]
    shifts += [(0, index) for index in np.flatnonzero(theirs.number == ours.number[0]).tolist()]
    our_first, their_first = min(
        shifts, key=lambda at: abs(ours.start[at[0]] - theirs.start[at[1]]), default=(0, 0)
    )
    steps = np.arange(min(len(ours) - our_first, len(theirs) - their_first))
    steps = steps[ours.number[our_first + steps] == theirs.number[their_first + steps]]
    return ours.take(our_first + steps), theirs.take(their_first + steps)


def _calls_by_tag(ranges: Ranges) -> Iterator[tuple[tuple[int, int], Ints]]:
    """Yield each thread and name, with the indexes of its ranges in order of time."""
    order = np.lexsort((ranges.start, ranges.name, ranges.thread))
    differs = (np.diff(ranges.thread[order]) != 0) | (np.diff(ranges.name[order]) != 0)
    for calls in np.split(order, np.flatnonzero(differs) + 1) if len(order) else ():
        yield (int(ranges.thread[calls[0]]), int(ranges.name[calls[0]])), calls


def _pair_ranges(ours: Ranges, theirs: Ranges, offset: int) -> tuple[Ints, Ints]:
    """Return the indexes of the same ranges in both views. Our clock is ahead by `offset`."""
    our_calls = dict(_calls_by_tag(ours))
    our_indexes, their_indexes = [], []
    for tag, their_index in _calls_by_tag(theirs):
        our_index = our_calls.get(tag)
        if our_index is None:
            continue
        if len(our_index) != len(their_index):
            # One view began later or ended earlier. Skip what the other has before their overlap.
            our_start, their_start = ours.start[our_index], theirs.start[their_index] + offset
            first = max(our_start[0], their_start[0])
            our_index = our_index[np.abs(our_start - first).argmin() :]
            their_index = their_index[np.abs(their_start - first).argmin() :]
        count = min(len(our_index), len(their_index))
        our_indexes.append(our_index[:count])
        their_indexes.append(their_index[:count])
    return intervals.concatenate(our_indexes), intervals.concatenate(their_indexes)


def _take_operators(
    kept: Process, other: Process, ours: Ranges, theirs: Ranges, offset: int
) -> None:
    """Place each operator between the same two range edges as in its own file."""
    operators = other.operators
    operators.host_time = operators.start + offset
    if len(ours):
        threads, thread_index = np.unique(theirs.thread, return_inverse=True)
        busiest = threads[np.bincount(thread_index, theirs.end - theirs.start).argmax()]
        origin = int(theirs.start.min())  # Floats would round times since the epoch.
        for thread in np.unique(operators.thread).tolist():
            on_thread = theirs.thread == (thread if thread in threads else busiest)
            their_edges, our_edges = (
                np.sort(np.r_[ranges.start[on_thread], ranges.end[on_thread]]) - origin
                for ranges in (theirs, ours)
            )
            selected = operators.thread == thread
            start = operators.start[selected]
            shift = np.interp(start - origin, their_edges, our_edges - their_edges)
            operators.host_time[selected] = start + shift.astype(np.int64)
    operators.start, operators.end = operators.start + offset, operators.end + offset
    kept.operators = kept.operators.followed_by(operators)
