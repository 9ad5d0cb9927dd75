"""Turns a prepared trace into one `Report`."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from xprof_tags.analysis import prepare
from xprof_tags.analysis.measure import (
    attribution,
    device_kernels,
    device_time,
    gpu,
    lines,
    memory,
    outside,
    pauses,
    series,
    slowest,
    tags,
    work,
)
from xprof_tags.analysis.measure.long_runs import LongRuns
from xprof_tags.analysis.measure.report import Failure, Function, Pass, Rank, Report
from xprof_tags.analysis.measure.rows import Row
from xprof_tags.analysis.measure.tree import CallTree, Placed
from xprof_tags.analysis.model import (
    NONE,
    Ints,
    MachineState,
    Names,
    Process,
    Trace,
    intervals,
    metrics,
)
from xprof_tags.analysis.model.text import listed, pluralize

_MAX_FUNCTIONS = 50


def measure(trace: Trace) -> Report:
    identities = _identify(trace.processes)

    def measure_as_one_pass(processes: list[Process]) -> Rank:
        ((_, of_rank),) = prepare.arrange(processes, trace.names, by_pass=False)
        return _measure_rank(*identities[of_rank[0].main_id], of_rank, trace.names, has_gpu=False)

    long_runs = LongRuns(list(_by_main_id(trace.processes).values()), measure_as_one_pass)
    processes = prepare.long_runs.sample(trace.processes)
    arranged = prepare.arrange(processes, trace.names)
    passes = [_measure_pass(*each, trace, identities) for each in arranged]
    if long_runs.exist and len(passes) > 1 and not long_runs.can_tell_apart(passes):
        arranged = prepare.arrange(processes, trace.names, by_pass=False)
        passes = [_measure_pass(*arranged[0], trace, identities)]
    passes = long_runs.complete(passes)
    shown = [rank for each in passes for rank in each.ranks]
    samples = {rank for each in passes for rank in each.step_by_step.ranks}.difference(shown)
    _add_up_all_time(shown)
    _add_up_all_time(list(samples))

    def measure_whole() -> Pass:
        if len(passes) == 1 and (long_runs.exist or arranged[0][1] == processes):
            return passes[0]
        whole = processes
        if long_runs.exist:  # The totals know the ranges only as they are arranged.
            ((_, whole),) = prepare.arrange(processes, trace.names, by_pass=False)
        measured = _measure_pass(None, whole, trace, identities)
        return long_runs.complete([measured], by_pass=False)[0]

    mains = [process for process in trace.processes if not process.worker]
    longest = sorted(trace.functions.items(), key=lambda item: -item[1].self_ns)[:_MAX_FUNCTIONS]
    failures = dict.fromkeys(Failure(each.rank, error) for each in mains for error in each.errors)
    return Report(
        passes,
        [Function(name, rank, **vars(stats)) for (rank, name), stats in longest],
        sorted(failures, key=lambda failure: failure.rank),
        {
            identities[each.main_id][0]: each.causes.hang
            for each in mains
            if each.causes and each.causes.hang
        },
        [*trace.warnings, *dict.fromkeys(_caveats(trace, passes))],
        trace.missing,
        list(dict.fromkeys(each.program for each in mains if each.program)),
        list(dict.fromkeys(each.host for each in mains if each.host)),
        min((each.span[0] for each in mains if each.has_wall_clock), default=None),
        trace,
        measure_whole,
    )


def _add_up_all_time(ranks: list[Rank]) -> None:
    """The shares of the time outside steps are of a process's time in all passes."""
    whole_ns: dict[tuple[int, int], float] = defaultdict(float)
    for rank in ranks:
        whole_ns[rank.number, rank.pid] += rank.outside.whole_ns
    for rank in ranks:
        rank.outside.whole_ns = whole_ns[rank.number, rank.pid]


def _by_main_id(processes: list[Process]) -> dict[int, list[Process]]:
    by_id = defaultdict(list)
    for process in processes:
        by_id[process.main_id].append(process)
    return by_id


def _identify(processes: list[Process]) -> dict[int, tuple[int, str]]:
    """Return each main process's number and label by its id, in the order of the report."""

    def order(each: Process) -> tuple[object, ...]:
        """Of the processes that state the same rank, the busiest comes first."""
        step_ns = int((each.steps.end - each.steps.start).sum())
        return not each.has_rank, each.rank, each.worker, -step_ns, not len(each.kernels), each.span

    firsts: dict[int, Process] = {}
    for process in sorted(processes, key=order):
        firsts.setdefault(process.main_id, process)
    stated = Counter(each.rank for each in firsts.values() if each.has_rank)
    free = itertools.count(max(stated, default=-1) + 1)
    identities = {}
    for main_id, each in firsts.items():
        if not each.has_rank:
            identities[main_id] = next(free), f"process {each.pid}" if len(firsts) > 1 else "rank 0"
        else:
            pid = f", process {each.pid}" if stated[each.rank] > 1 else ""
            identities[main_id] = each.rank, f"rank {each.rank}{pid}"
    return identities


def _measure_pass(
    name: str | None, processes: list[Process], trace: Trace, identities: dict[int, tuple[int, str]]
) -> Pass:
    by_id = _by_main_id(processes)
    has_gpu = any(len(process.kernels) for process in trace.processes)
    ranks = [
        _measure_rank(*identity, by_id[main_id], trace.names, has_gpu)
        for main_id, identity in identities.items()
        if main_id in by_id
    ]
    return Pass(name, ranks, gpu.measure(processes, trace.names) if has_gpu else None)


