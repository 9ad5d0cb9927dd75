"""Finds each process's steps, also in traces that were made without this library."""

from __future__ import annotations

import re

import numpy as np

from xprof_tags.analysis.model import (
    NONE,
    Ints,
    Mask,
    Names,
    Process,
    Ranges,
    Steps,
    Trace,
    TraceError,
    intervals,
)
from xprof_tags.analysis.model.text import listed
from xprof_tags.analysis.prepare.edges import CLOCK_SKEW_NS, NEVER, sorted_without_overlaps

_PROFILER_STEP = re.compile(r"ProfilerStep#(\d{1,18})", re.ASCII)
_NUMBERED_STEP = re.compile(r"(?:batch|step|iter|iteration)[\s#:_-]*(\d{1,18})", re.ASCII | re.I)
#: Fewer may be the stages of a job, such as `Step 1` to `Step 3`.
_MIN_NUMBERED_STEPS = 6


def find(trace: Trace, step_tag: str | None) -> None:
    """Set each process's steps and training thread. Raises `TraceError` if the tag marks none."""
    step_tag = _usable_step_tag(trace, step_tag)
    for process in trace.processes:
        is_step = _find_steps(process, trace.names, step_tag)
        steps = Steps.from_rows() if process.worker else sorted_without_overlaps(process.steps)
        process.steps = steps
        process.encloses_step = is_step | _find_enclosing_ranges(process.ranges, steps)
        process.training_thread = _find_training_thread(process.ranges, steps)
    if step_tag is None:
        return
    if not any(len(process.steps) for process in trace.processes):
        raise TraceError(
            f"{listed(trace.files, 3)}: No range is named {step_tag!r}. Give --step-tag a name "
            "from the report that you get without that option."
        )
    _warn_of_time_between_steps(trace, step_tag)


def _find_steps(process: Process, names: Names, step_tag: str | None) -> Mask:
    """Take the steps from the first source that has any, and return which ranges are steps.

    The sources are `step_tag`, the steps that this library recorded, `Iter-N-` prefixes,
    `ProfilerStep#N` ranges, which are removed, and ranges such as `Batch 7`.
    """
    ranges = process.ranges
    used_names = np.flatnonzero(np.bincount(ranges.name)).tolist()
    number_of_name = _numbers_in_names(_PROFILER_STEP, names, used_names)
    profiler_steps = Ranges.from_rows()
    if (number_of_name != NONE).any():
        is_profiler_step = number_of_name[ranges.name] != NONE
        profiler_steps = ranges.take(is_profiler_step)
        ranges = process.ranges = ranges.take(~is_profiler_step)

    is_step = np.zeros(len(ranges), bool)
    if step_tag is not None:
        is_step = _mark_step_ranges(ranges, names, step_tag)
        tagged = ranges.take(is_step)
        position = np.argsort(np.argsort(tagged.start, kind="stable"))
        process.steps = _as_steps(tagged, np.where(tagged.step == NONE, position, tagged.step))
    elif len(process.steps):
        process.has_recorded_steps = True
    elif (ranges.step != NONE).any():
        process.steps = _steps_from_prefixes(ranges.take(ranges.step != NONE))
    elif len(profiler_steps):
        process.steps = _as_steps(profiler_steps, number_of_name[profiler_steps.name])
    elif not process.worker:
        number = _numbers_in_names(_NUMBERED_STEP, names, used_names)[ranges.name]
        process.steps = _steps_from_counter(ranges.take(number != NONE), number[number != NONE])
    process.has_tagged_steps = bool(is_step.any())
    return is_step


def _usable_step_tag(trace: Trace, step_tag: str | None) -> str | None:
    """Return the tag, or else warn that its calls overlap too much to be steps."""
    if step_tag is None:
        return None
    mains = [process for process in trace.processes if not process.worker]
    counts = [_count_concurrent_calls(each.ranges, trace.names, step_tag) for each in mains]
    calls, concurrent = np.sum([(0, 0), *counts], axis=0).tolist()
    if not concurrent:
        return step_tag
    problem = f"{concurrent:,} of the {calls:,} {step_tag!r} ranges begin while another one runs"
    if 4 * concurrent < calls:
        trace.warnings.append(f"{problem}, so they are not counted as steps.")
        return step_tag
    trace.warnings.append(
        f"{problem}. Steps cannot overlap, so --step-tag is ignored. The row of {step_tag!r} has "
        "the times of its calls."
    )
    return None


def _warn_of_time_between_steps(trace: Trace, step_tag: str) -> None:
    """Add a warning if the ranges that mark the steps cover less than half of the time."""
    all_steps = [process.steps for process in trace.processes if len(process.steps)]
    inside_ns = sum(int((steps.end - steps.start).sum()) for steps in all_steps)
    total_ns = sum(int(steps.end[-1] - steps.start[0]) for steps in all_steps)
    if 2 * inside_ns < total_ns:
        trace.warnings.append(
            f"{1 - inside_ns / total_ns:.0%} of the time lies between the {step_tag!r} ranges, so "
            "the steps' shares leave it out. Run the report without --step-tag to include it."
        )


