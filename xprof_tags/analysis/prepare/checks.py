"""Checks a trace once, names each defect, and withholds what the defect would falsify."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from xprof_tags.analysis.model import NONE, Names, Process, Trace, intervals
from xprof_tags.analysis.model.gpu_work import GpuWork
from xprof_tags.analysis.model.text import duration, listed, quoted
from xprof_tags.analysis.prepare.edges import CLOCK_SKEW_NS

#: A capture that ends loses a few kernels. With more than this share, the GPU would look idle.
_MAX_LOST_SHARE = 0.05
_TIMER_ERROR_NS = 10_000
_WITHHELD = "The report has no device times or GPU findings from these kernels."


def check(trace: Trace) -> None:
    if missing := _missing_ranks(trace):
        trace.missing.append(missing)
        trace.warnings.append(missing)
    for process in trace.processes:
        found = [
            *_lost_kernels(process),
            *_overlong_kernels(process, trace.names),
            *_missing_pops(process, trace.names),
        ]
        trace.warnings += [f"{process.path}: {text}" for text in found]
    trace.warnings = list(dict.fromkeys(trace.warnings))


def attribute_device_work(process: Process, names: Names) -> None:
    """It comes before any steps are left out, since their work keeps the GPUs busy too."""
    if len(process.kernels) and not process.has_faulty_kernels:
        has_steps = len(process.steps) > 0
        process.gpu_work = GpuWork(process.kernels, process.copies, names, has_steps=has_steps)


def _missing_ranks(trace: Trace) -> str | None:
    mains = [process for process in trace.processes if not process.worker]
    run = max((each.run for each in mains), key=lambda run: run.world_size or 0, default=None)
    if run is None or run.world_size is None or trace.is_one_chosen_file:
        return None
    present, chosen = {process.rank for process in mains}, run.recorded_ranks
    absent = [
        str(rank)
        for rank in range(run.world_size)
        if rank not in present and (not chosen or any(rank in span for span in chosen))
    ]
    if not absent:
        return None
    return (
        f"The job has {run.world_size:,} ranks, but there is no trace of rank {listed(absent)}. "
        "Add the missing files, or name the ranks to record with the setting `ranks`."
    )


def _lost_kernels(process: Process) -> Iterator[str]:
    lost, found = len(process.lost_launches), len(process.kernels)
    reason = f" nsys says: {process.cuda_complaint}" if process.cuda_complaint else ""
    if lost:
        process.has_faulty_kernels = lost > _MAX_LOST_SHARE * (lost + found)
        is_at_the_end = process.lost_launches.min() > process.kernels.host_time.max(initial=0)
        if is_at_the_end and not process.has_faulty_kernels:
            return
        consequence = f" {_WITHHELD}" if process.has_faulty_kernels else ""
        launches = f"{lost:,} of {lost + found:,} launches"
        yield f"{launches} have no kernel in the trace.{consequence}{reason}"
    elif reason and len(process.ranges) and not process.worker:
        yield f"The capture has no kernels, so it can't show where a GPU's time goes.{reason}"
    else:
        return
    process.notes.asynchronous = True


def _overlong_kernels(process: Process, names: Names) -> Iterator[str]:
    """A stream runs its kernels in order, so none can outlast one that was launched after it."""
    kernels = process.kernels
    kernels = kernels.take((kernels.launch != NONE) & (kernels.stream != NONE))
    if len(kernels) < 2:
        return
    kernels = kernels.take(np.lexsort((kernels.end, kernels.start, kernels.stream, kernels.device)))
    earlier, later = kernels.take(slice(-1)), kernels.take(slice(1, None))
    overruns = (earlier.device == later.device) & (earlier.stream == later.stream)
    # The kernels of one graph share their launch, and may run side by side.
    overruns &= (earlier.launch < later.launch) & (earlier.end > later.end + _TIMER_ERROR_NS)
    if overruns.any():
        process.has_faulty_kernels = True
        worst = np.flatnonzero(overruns)[(earlier.end - later.end)[overruns].argmax()]
        index = earlier.name[worst]
        name = "A graph" if index == NONE else f"The kernel {quoted(names[index])}"
        overrun = duration(int(earlier.end[worst] - later.end[worst]))
        yield (
            f"{name} overruns its stream: it ends {overrun} "
            f"after the next kernel there, so its time is wrong. {_WITHHELD}"
        )


def _missing_pops(process: Process, names: Names) -> Iterator[str]:
    """A push with no pop lasts to the end, and the later ranges of its name begin inside it."""
    ranges, steps = process.ranges, process.steps
    if not len(steps) or not len(ranges):
        return
    steps = steps.take(np.argsort(steps.start))
    unpopped = np.flatnonzero(ranges.end > steps.start[-1] + CLOCK_SKEW_NS)
    step = intervals.index_of(steps.start[:-1], steps.end[:-1], ranges.start[unpopped])
    began_in_a_step = (step >= 0) & (ranges.is_async[unpopped] == 0)
    unpopped, step = unpopped[began_in_a_step], step[began_in_a_step]
    if not len(unpopped):
        return
    # `Batch 6` and `Batch 7` are one tag.
    stems = np.array([hash(re.sub(r"\d+", "", name)) for name in names])
    for stem in np.unique(stems[ranges.name[unpopped]]).tolist():
        is_named = stems[ranges.name[unpopped]] == stem
        first, first_step = unpopped[is_named][step[is_named].argmin()], step[is_named].min()
        is_inside = (ranges.start >= steps.end[first_step]) & (ranges.start < ranges.end[first])
        if (
            is_inside & (stems[ranges.name] == stem) & (ranges.thread == ranges.thread[first])
        ).any():
            ranges.end[unpopped[is_named]] = steps.end[step[is_named]]
            yield (
                f"{quoted(names[ranges.name[first]])} was pushed and never popped, first in step "
                f"{steps.number[first_step]}. The report ends each such range with its step, so "
                "that tag's time may be too long."
            )
