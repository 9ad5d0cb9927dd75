"""Measures the garbage collections and the recompiles in a rank's steps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xprof_tags.analysis.measure.rows import Row
from xprof_tags.analysis.measure.tree import Placed
from xprof_tags.analysis.model import Causes, Ints, Process, Recompile, intervals


@dataclass
class Pauses:
    """The pauses of one kind that lie in steps, in order of time."""

    start: Ints
    end: Ints
    #: For each, the index of the rank's step, and its row or None.
    step: Ints
    rows: list[Row | None]
    #: Their time in each of the rank's steps.
    step_ns: Ints
    #: For recompiles, what is known of each.
    details: list[Recompile]


def collections(rows: list[Row], windows: list[Placed]) -> Pauses:
    tables = [_causes(placed.process).collections for placed in windows]
    return _measure(rows, windows, [(each.start, each.end) for each in tables], [])


def recompiles(rows: list[Row], windows: list[Placed]) -> Pauses:
    lists = [_causes(placed.process).recompiles for placed in windows]
    times = [np.array([each[:2] for each in one], np.int64).reshape(-1, 2).T for one in lists]
    details = [each for one in lists for each in one]
    return _measure(rows, windows, [(start, end) for start, end in times], details)


def _causes(process: Process) -> Causes:
    return process.causes or Causes()


def _measure(
    rows: list[Row], windows: list[Placed], times: list[tuple[Ints, Ints]], details: list[Recompile]
) -> Pauses:
    step, row, step_ns, first_step = [], [], [], 0
    for placed, (start, end) in zip(windows, times, strict=True):
        process, steps, middle = placed.process, placed.process.steps, start + (end - start) // 2
        if len(start):
            index = intervals.index_of(steps.start, steps.end, middle)
            step.append(np.where(index < 0, -1, index + first_step))
            threads = np.full(len(start), process.training_thread or 0)
            open_range = process.innermost_open_range(threads, middle)
            open_range[np.r_[process.encloses_step, False][open_range]] = -1
            row.append(np.r_[placed.row_of_range, -1][open_range])
            step_ns.append(
                intervals.time_in_bins(*intervals.merge(start, end), steps.start, steps.end)
            )
        else:
            step_ns.append(np.zeros(len(steps), np.int64))
        first_step += len(steps)
    kept = np.flatnonzero(intervals.concatenate(step) >= 0)
    return Pauses(
        intervals.concatenate([start for start, _ in times])[kept],
        intervals.concatenate([end for _, end in times])[kept],
        intervals.concatenate(step)[kept],
        [
            rows[index] if index >= 0 else None
            for index in intervals.concatenate(row)[kept].tolist()
        ],
        intervals.concatenate(step_ns),
        [details[index] for index in kept.tolist()] if details else [],
    )
