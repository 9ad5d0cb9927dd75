"""Reads from a trace how a run used its CPUs, and how busy the machine was."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xprof_tags.analysis.diff.runs import Run, scheduler_times
from xprof_tags.analysis.model import MachineState
from xprof_tags.analysis.rank import Rank

if TYPE_CHECKING:
    from xprof_tags.analysis.diff.estimates import Floats

#: How long a thread typically waits when one other process takes its CPU.
TIME_SLICE_NS = 4_000_000
#: The wait for a CPU, as a share of the time on one, from which a run counts as busy.
_BUSY_FROM = 0.1
#: The same where the wait is estimated from preemptions, of which a quiet machine has some too.
_MAY_BE_BUSY_FROM, _SURELY_BUSY_FROM = 0.25, 0.48
#: A process that uses less of a core than this mostly waits.
_MOSTLY_WAITS_BELOW = 0.25
#: Other threads count as doing the process's work from this share of a core.
_THREADS_FROM = 0.2
#: Less than this share of a core is the background work of an idle machine.
_IDLE_BELOW = 0.1
#: A machine lengthens waits unevenly: by at most this many times their own spread.
_MAX_GROWTH_PER_SPREAD = 10


class Load(NamedTuple):
    """How the training thread spent the mean step."""

    step_ns: float
    cpu_ns: float
    #: Without scheduler times, this is an upper bound.
    queue_ns: float
    #: Whether other threads did much of the process's work, in this run or the other.
    has_threads: bool
    #: Whether the CPU time may include spinning for threads that had no CPU, as OpenMP's does.
    may_spin: bool
    state: MachineState | None
    #: The time for which a hypervisor may have held the thread up. It looks like blocked time.
    stolen_ns: float = 0
    #: Whether no other thread or process computed, so that the thread can't have waited for one.
    is_alone: bool = False

    @property
    def blocked_ns(self) -> float:
        return max(self.step_ns - self.cpu_ns - self.queue_ns, 0)

    @property
    def is_busy(self) -> bool:
        return self.queue_ns > _BUSY_FROM * self.cpu_ns


def load_of(run: Run, other: Run) -> Load | None:
    """Return a run's load, or None if the trace doesn't tell. `other` is the run to compare."""
    step_ns, state = max(run.mean(run.step.host_ns), 1), _machine_state(run.rank)
    if run.scheduler:
        cpu_ns, queue_ns = map(run.mean, run.scheduler)
        has_threads = _has_threads(run) or _has_threads(other)
        load = Load(step_ns, min(cpu_ns, step_ns), queue_ns, has_threads, False, state)
        if state:
            load = load._replace(
                stolen_ns=stolen_share(state) * step_ns,
                is_alone=state.all_cores_used - cpu_ns / step_ns < _IDLE_BELOW,
            )
        return load._replace(may_spin=has_threads and load.is_busy)
    other_state = _machine_state(other.rank)
    if state is None or other_state is None:
        return None
    cpu_ns, waited = min(state.cores_used, 1) * step_ns, _estimated_contention(state)
    most_cores = max(state.cores_used, other_state.cores_used)
    is_busy = waited >= _SURELY_BUSY_FROM and most_cores >= _MOSTLY_WAITS_BELOW
    queue_ns = step_ns if is_busy else 2 * waited * cpu_ns
    if waited >= _MAY_BE_BUSY_FROM:  # With many processes, a preemption costs many time slices.
        queue_ns = max(queue_ns, most_from_unevenness(run.step.host_ns))
    queue_ns = min(queue_ns, step_ns - cpu_ns)
    return Load(step_ns, cpu_ns, queue_ns, most_cores > 1 + _THREADS_FROM, is_busy, state)


def contention(rank: Rank) -> float:
    """Return how long the rank waited for a CPU, for each unit of time that it had one."""
    if scheduler := scheduler_times(rank):
        cpu_ns, queue_ns = (float(column.sum()) for column in scheduler)
        # A thread that hardly computes says little by its waits.
        return queue_ns / max(cpu_ns, 0.02 * float(rank.host.step_ns.sum()), 1)
    state = _machine_state(rank)
    return _estimated_contention(state) if state else 0


def probe_ratio(fast: MachineState | None, slow: MachineState | None) -> float | None:
    """Return how many times as long the probe took in the slow run, or None if it isn't known."""
    if not (fast and slow and fast.probe_ns and slow.probe_ns):
        return None
    # Where a CPU switches between two speeds, a tag's median follows the probe's median, and the
    # mean step its mean. The two can differ widely, so take the worse.
    of_means = slow.probe_mean_ns / fast.probe_mean_ns if fast.probe_mean_ns else 0
    return max(slow.probe_ns / fast.probe_ns, of_means)


def stolen_share(state: MachineState) -> float:
    """Return the share of the process's time that a hypervisor may have taken."""
    # Time is stolen from a CPU that has work, and most of all as it wakes from a sleep. So the
    # process may have had more than its part.
    own_part = min(2 * state.cores_used / max(state.all_cores_used, 0.01), 1)
    return min(own_part * state.all_cores_stolen, 1)


def most_from_unevenness(times_ns: Floats) -> float:
    """Return the most that waits for busy CPUs could have added to times as even as these."""
    return _MAX_GROWTH_PER_SPREAD * float(np.ptp(np.quantile(times_ns, (0.1, 0.6))))


def share_a_window(first: Rank, second: Rank) -> bool:
    """Return whether both are parts of one window, which has only one probe."""
    first_files, second_files = (
        {
            os.path.realpath(trainer.timeline.process.path)
            for trainer in rank.trainers
            if len(trainer.timeline.steps)
        }
        for rank in (first, second)
    )
    return not first_files.isdisjoint(second_files)


def _estimated_contention(state: MachineState) -> float:
    return state.preemptions_per_s * TIME_SLICE_NS / 1e9 / max(state.cores_used, 0.05)


def _machine_state(rank: Rank) -> MachineState | None:
    """Return the means over the windows that have some of the rank's steps."""
    timelines = [trainer.timeline for trainer in rank.trainers]
    windows = [
        (state, len(timeline.steps))
        for timeline in timelines
        if (state := timeline.process.machine) and len(timeline.steps)
        if all(0 <= value < 1e15 for value in state)  # Anything else is damage.
    ]
    if not windows:
        return None
    states, step_counts = zip(*windows, strict=True)
    return MachineState(*np.average(states, axis=0, weights=step_counts).tolist())


def _has_threads(run: Run) -> bool:
    state = _machine_state(run.rank)
    if state is None or run.scheduler is None:
        return True  # The trace of a process that was killed doesn't tell, so assume the worse.
    own_share = float(run.scheduler.cpu_ns.sum()) / max(float(run.step.host_ns.sum()), 1)
    return state.cores_used - own_share > _THREADS_FROM
