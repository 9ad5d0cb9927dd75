"""Finds a step that waits for its data, and says whether more workers would help."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

import numpy as np

from xprof_tags.analysis.findings import citations, cpu
from xprof_tags.analysis.findings.base import (
    Cost,
    Problem,
    describe_share,
    gain_of,
    onset,
    phase_of,
    steady_share,
)
from xprof_tags.analysis.measure import LineTime, Rank, Row
from xprof_tags.analysis.measure.lines import Workers
from xprof_tags.analysis.measure.slow_steps import MIN_COST_NS
from xprof_tags.analysis.model import Activity, MachineState, Place, tag_names
from xprof_tags.analysis.model.text import duration

#: Workers that are busy for a smaller share of the time aren't what the step waits for.
_MIN_BUSY_SHARE = 0.6
#: Below this, the training thread may be blocked for other reasons while the loader has the GIL.
_MIN_GIL_SHARE = 0.4
_MOST_WORKERS = 32
#: The part of a core that a waiting worker needs, and the part of a step that is worth advice.
_NEED_OF_A_WAITING_WORKER, _MIN_GAIN = 0.25, 0.15
_LOADER_CLASS = re.compile(r"Loader|Iter")


def data_bound(rank: Rank, on_host: list[Rank]) -> Iterator[Problem]:
    """Find tags in which the training thread, and the device if there is one, waits for data."""
    if rank.lacks_true_times:
        return
    times = rank.times
    for row in rank.rows_in(Place.IN_STEPS):
        # A prefetching thread or task can be busy all the time without delaying the step.
        if not row.on_training_thread or row.is_async:
            continue
        share, cost = times.share(row) or 0, None
        if share < 0.1 or not tag_names.is_loader(row.name):
            continue
        if len(times.step_ns):
            # Kernels that the tag launches are work, which a faster loader would not shorten.
            cost = Cost(times.of(row, Activity.IDLE | Activity.COPY), frozenset([phase_of(row)]))
            share = steady_share(rank, cost.step_ns)
        if share < 0.3 or row.total_ns < MIN_COST_NS:
            continue
        subtree = [
            other
            for other in rank.rows_in(Place.IN_STEPS)
            if other.path[: len(row.path)] == row.path
        ]
        waits = [other.self_ns for other in subtree if tag_names.waits_for_ranks(other.name)]
        if 2 * sum(waits) > row.total_ns:
            continue
        evidence = f'waiting in "{row.name}" takes {describe_share(rank, share)}.'
        evidence += onset(rank, cost.step_ns) if cost else ""
        worker_row = _slowest_worker_tag(rank)
        slowest, culprit = worker_row or max(subtree, key=lambda other: other.self_ns), None
        if worker_row or not tag_names.is_loader(slowest.name):
            kind = "worker tag" if worker_row else "tag in it"
            per_call = duration(slowest.self_ns / slowest.count)
            evidence += f' The slowest {kind} is "{slowest.name}", at {per_call} per call.'
            culprit = f'"{slowest.name}"'
        lines = describe_lines(rank, row)
        evidence += lines.text + citations.wait_for_device(rank)
        culprit = "that line" if lines.names_a_line else culprit
        saving_ns, sentence = gain_of(rank, share)
        advice = _advise(rank, on_host, rank.lines.of(row), share, culprit)
        yield Problem(share, evidence + sentence, advice, saving_ns, cost)


def blocked_by_loaders_thread(rank: Rank, on_host: list[Rank]) -> Iterator[Problem]:
    """With no workers, Paddle makes batches on a thread. The wait for its GIL is in every tag."""
    host, workers = rank.host, rank.lines.workers
    if workers is None or host.cpu_ns is None or host.queue_ns is None or rank.lacks_true_times:
        return
    blocked_ns = (host.step_ns - host.cpu_ns - host.queue_ns)[rank.times.covered]
    blocked_ns = np.clip(blocked_ns - int(rank.host_slack_ns), 0, rank.times.step_ns)
    gil_share = min(workers.gil_ns / int(host.step_ns.sum()), 1)
    if (share := min(steady_share(rank, blocked_ns), gil_share)) < _MIN_GIL_SHARE:
        return
    lines = citations.where_time_goes(rank.lines.of_workers(), workers.busy_ns, "its work")
    saving_ns, sentence = gain_of(rank, share)
    yield Problem(
        share,
        f"the loader's thread holds the GIL for {gil_share:.0%} of the step, and the training "
        f"thread waits for that in whichever tag it is.{lines.text}{sentence}",
        _advise(rank, on_host, [], share, "that line" if lines.names_a_line else None),
        saving_ns,
        Cost(blocked_ns, frozenset([*rank.phases, None])),
    )


def describe_lines(rank: Rank, row: Row) -> citations.Citation:
    """Return sentences on the workers' lines or, if no worker makes the batches, the tag's own."""
    own, workers = rank.lines.of(row), rank.lines.workers
    makes_batches = any(entry.in_loader for entry in own[:1])
    if workers is None and _waits_for_workers(own):
        return citations.Citation()
    if workers is None or makes_batches:
        return citations.where_time_goes(own, row.total_ns, "it")
    count, kind = workers.processes or workers.threads, "worker" if workers.processes else "thread"
    who = f"{kind} is" if count == 1 else f"{count} {kind}s are"
    if workers.busy_share < _MIN_BUSY_SHARE:
        lines = citations.where_time_goes(own, row.total_ns, "the wait")
    else:
        lines = citations.where_time_goes(rank.lines.of_workers(), workers.busy_ns, "that")
    busy = f" The loader's {who} busy {workers.busy_share:.0%} of the time."
    return lines._replace(text=busy + lines.text)


def _waits_for_workers(own: list[LineTime]) -> bool:
    """Whether a tag's longest line is in a loader's own code, and is making no batch."""
    return any(not each.in_loader and _LOADER_CLASS.search(each.call or "") for each in own[:1])


def _advise(
    rank: Rank, on_host: list[Rank], own: list[LineTime], share: float, culprit: str | None
) -> str:
    speed_up = f"Speed up or cache {culprit or 'what the loader prepares'}"
    workers, free = rank.lines.workers, _free_cores(rank, on_host)
    if any(entry.in_loader for entry in own[:1]):
        workers = None
    elif workers is None:
        if own and not _waits_for_workers(own):
            return f"{speed_up}, or make the batches ahead in a loader's workers."
        if free is not None and free < 0.5:
            return f"{speed_up}. No core is free for more workers."
        return f"{speed_up}, or give the loader more workers."
    elif workers.processes and workers.busy_share < _MIN_BUSY_SHARE:
        return (
            "More workers would not help. The time goes into starting them or into passing batches "
            "on: keep them with persistent_workers=True, and send fewer or smaller arrays."
        )

    now = workers.processes if workers else 0
    # How many workers' time the batches take now, and how much of a core such a worker needs.
    load = (workers.processes or workers.threads) * workers.busy_share if workers else share
    enough = min(math.ceil(load / max(1 - share, 0.01)), _MOST_WORKERS)
    if free is None:
        return f"{speed_up}, or give the loader more workers."
    assert rank.machine is not None
    need = _cores_of_a_worker(rank, rank.machine, workers, share)
    usable = rank.machine.usable_cores
    # The machine's figures include idle times, such as the start, in which more cores were free.
    unused = usable - now * need - (1 - share)
    mostly_waits = need <= _NEED_OF_A_WAITING_WORKER  # It gets a CPU also on a busy machine.
    count = min(enough, now + int((unused if mostly_waits else min(free, unused)) / need + 0.5))
    if count <= now or load / count > 1 - _MIN_GAIN:
        neighbours = [each.machine for each in on_host if each.machine]
        if count >= enough:
            return f"{speed_up}."
        if cpu.used_by_others(rank.machine, neighbours) >= 0.5 and unused >= 0.5:
            return f"{speed_up}. Other programs leave no core for more workers."
        return f"{speed_up}. With the job's {cpu.cores(usable)}, more workers would not help."
    if count < enough:
        return f"{speed_up}. Also raise num_workers to {count}, which is all that the cores allow."
    why = " The workers mostly wait, so they may outnumber the cores." * (count > usable)
    return f"Raise num_workers to {count}.{why} Or s{speed_up[1:]}."


def _free_cores(rank: Rank, on_host: list[Rank]) -> float | None:
    """Return this rank's part of the usable cores that nothing runs on, if that is known."""
    if (machine := rank.machine) is None or machine.usable_cores <= 0:
        return None
    if machine.worker_cores_queued >= 0.5 * max(machine.worker_cores_used, 0.2):
        return 0  # Its workers are waiting for a CPU as it is.
    neighbours = [each.machine for each in on_host if each.machine]
    free = machine.usable_cores - cpu.used_by_job(machine)
    if machine.all_cores_used <= machine.all_cores + 1:
        free = min(free, (machine.all_cores - machine.all_cores_used) / len(neighbours))
    return max(free, 0)


def _cores_of_a_worker(
    rank: Rank, machine: MachineState, workers: Workers | None, share: float
) -> float:
    """A worker that mostly waits for a disk or a network needs little of a core."""
    if workers is None or not rank.has_steps:  # The rest of the step uses one core at most.
        need = (machine.cores_used - (1 - share)) / share
    else:
        used = machine.worker_cores_used if workers.processes else machine.thread_cores_used
        need = used * (rank.host.step_ns.sum() + rank.outside.host_ns) / max(workers.busy_ns, 1)
    return 1 if need > 0.6 else max(float(need), 0.1)


def _slowest_worker_tag(rank: Rank) -> Row | None:
    """Only time during the steps counts, since another loader's workers may run between them."""

    def self_ns_in_steps(row: Row) -> float:
        if not rank.has_steps:
            return row.self_ns
        return row.self_ns * int(rank.host.of(row).sum()) / max(row.total_ns, 1)

    rows = sorted((row for row in rank.rows if row.worker), key=lambda row: -row.self_ns)
    slowest, slowest_ns = None, 0.0
    for row in rows:
        if row.self_ns > slowest_ns and (row_ns := self_ns_in_steps(row)) > slowest_ns:
            slowest, slowest_ns = row, row_ns
    return slowest
