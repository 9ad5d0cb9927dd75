"""Transforms that turn a trace as it was read into one that can be measured."""

from __future__ import annotations

from xprof_tags.analysis.model import Names, Process, Trace
from xprof_tags.analysis.prepare import (
    backward,
    checks,
    edges,
    evaluation_scripts,
    long_runs,
    nesting,
    numbered,
    passes,
    places,
    selection,
    steps,
)
from xprof_tags.analysis.prepare.selection import StepSelection


def prepare(trace: Trace, chosen: StepSelection) -> None:
    """Change the trace in place, because a million ranges take 56 MB."""
    for process in trace.processes:
        edges.clip_to_windows(process)
        edges.drop_hang_that_ended(process)
    evaluation_scripts.turn_into_workers(trace)
    checks.check(trace)
    for process in trace.processes:
        edges.drop_empty_fetches(process)
        edges.correct_starts(process)
        nesting.sort_ranges(process)
    steps.find(trace, chosen.tag)
    for process in trace.processes:
        edges.find_ends_of_windows(process)
        long_runs.drop_partial_steps(process)
        checks.attribute_device_work(process, trace.names)
    long_runs.set_totals_aside(trace, has_selection=any(chosen))
    selection.select(trace, chosen)
    for process in trace.processes:
        nesting.find_parents(process)
        if chosen.span is None:
            edges.find_lead_ins(process)


def arrange(
    processes: list[Process], names: Names, *, by_pass: bool = True
) -> list[tuple[str | None, list[Process]]]:
    """Return the name and the processes of each pass, arranged so that one thing gets one row.

    The name is None if all steps are alike. A process that needs no change is not copied.
    """
    processes = numbered.rename(processes, names)
    return [
        (name, [places.sort_out(backward.move(each, names)) for each in of_pass])
        for name, of_pass in (passes.split(processes, names) if by_pass else [(None, processes)])
    ]
