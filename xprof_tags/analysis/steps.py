"""Finds a process's steps, also in traces that were made without this library."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xprof_tags.analysis.model import NONE, Names, Ranges, Steps

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints, Mask

Span = tuple[int | None, int | None]
_SPAN = re.compile(r"\s*(\d{1,18})?\s*:\s*(\d{1,18})?\s*", re.ASCII)
_PROFILER_STEP = re.compile(r"ProfilerStep#(\d{1,18})", re.ASCII)


def parse_span(text: str) -> Span:
    found = _SPAN.fullmatch(text)
    if found is None:
        raise ValueError(f"{text!r} is no span of steps. Write A:B, such as 10:20, 10: or :20")
    start, stop = (None if part is None else int(part) for part in found.groups())
    if stop is not None and stop <= (start or 0):
        raise ValueError(f"{text!r} holds no step: B is the first step after the span A:B")
    return start, stop


class Selection(NamedTuple):
    """Which steps count, and the name of a range that marks them."""

    span: Span | None = None
    tag: str | None = None

    def holds(self, numbers: Any) -> Mask:
        start, stop = self.span or (None, None)
        held: Mask = (numbers >= (start or -np.inf)) & (numbers < (stop or np.inf))
        return held


def find_steps(
    ranges: Ranges, own: Steps, names: Names, tag: str | None
) -> tuple[Ranges, Steps, Mask]:
    """The ranges that give rows, the steps, and which of those ranges are themselves steps."""
    present = np.flatnonzero(np.bincount(ranges.name)).tolist()
    numbers = _numbers_in_names(_PROFILER_STEP, names, present)
    marked = ranges.take(is_marker := numbers[ranges.name] != NONE)
    if len(marked):
        ranges = ranges.take(~is_marker)

    if tag is not None and all(names[index] != tag for index in present):
        _gather_numbered(ranges, names, present, tag)
    is_step = ranges.name == (NONE if tag is None else names.add(tag))
    if tag is not None:
        chosen = ranges.take(is_step)
        order = np.argsort(np.argsort(chosen.start, kind="stable"))
        steps = _as_steps(chosen, np.where(chosen.step == NONE, order, chosen.step))
    elif len(own):
        steps = own
    elif (ranges.step != NONE).any():
        steps = _from_names(ranges.take(ranges.step != NONE))
    else:
        steps = _as_steps(marked, numbers[marked.name])
    return ranges, steps, is_step


def _numbers_in_names(pattern: re.Pattern[str], names: Names, present: list[int]) -> Ints:
    """For each name, the number in the pattern's group, or NONE if it doesn't match."""
    numbers = np.full(len(names), NONE)
    for index in present:
        if found := pattern.fullmatch(names[index]):
            numbers[index] = int(found[1])
    return numbers


def _gather_numbered(ranges: Ranges, names: Names, present: list[int], tag: str) -> None:
    """Take `Batch 7` as the tag `Batch` of step 7."""
    pattern = re.compile(re.escape(tag) + r"[\s#:_-]*([0-9]{1,18})")
    numbers = _numbers_in_names(pattern, names, present)
    chosen = numbers[ranges.name] != NONE
    ranges.step[chosen] = numbers[ranges.name[chosen]]
    ranges.name[chosen] = names.add(tag)


def _as_steps(ranges: Ranges, numbers: Ints) -> Steps:
    return Steps(ranges.start, ranges.end, ranges.thread, numbers)


def _from_names(tags: Ranges) -> Steps:
    """A step runs from its first `Iter-N-` range to the next step's, or to the end of its last."""
    threads, index = np.unique(tags.thread, return_inverse=True)
    tags = tags.take(tags.thread == threads[np.bincount(index, tags.end - tags.start).argmax()])
    first = np.flatnonzero(np.r_[True, tags.step[1:] != tags.step[:-1]])
    start, number = tags.start[first], tags.step[first]
    end = np.maximum.reduceat(tags.end, first)
    end[:-1] = np.where(number[1:] == number[:-1] + 1, start[1:], np.minimum(end[:-1], start[1:]))
    return Steps(start, end, tags.thread[first], number)