def _find_enclosing_ranges(ranges: Ranges, steps: Steps) -> Mask:
    """Return which ranges contain a whole step."""
    if not len(steps):
        return np.zeros(len(ranges), bool)
    next_step = np.searchsorted(steps.start, ranges.start, "right")
    encloses: Mask = np.r_[steps.end, NEVER][next_step] <= ranges.end
    if encloses.any():
        # A step lasts until the next one begins, so an epoch with a single step ends inside it.
        is_epoch = np.isin(ranges.name, ranges.name[encloses & (ranges.is_async == 0)])
        encloses |= is_epoch & (np.r_[steps.start, NEVER][next_step] < ranges.end - CLOCK_SKEW_NS)
    return encloses


def _find_training_thread(ranges: Ranges, steps: Steps) -> int | None:
    """Return the thread with the most time in steps or, if there are none, in ranges."""
    table = steps if len(steps) else ranges
    if not len(table):
        return None
    threads, thread_index = np.unique(table.thread, return_inverse=True)
    thread_ns = intervals.union_by_group(thread_index, table.start, table.end, len(threads))
    return int(threads[thread_ns.argmax()])


def _count_concurrent_calls(ranges: Ranges, names: Names, step_tag: str) -> tuple[int, int]:
    """Count the tag's calls, and those that begin while another runs. Recursion doesn't count."""
    ranges = ranges.take(np.lexsort((-ranges.end, ranges.start)))
    calls = ranges.take(_mark_step_ranges(ranges, names, step_tag))
    if not len(calls):
        return 0, 0
    latest_end = np.maximum.accumulate(calls.end)
    # For each call but the first, the earlier one that ends last.
    positions = np.where(calls.end == latest_end, np.arange(len(calls)), 0)
    earlier, later = calls.take(np.maximum.accumulate(positions)[:-1]), calls.take(slice(1, None))
    is_recursion = (later.thread == earlier.thread) & (later.is_async + earlier.is_async == 0)
    return len(calls), int(((later.start < earlier.end) & ~is_recursion).sum())


def _mark_step_ranges(ranges: Ranges, names: Names, step_tag: str) -> Mask:
    """Return which ranges the tag names. It may rename them, in place."""
    used_names = np.flatnonzero(np.bincount(ranges.name)).tolist()
    if all(names[index] != step_tag for index in used_names):
        _rename_numbered_ranges(ranges, names, used_names, step_tag)
    is_step: Mask = ranges.name == names.add(step_tag)
    return is_step


def _numbers_in_names(pattern: re.Pattern[str], names: Names, used_names: list[int]) -> Ints:
    """For each name, return the number that the pattern captures, or NONE if it does not match."""
    numbers = np.full(len(names), NONE)
    for index in used_names:
        if match := pattern.fullmatch(names[index]):
            numbers[index] = int(match[1])
    return numbers


def _rename_numbered_ranges(
    ranges: Ranges, names: Names, used_names: list[int], step_tag: str
) -> None:
    """Turn a range such as `Batch 7` into the range `Batch` of step 7, in place."""
    stem = re.sub(r"[\s#:_-]+N$", "", step_tag)  # The table calls these ranges `Batch N`.
    pattern = re.compile(re.escape(stem) + r"[\s#:_-]*([0-9]{1,18})")
    number_of_name = _numbers_in_names(pattern, names, used_names)
    is_numbered = number_of_name[ranges.name] != NONE
    ranges.step[is_numbered] = number_of_name[ranges.name[is_numbered]]
    ranges.name[is_numbered] = names.add(step_tag)


def _as_steps(ranges: Ranges, numbers: Ints) -> Steps:
    return Steps.of(ranges.start, ranges.end, ranges.thread, numbers)


def _steps_from_counter(batches: Ranges, numbers: Ints) -> Steps:
    """Derive steps from ranges such as `Batch 7`. Each includes the fetch that comes before it."""
    steps = sorted_without_overlaps(_as_steps(batches, numbers))
    if len(steps) < max(len(batches), _MIN_NUMBERED_STEPS):
        return Steps.from_rows()
    start = np.where(np.diff(steps.number) == 1, steps.end[:-1], steps.start[1:])
    return Steps.of(np.r_[steps.start[0], start], steps.end, steps.thread, steps.number)


def _steps_from_prefixes(tags: Ranges) -> Steps:
    """Derive steps from the `Iter-N-` ranges of the thread that spends most time in them.

    A step starts with its first range. It ends where step N + 1 starts, or with its own last range
    if that step does not follow.
    """
    threads, thread_index = np.unique(tags.thread, return_inverse=True)
    busiest_thread = threads[np.bincount(thread_index, tags.end - tags.start).argmax()]
    tags = tags.take(tags.thread == busiest_thread)
    first = np.flatnonzero(np.r_[True, tags.step[1:] != tags.step[:-1]])
    start, number = tags.start[first], tags.step[first]
    end = np.maximum.reduceat(tags.end, first)
    is_consecutive = number[1:] == number[:-1] + 1
    end[:-1] = np.where(is_consecutive, start[1:], np.minimum(end[:-1], start[1:]))
    return Steps.of(start, end, tags.thread[first], number)
