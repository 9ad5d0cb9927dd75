"""Finds a process's training steps, including in traces that were made without this library."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xprof_tags.analysis.model import NONE, Names, Ranges, Steps

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints, Mask

#: The first step and the step after the last one. None leaves that side unbounded.
Span = tuple[int | None, int | None]
_SPAN = re.compile(r"\s*(\d{1,18})?\s*:\s*(\d{1,18})?\s*", re.ASCII)
_PROFILER_STEP = re.compile(r"ProfilerStep#(\d{1,18})", re.ASCII)


def parse_span(text: str) -> Span:
    """Parse a range of steps such as `10:20`, `10:` or `:20`."""
    match = _SPAN.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} is not a range of steps. Write A:B, such as 10:20, 10: or :20.")
    start, stop = (None if bound is None else int(bound) for bound in match.groups())
    if stop is not None and stop <= (start or 0):
        raise ValueError(
            f"{text!r} contains no steps. A:B means steps A to B - 1, so B must be greater than A."
        )
    return start, stop


class StepSelection(NamedTuple):
    """The user's `--steps` and `--step-tag`."""

    span: Span | None = None
    tag: str | None = None

    def includes(self, step_numbers: Any) -> Mask:
        start, stop = self.span or (None, None)
        included: Mask = (step_numbers >= (start or -np.inf)) & (step_numbers < (stop or np.inf))
        return included


def find_steps(
    ranges: Ranges, recorded_steps: Steps, names: Names, step_tag: str | None
) -> tuple[Ranges, Steps, Mask]:
    """Find the steps from the first source that is available.

    The sources are `step_tag`, the steps that this library recorded, `Iter-N-` prefixes, and
    `ProfilerStep#N` ranges. Returns the ranges without `ProfilerStep#N`, the steps, and a mask of
    the returned ranges that are themselves steps.
    """
    used_names = np.flatnonzero(np.bincount(ranges.name)).tolist()
    number_of_name = _numbers_in_names(_PROFILER_STEP, names, used_names)
    is_profiler_step = number_of_name[ranges.name] != NONE
    profiler_steps = ranges.take(is_profiler_step)
    if len(profiler_steps):
        ranges = ranges.take(~is_profiler_step)

    is_step = np.zeros(len(ranges), bool)
    if step_tag is not None:
        is_step = _mark_step_ranges(ranges, names, step_tag)
        tagged = ranges.take(is_step)
        position = np.argsort(np.argsort(tagged.start, kind="stable"))
        steps = _as_steps(tagged, np.where(tagged.step == NONE, position, tagged.step))
    elif len(recorded_steps):
        steps = recorded_steps
    elif (ranges.step != NONE).any():
        steps = _steps_from_prefixes(ranges.take(ranges.step != NONE))
    else:
        steps = _as_steps(profiler_steps, number_of_name[profiler_steps.name])
    return ranges, steps, is_step


def count_concurrent_calls(ranges: Ranges, names: Names, step_tag: str) -> tuple[int, int]:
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
    return Steps(ranges.start, ranges.end, ranges.thread, numbers)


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
    return Steps(start, end, tags.thread[first], number)
