"""Finds a job that is kept waiting for a CPU: by other programs, by itself, or by its cgroup."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from xprof_tags.analysis.findings import citations
from xprof_tags.analysis.findings.base import (
    Cost,
    Problem,
    describe_share,
    gain_of,
    onset,
    steady_share,
)
from xprof_tags.analysis.measure import Rank, Row
from xprof_tags.analysis.model import MachineState, tag_names
from xprof_tags.analysis.model.text import join, percent

LOOK_FOR_RIVALS = "Look for other programs, or too many workers and threads, on this machine."
_MIN_SHARE = 0.25
#: A shorter stretch of waiting may be a passing program.
_MIN_WAIT_NS = 100e6
_MIN_THROTTLED_SHARE = 0.2


def starved(rank: Rank, on_host: list[Rank]) -> Iterator[Problem]:
    queue_ns = rank.host.queue_ns
    if queue_ns is None or rank.lacks_true_times:
        return
    # While the host waits for the device it spins, and a wait for a CPU then costs nothing.
    lost_ns = np.clip(queue_ns[rank.times.covered] - int(rank.host_slack_ns), 0, rank.times.step_ns)
    share, machine = steady_share(rank, lost_ns), rank.machine
    if share < _MIN_SHARE or lost_ns[rank.times.steady].sum() < _MIN_WAIT_NS:
        return
    evidence = f"the training thread waits for a CPU for {describe_share(rank, share)}."
    evidence += onset(rank, lost_ns)
    phases: frozenset[Row | None] = frozenset()
    advice = LOOK_FOR_RIVALS
    if machine is not None and machine.usable_cores > 0:
        neighbours = [each.machine for each in on_host if each.machine]
        evidence += _describe_demand(rank, machine, neighbours)
        advice = _cure(machine, neighbours)
        workers = rank.lines.workers
        is_own_fault = used_by_others(machine, neighbours) < 0.25 * machine.usable_cores
        if (
            workers
            and workers.busy_share >= 0.8
            and is_own_fault
            and 3 * machine.worker_cores_used >= used_by_job(machine)
        ):
            # The step needs all that these workers make, so fewer of them would be no faster.
            lines = citations.where_time_goes(
                rank.lines.of_workers(), workers.busy_ns, "the workers' time"
            )
            evidence += lines.text
            subject = "that line" if lines.names_a_line else "what the loader prepares"
            advice = f"Speed up or cache {subject}, or give the job more cores."
            phases = frozenset(row for row in rank.phases if tag_names.is_loader(row.name))
        # Threads that compute together spin while one of them waits, which multiplies the loss.
        share = min(share + max(machine.thread_cores_queued, 0), 0.99)
    saving_ns, sentence = gain_of(rank, share)
    yield Problem(share, evidence + sentence, advice, saving_ns, Cost(lost_ns, phases))


def used_by_job(machine: MachineState) -> float:
    return machine.cores_used + max(machine.worker_cores_used, 0)


def cores(count: float) -> str:
    return "1 core" if f"{count:.1f}" == "1.0" else f"{round(count, 1):g} cores"


def used_by_others(machine: MachineState, neighbours: list[MachineState]) -> float:
    """Return the least that other programs can have taken of the job's usable cores."""
    others = machine.all_cores_used - sum(map(used_by_job, neighbours))
    is_known = machine.all_cores_used <= machine.all_cores + 1
    return max(others - (machine.all_cores - machine.usable_cores), 0) if is_known else 0


def _describe_demand(rank: Rank, machine: MachineState, neighbours: list[MachineState]) -> str:
    queue_share = (
        0 if rank.host.queue_ns is None else rank.host.queue_ns.sum() / rank.host.step_ns.sum()
    )
    threads = machine.cores_used + queue_share + max(machine.thread_cores_queued, 0)
    parts = [f"its threads want {cores(threads)}"]
    if (workers := machine.worker_cores_used + machine.worker_cores_queued) >= 0.1:
        count = rank.lines.workers.processes if rank.lines.workers else rank.worker_count
        who = "child processes" if not count else "worker" if count == 1 else f"{count} workers"
        parts.append(f"its {who} {cores(workers)}")
    if len(neighbours) > 1:
        theirs = sum(map(used_by_job, neighbours)) - used_by_job(machine)
        parts.append(f"the host's other ranks use {cores(theirs)}")
    if (others := used_by_others(machine, neighbours)) >= 0.1:
        parts.append(f"other programs use {cores(others)}")
    text = f" The job may use {cores(machine.usable_cores)}. On average {join(parts)}."
    if machine.throttled_share >= _MIN_THROTTLED_SHARE:
        text += (
            f" Its cgroup's quota runs out in {percent(machine.throttled_share)} of the periods."
        )
    return text


def _cure(machine: MachineState, neighbours: list[MachineState]) -> str:
    lower = "lower num_workers and OMP_NUM_THREADS until they fit"
    if machine.throttled_share >= _MIN_THROTTLED_SHARE:
        return f"Raise the container's CPU limit, or {lower}."
    if used_by_others(machine, neighbours) >= 0.25 * machine.usable_cores:
        return "Stop the other programs, or give the job cores of its own, as with taskset."
    if sum(map(used_by_job, neighbours)) >= 0.7 * machine.usable_cores:
        return f"Give the job more cores, or {lower}."
    return (
        "The job doesn't fill its cores, so something else runs on them, or its threads are pinned "
        "to the same few. Check top, taskset and OMP_PROC_BIND."
    )
