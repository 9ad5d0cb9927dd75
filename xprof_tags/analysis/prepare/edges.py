"""Settles what belongs to a window and to its first and last steps."""

from __future__ import annotations

import numpy as np

from xprof_tags._base import names
from xprof_tags.analysis.model import NONE, Ints, Mask, Process, Steps, intervals

#: A framework's profiler has its own clock, so its ranges may stick out of a step by this much.
CLOCK_SKEW_NS = 50_000
#: A step that began this much too early is left as it is.
_MAX_EARLY_SHARE = 0.01
NEVER = np.iinfo(np.int64).max
#: A last step has run on if its untagged end is this much longer than any other step's.
_MIN_OVERRUN_SHARE, _MIN_OVERRUN_NS = 0.25, 1_000_000


def clip_to_windows(process: Process) -> None:
    """nsys may have recorded before and after the windows."""
    if process.source != "nsys" or not len(process.windows):
        return
    start, end = intervals.merge(process.windows.start, process.windows.end)
    if not (in_window := intervals.contain(start, end, process.ranges.start)).all():
        process.ranges = process.ranges.take(in_window)
    latest_end = end[np.searchsorted(start, process.ranges.start, "right") - 1]
    process.ranges.end = np.minimum(process.ranges.end, latest_end)
    lost = process.lost_launches
    process.lost_launches = lost[intervals.contain(start, end, lost)]


def drop_hang_that_ended(process: Process) -> None:
    """A long evaluation or checkpoint is no hang, once the job has gone on or has ended well."""
    if (causes := process.causes) is not None and causes.hang is not None:
        has_ended_well = not (process.cut_short or process.notes.interrupted)
        # An interrupt ends the step that hangs, but begins no other.
        edge = process.steps.start if process.notes.interrupted else process.steps.end
        if has_ended_well or (edge > causes.hang.time).any():
            causes.hang = None


def _marks_of_steps(process: Process, name: str, *, times: bool = False) -> Ints:
    """Return the value, or the time, of the mark with this name in each sorted step, or NONE."""
    steps, marks = process.steps, process.own_marks_named(name)
    found = np.full(len(steps) + 1, NONE)
    found[intervals.index_of(steps.start, steps.end + 1, marks[:, 0])] = marks[:, 0 if times else 1]
    return found[:-1]


def drop_empty_fetches(process: Process) -> None:
    """Drop the steps whose fetch found no batch, and the ranges inside them."""
    ranges, steps = process.ranges, sorted_without_overlaps(process.steps)
    process.steps = steps
    if not (is_empty := _marks_of_steps(process, names.EMPTY_FETCH) != NONE).any():
        return
    # A range is matched to a step by its midpoint, because its edges may be off by the clock skew.
    step = np.searchsorted(steps.start, ranges.middle, "right") - 1
    in_step = (step >= 0) & (ranges.thread == steps.thread[step])
    in_step &= steps.start[step] - CLOCK_SKEW_NS <= ranges.start
    in_step &= ranges.start <= steps.end[step]
    in_step &= ranges.end <= steps.end[step] + CLOCK_SKEW_NS
    process.ranges, process.steps = ranges.take(~(in_step & is_empty[step])), steps.take(~is_empty)


def correct_starts(process: Process) -> None:
    """Apply what automatic tagging learned of a step's start once it had seen the update."""
    if not {names.LATE_START, names.JOINS}.intersection(mark[0] for mark in process.own_marks):
        return
    steps, ranges = process.steps, process.ranges
    start, is_kept = steps.start.copy(), np.ones(len(steps), bool)
    marked_at = _marks_of_steps(process, names.LATE_START, times=True)
    ago_ns, joins = (_marks_of_steps(process, each) for each in (names.LATE_START, names.JOINS))
    for step in np.flatnonzero(ago_ns > 0).tolist():
        # The mark is a little later than the reading of the clock that it holds.
        time = marked_at[step] - ago_ns[step]
        is_open = (start[step] <= ranges.start) & (ranges.start < time) & (time < ranges.end)
        is_open &= (ranges.thread == steps.thread[step]) & (ranges.end <= steps.end[step])
        true_start = ranges.start[is_open].min(initial=time)
        # Measurements go by start, and a step that is nearly whole should keep its own.
        if true_start - start[step] > _MAX_EARLY_SHARE * (steps.end[step] - start[step]):
            start[step] = true_start
    number = steps.number.copy()
    for step in np.flatnonzero(joins > 0).tolist():
        parts = np.flatnonzero(is_kept[:step])[-joins[step] :]
        is_kept[parts] = False
        if len(parts) == joins[step]:
            start[step], number[step] = start[parts[0]], number[parts[0]]
            start[step] += 1  # Measurements go by start, and the first part's must not match.
        else:  # It began before the window.
            is_kept[step] = False
    process.steps = Steps.of(start, steps.end, steps.thread, number).take(is_kept)


def sorted_without_overlaps(steps: Steps) -> Steps:
    """Sort the steps, and drop each one that starts before an earlier one has ended."""
    if (steps.start[1:] >= steps.end[:-1]).all() and (steps.start[1:] > steps.start[:-1]).all():
        return steps
    steps = steps.take(np.lexsort((-steps.end, steps.start)))
    latest_end = np.maximum.accumulate(steps.end)
    return steps.take(np.r_[True, steps.start[1:] >= latest_end[:-1]][: len(steps)])