def _measure_rank(
    number: int, label: str, processes: list[Process], names: Names, has_gpu: bool
) -> Rank:
    tree = CallTree(names)
    all_placed = [tree.add(process) for process in processes]
    rows = tree.rows
    windows = [placed for placed in all_placed if not placed.process.worker]
    workers = [placed for placed in all_placed if placed.process.worker]
    mains = [placed.process for placed in windows]
    host = series.on_the_host(windows, workers)
    tags.add_statistics(rows, all_placed)
    tags.add_shares_and_phases(rows, windows, host)
    operators = attribution.add_kernels_and_operators(rows, all_placed, names)
    device, has_device_gaps = device_time.measure(rows, windows, host)
    with_memory = memory.comparable(windows)
    for metric in metrics.of_tags():
        tags.add_totals(rows, metric, with_memory if metric.is_memory else windows)
    first = (mains or processes)[0]
    return Rank(
        number=number,
        has_rank=first.has_rank,
        pid=first.pid,
        label=label,
        host_name=first.host,
        backend=first.backend,
        worker_count=_count_workers([placed.process for placed in workers]),
        cut_short=any(each.cut_short for each in mains),
        rows=tree.depth_first(),
        host=host,
        device=device,
        has_device_gaps=has_device_gaps,
        host_times_mislead=any(each.queues_work and not each.notes.sync for each in mains),
        has_unread_work=any(each.has_unread_work for each in mains),
        outside=outside.measure(rows, windows, host, device),
        gpu=gpu.measure(mains, names) if has_gpu else None,
        memory=memory.measure(rows, with_memory) if with_memory else None,
        operators=operators,
        machine=_mean_machine_state(mains),
        starts_processes=intervals.concatenate(
            [each.step_values(metrics.STEP_NEW_PROCESSES) for each in mains]
        )
        > 0,
        work=work.measure(mains, device or host),
        lines=lines.measure(rows, windows, workers, device),
        collections=pauses.collections(rows, windows),
        recompiles=pauses.recompiles(rows, windows),
        last_ends=partial(_last_ends, windows),
        step_starts=intervals.concatenate([each.steps.start for each in mains]),
        has_wall_clock=first.has_wall_clock,
        read_ns=sum(map(_read_ns, mains)),
        is_sample=any(each.is_thinned for each in mains),
        find_slowest=slowest.find,
        workers_are_thinned=any(placed.process.is_thinned for placed in workers),
    )


def _read_ns(process: Process) -> int:
    start, end = process.span
    if process.kept is None:
        return end - start
    return int(
        (np.clip(process.kept.end, start, end) - np.clip(process.kept.start, start, end)).sum()
    )


def _count_workers(workers: list[Process]) -> int:
    """Count the workers that ran at once. A loader may start new ones for each epoch."""
    spans: dict[object, tuple[int, int]] = {}
    for worker in workers:
        if len(worker.ranges):
            start, end = int(worker.ranges.start.min()), int(worker.ranges.end.max())
            first, last = spans.get((worker.host, worker.pid), (start, end))
            spans[worker.host, worker.pid] = min(first, start), max(last, end)
    if not spans:
        return min(len(workers), 1)
    return intervals.most_at_once(*np.array(list(spans.values())).T)


def _mean_machine_state(windows: list[Process]) -> MachineState | None:
    measured = [
        (each.machine, len(each.steps))
        for each in windows
        if each.machine and len(each.steps)
        if min(each.machine[:6]) >= 0
        and all(abs(value) < 1e15 for value in each.machine)  # no damage
    ]
    if not measured:
        return None
    states, step_counts = zip(*measured, strict=True)
    return MachineState(*np.average(states, axis=0, weights=step_counts).tolist())


def _last_ends(windows: list[Placed], row: Row) -> Ints:
    ends = []
    for placed in windows:
        process, calls = placed.process, placed.ranges_of(row.index)
        last_end = np.full(len(process.steps) + 1, NONE)  # The extra one is for "no step".
        np.maximum.at(last_end, process.step_of_ranges()[calls], process.ranges.end[calls])
        ends.append(last_end[:-1])
    return intervals.concatenate(ends)


def _caveats(trace: Trace, passes: list[Pass]) -> Iterator[str]:
    """Yield what the times can't show."""
    ranks = [rank for each in passes for rank in each.ranks]
    rows = [row for rank in ranks for row in rank.rows]

    def on(affected: list[Rank]) -> str:
        numbers = [rank.number for rank in affected]
        return (
            "" if {rank.number for rank in ranks} == set(numbers) else f"Rank {listed(numbers)}: "
        )

    with_tags = [each.gpu_work for each in trace.processes if each.gpu_work and len(each.ranges)]
    if any(work.launched_share < device_kernels.MIN_LAUNCHED_SHARE for work in with_tags):
        yield (
            "Most kernels have no launch in the trace, so they cannot be given to tags. Record "
            "the CUDA API calls too."
        )
    if affected := [rank for rank in ranks if rank.lacks_true_times and rank.rows]:
        yield on(affected) + (
            "These are host times. The framework queued work asynchronously, so a tag that waits "
            "for a result gets the time of the tags that queued it. Set sync=True "
            "(XPROF_TAGS_SYNC=1) for true times."
        )
    if rank := next((rank for rank in ranks if rank.device and rank.has_device_gaps), None):
        steps = pluralize(rank.host.count, "step")
        covered = f"{rank.times.count:,} of {steps}" if rank.has_steps else "ranges"
        yield (
            f"{on([rank])}Device times cover only the {covered} that were measured in full. Host "
            "times cover all."
        )
    if not rows and not trace.functions:
        yield (
            "The trace contains no ranges. Check that the job reached the profiling window, and "
            "that the code in the window is annotated."
        )
    elif rows and not any(row.total_ns for row in rows):
        yield "The trace's ranges took no time, so shares cannot be computed."
