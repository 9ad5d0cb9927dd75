"""Keeps only some of the steps, and the events in and between them."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xprof_tags.analysis.model import Ints, Mask, Process, Steps, Trace, TraceError, intervals
from xprof_tags.analysis.model.text import listed

#: The first step and the step after the last one. None leaves that side unbounded.
Span = tuple[int | None, int | None]
_SPAN = re.compile(r"\s*(\d{1,18})?\s*:\s*(\d{1,18})?\s*", re.ASCII)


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


def select(trace: Trace, selection: StepSelection) -> None:
    """Apply `--steps`, and give each worker the steps of its main process."""
    if selection.span is not None:
        _check_that_it_matches(selection, trace)
    for process in sorted(trace.processes, key=lambda each: each.worker):
        if process.source == "nsys" and len(process.windows):
            windows = intervals.merge(process.windows.start, process.windows.end)
            kernels = process.kernels
            process.kernels = kernels.take(intervals.contain(*windows, kernels.host_time))
        if process.main is not None:
            process.steps = process.main.steps
        elif selection.span is not None:
            process.steps = selected(process.steps, selection.includes(process.steps.number))
        if selection.span is not None:
            _drop_events_outside(process, process.steps.start, process.steps.gap_end)


def _check_that_it_matches(selection: StepSelection, trace: Trace) -> None:
    numbers = intervals.concatenate([process.steps.number for process in trace.processes])
    if not len(numbers):
        raise TraceError(
            f"{listed(trace.files, 3)}: --steps matches no step, because the trace has none. Use "
            "--step-tag to name a range that marks the steps."
        )
    if not selection.includes(numbers).any():
        raise TraceError(
            f"{listed(trace.files, 3)}: --steps matches no step. The trace has steps "
            f"{numbers.min()} to {numbers.max()}."
        )


def selected(steps: Steps, is_selected: Mask) -> Steps:
    """Only the gaps between two selected steps count."""
    next_is_selected = np.r_[is_selected[1:], False][: len(steps)] & (steps.is_last == 0)
    gap_end = np.where(next_is_selected, steps.gap_end, steps.end)
    return replace(steps, gap_end=gap_end).take(is_selected)


def _drop_events_outside(process: Process, start: Ints, end: Ints) -> None:
    """Ranges that enclose a step are clipped instead, so that their children keep their paths."""
    kept = intervals.contain(start, end, process.ranges.start)
    enclosing = process.ranges.take(process.encloses_step)
    selected_ns = intervals.time_in_bins(start, end, enclosing.start, enclosing.end)
    kept[process.encloses_step] = selected_ns > 0
    keep(process, kept, start, end)
    if process.encloses_step.any():
        ranges, encloses = process.ranges, process.encloses_step
        sticks_out = (ranges.start < start[0]) | (ranges.end > end[-1])
        process.clipped = np.flatnonzero(encloses & sticks_out)
        for edges in (ranges.start, ranges.end):
            edges[encloses] = np.clip(edges[encloses], start[0], end[-1])


def keep(process: Process, ranges: Mask, start: Ints, end: Ints) -> None:
    """Keep these ranges, and the kernels and operators that begin in these intervals."""
    process.clipped = np.flatnonzero(np.isin(np.flatnonzero(ranges), process.clipped))
    process.ranges = process.ranges.take(ranges)
    process.encloses_step = process.encloses_step[ranges]
    kernels, operators = process.kernels, process.operators
    process.kernels = kernels.take(intervals.contain(start, end, kernels.host_time))
    process.operators = operators.take(intervals.contain(start, end, operators.host_time))