def find_ends_of_windows(process: Process) -> None:
    """A step lasts until the next one begins, so a window's last may be empty, or too long."""
    if not len(process.steps):
        return
    _find_gaps(process)
    is_last = process.steps.is_last == 1
    if is_last.all():
        return
    tail_ns = _time_after_work(process)
    step_ns = process.steps.end - process.steps.start
    is_empty = tail_ns == step_ns
    # One other step is no evidence of what a step holds, unless its tags name their steps.
    is_known = (~is_last).sum() > 1 or (process.ranges.step != NONE).any()
    if is_known and is_empty.any() and not (is_empty & ~is_last).any():
        # The loop was left, or the profiler stopped, before this step's work began.
        process.steps, tail_ns = process.steps.take(~is_empty), tail_ns[~is_empty]
        _find_gaps(process)
        is_last, step_ns = process.steps.is_last == 1, step_ns[~is_empty]
    if process.has_recorded_steps:
        _shorten_last_steps(process, is_last, tail_ns, int(np.median(step_ns)))


def _shorten_last_steps(process: Process, is_last: Mask, tail_ns: Ints, usual_step_ns: int) -> None:
    """End the last step of a window or a loop as long after its work as the others end."""
    ranges, steps = process.ranges, process.steps
    ends_loop = _marks_of_steps(process, names.LOOP_ENDS) != NONE
    is_whole = ~(is_last | ends_loop)
    if is_whole.sum() < 2:
        return
    usual_ns, longest_ns = int(np.median(tail_ns[is_whole])), tail_ns[is_whole].max()
    if ends_loop.any():  # A tag that the other steps lack, such as a checkpoint's, comes after it.
        in_whole_step = np.r_[is_whole, False][process.step_of_ranges()]
        is_usual = np.isin(ranges.name, ranges.name[in_whole_step])
        tail_ns = np.where(ends_loop, _time_after_work(process, is_usual), tail_ns)
    slack_ns = max(_MIN_OVERRUN_SHARE * usual_step_ns, _MIN_OVERRUN_NS)
    ran_on = ~is_whole & (tail_ns > np.where(ends_loop, usual_ns, longest_ns) + slack_ns)
    work_end = steps.end - tail_ns
    starts = np.sort(ranges.start[ranges.thread == process.training_thread])
    next_range = np.r_[starts, NEVER][np.searchsorted(starts, work_end)]
    steps.end = np.where(ran_on, np.minimum(work_end + usual_ns, next_range), steps.end)
    steps.was_shortened = ran_on.astype(np.int64)


def _time_after_work(process: Process, is_work: Mask | bool = True) -> Ints:
    """Return each step's time after its last tag or, with no tags, its last operator or launch."""
    ranges, steps = process.ranges, process.steps
    counts = (ranges.thread == process.training_thread) & ~process.encloses_step & is_work
    start, end = ranges.start[counts], ranges.end[counts]
    if not len(start):
        launches = process.kernels.host_time
        start = np.r_[process.operators.start, launches]
        end = np.r_[process.operators.end, launches + 1]
    start, end = intervals.merge(start, end)
    last_end = np.r_[NONE, end][np.searchsorted(start, steps.end)]
    tail_ns: Ints = steps.end - np.clip(last_end, steps.start, steps.end)
    return tail_ns


def _find_gaps(process: Process) -> None:
    steps = process.steps
    steps.lead_start, steps.gap_end = steps.start, _gap_ends(process)
    steps.is_last = (steps.gap_end != np.r_[steps.start[1:], NEVER]).astype(np.int64)


def _gap_ends(process: Process) -> Ints:
    ranges, steps = process.ranges, process.steps
    if len(process.windows):
        window_start, window_end = intervals.merge(process.windows.start, process.windows.end)
        window = intervals.index_of(window_start, window_end, steps.middle)
        gap_end = np.minimum(np.r_[steps.start[1:], NEVER], np.r_[window_end, NONE][window])
        return np.where(gap_end > steps.end, gap_end, steps.end)
    # Where step numbers jump, the profiler was off, unless the file is known to be one recording.
    is_recorded = (np.diff(steps.number) == 1) | process.has_tagged_steps | process.cut_short
    last_end = int(steps.end[-1])
    is_later = (ranges.start >= last_end) & (ranges.thread == process.training_thread)
    if is_later.any():
        # What follows the last step may be a step that the file doesn't have whole.
        later = ranges.take(is_later & (ranges.is_async == 0))
        is_outermost = later.start >= np.r_[NONE, np.maximum.accumulate(later.end)][:-1]
        in_steps = intervals.contain(steps.start, steps.end, ranges.start)
        is_new = is_outermost & ~np.isin(later.name, ranges.name[in_steps])
        last_end = int(later.end[is_new].max(initial=last_end))
    return np.append(np.where(is_recorded, steps.start[1:], steps.end[:-1]), last_end)


def find_lead_ins(process: Process) -> None:
    """Count from the first call of a tag that recurs between steps, such as an evaluation.

    What else comes before a window's first step is the job's start-up.
    """
    steps, ranges = process.steps, process.ranges
    if process.worker or not len(steps) or (steps.gap_end == steps.end).all():
        return
    tags = np.flatnonzero(process.outermost_tags())
    start, end, name = ranges.start[tags], ranges.end[tags], ranges.name[tags]
    middle = start + (end - start) // 2
    is_early = ~intervals.contain(steps.start, steps.gap_end, middle) & (end <= steps.start[-1])
    if is_early.any():
        is_early &= np.isin(name, name[intervals.contain(steps.end, steps.gap_end, middle)])
        following = np.searchsorted(steps.start, middle[is_early])
        steps.lead_start = steps.start.copy()
        earliest = np.r_[NONE, steps.gap_end][following]
        np.minimum.at(steps.lead_start, following, np.maximum(start[is_early], earliest))
