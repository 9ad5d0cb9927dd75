"""Says from recorded facts how much longer the same code would take on the slower run's machine.

A step has three parts, and a machine lengthens each in its own way:

- The training thread waits for a CPU. That is measured, and is taken off both runs' steps.
- It computes. The probe says how much slower the CPU was.
- It is blocked. A sleep is not affected, but a wait for a worker, a thread or another rank is. How
  long those ran, and waited for a CPU, is measured too.

Each answer is a pair of times: what the facts explain, and the most that the machine may explain.
The margins between the two are the smallest that benchmarks/verdicts.py allows.
"""

from __future__ import annotations

import numpy as np

from xprof_tags.analysis.diff.samples import Sample
from xprof_tags.analysis.measure import Rank
from xprof_tags.analysis.model import Floats, MachineState

#: By what factor work may be slower than the probe suggests, usually and where the probe can't see.
_MARGIN, _WIDE_MARGIN = np.array([1, 1.15]), np.array([1, 1.7])
#: A tag's median may grow by this factor more than a mean over the steps does.
_MEDIAN_MARGIN = 1.3
#: Other threads compute with the training thread once they have this share of its CPU time.
_THREADS_FROM = 0.2
#: They spin for each other once they wait for a CPU for this share of their time on one.
_SPINNING_FROM = 0.1
#: Where the helpers weren't recorded: what a preemption costs, and what an idle machine uses.
_TIME_SLICE_S, _IDLE_CORES = 0.004, 0.1


class _Load:
    """How a rank spent the mean step. Its helpers are its other threads and its workers."""

    def __init__(self, sample: Sample) -> None:
        times, state = sample.times, sample.rank.machine or MachineState(0, 2, 0)
        step_ns = self.step_ns = max(sample.mean(sample.rank.host.step_ns[times.covered]).value, 1)
        preempted = state.preemptions_per_s * _TIME_SLICE_S
        cpu = min(state.cores_used, 1)
        queue = min(preempted, 1 - cpu)
        if times.cpu_ns is not None and times.queue_ns is not None:
            cpu = min(sample.mean(times.cpu_ns).value / step_ns, 1)
            queue = sample.mean(times.queue_ns).value / step_ns
        self.cpu_ns, self.queue_ns = cpu * step_ns, queue * step_ns
        self.blocked_ns = max(1 - cpu - queue, 0) * step_ns
        #: A stretch is how many times as long work took because it waited for a CPU.
        self.stretch = self.helpers_stretch = 1 + queue / max(cpu, 0.02)

        threads, workers = state.thread_cores_used, state.worker_cores_used
        self.knows_helpers = min(threads, workers) >= 0
        if self.knows_helpers:
            queued = state.thread_cores_queued + state.worker_cores_queued
            self.helpers_stretch = 1 + queued / max(threads + workers, 0.01)
            self.is_crowded = state.thread_cores_queued > _SPINNING_FROM * max(threads, 0.01)
        else:
            threads = max(state.cores_used - cpu, 0)
            workers = float(state.all_cores_used - state.cores_used > _IDLE_CORES)
            self.is_crowded = max(self.stretch - 1, preempted) > _SPINNING_FROM
        self.helpers_ns = (threads + workers) * step_ns
        may_hide_threads = times.cpu_ns is None and self.is_crowded
        self.has_threads = threads > _THREADS_FROM * max(cpu, 0.1) or may_hide_threads
        self.has_rivals = 0.5 < state.all_cores_used - state.cores_used - workers < 1e5
        # A hypervisor steals from a CPU that has work, and most of all as it wakes from a sleep.
        own_part = min(2 * (state.cores_used + workers) / max(state.all_cores_used, 0.01), 1)
        self.stolen_ns = min(own_part * state.all_cores_stolen, 1) * step_ns


def _probe_ratio(fast: Rank, slow: Rank) -> float:
    first, second = fast.machine, slow.machine
    if not (first and second and first.probe_ns and second.probe_ns):
        return 1
    # Where a CPU switches between two speeds, a tag's median follows the probe's median, and the
    # mean step its mean. The two can differ widely, so take the worse.
    of_means = second.probe_mean_ns / first.probe_mean_ns if first.probe_mean_ns else 0
    return max(second.probe_ns / first.probe_ns, of_means, 1)


class Machine:
    """What the machine could have added to the run `slow`, compared with the run `fast`."""

    def __init__(self, fast: Sample, slow: Sample) -> None:
        self.fast, self.slow = fast, slow
        self.is_known = all(each.rank.machine or each.knows_queue for each in (fast, slow))
        self._fast, self._slow = _Load(fast), _Load(slow)
        self._speed = _probe_ratio(fast.rank, slow.rank)
        #: Whether the CPU time may include spinning for threads that had no CPU, as OpenMP's does.
        self._may_spin = self._slow.is_crowded & (self._fast.has_threads | self._slow.has_threads)
        #: Whether other programs caused that, so that the steps' times say little of the code.
        self.is_erratic = self._may_spin and self._slow.has_rivals and not slow.on_device
        #: What it adds to the rank that it slows most. The others wait for that one.
        self.for_peers_ns = np.zeros(2)
        self.has_peers = False

    def in_step(self) -> Floats:
        """Return what it adds to the mean step, besides a wait that was taken off."""
        is_taken_off = self.slow.knows_queue and not self.slow.on_device
        return self.in_tag(np.inf, self.slow.host_held_ns, without_queue=is_taken_off)

    def in_tag(self, tag_ns: float, host_ns: float, *, without_queue: bool = False) -> Floats:
        """Return the same for a tag of the training thread. All of a step's waits may be in it."""
        fast, slow = self._fast, self._slow
        # A CPU that wakes from idling is slower, at first, than one that other programs keep busy.
        was_idler = fast.has_rivals and not slow.has_rivals
        slowness = self._speed * (_WIDE_MARGIN if fast.has_threads or was_idler else _MARGIN)
        cpu_ns = (slowness - 1) * np.minimum(min(tag_ns, fast.cpu_ns), slow.cpu_ns / slowness)
        if self._may_spin:
            cpu_ns[1] = _MEDIAN_MARGIN * slow.cpu_ns

        # Helpers hold up a step for no longer than they work. A guess at them explains nothing.
        helped_ns = np.full(2, min(fast.helpers_ns * fast.helpers_stretch, fast.step_ns))
        helped_ns[0] *= fast.knows_helpers and slow.knows_helpers
        slowness = self._speed * _WIDE_MARGIN * slow.helpers_stretch / fast.helpers_stretch
        blocked_ns = np.maximum(slowness - 1, 0) * helped_ns + slow.stolen_ns + self.for_peers_ns
        waits_for_others = self.for_peers_ns.any() or self.slow.rank.host_times_mislead
        if tag_ns < np.inf:  # A thread that is done sooner waits longer for the others.
            sooner_ns = max(fast.cpu_ns - slow.cpu_ns, 0)
            blocked_ns += np.minimum(sooner_ns, np.inf if self.has_peers else helped_ns)
        if without_queue:  # The fast run's wait was free where it would have waited anyway.
            saved_ns = max(fast.queue_ns - slow.queue_ns, 0)
            blocked_ns += np.minimum(saved_ns, np.inf if waits_for_others else helped_ns)
        growth_ns = max(slow.blocked_ns - fast.blocked_ns, 0)
        # A wait for a rank or a device may spin, and so not show as blocked time.
        most_ns = np.inf if waits_for_others else _MEDIAN_MARGIN * growth_ns
        added_ns = cpu_ns + np.minimum(blocked_ns, [growth_ns, most_ns])
        return self._limit(added_ns + (0 if without_queue else slow.queue_ns), host_ns)

    def elsewhere(self, work_ns: float, host_ns: float = np.inf) -> Floats:
        """Return the same for work whose own CPU time isn't known, such as a worker's tag."""
        slow = self._slow
        stretch = max(slow.helpers_stretch, slow.stretch) * (1 + slow.stolen_ns / slow.step_ns)
        most = np.inf if self._may_spin else stretch
        slowness = self._speed * _WIDE_MARGIN * [stretch, most]
        return self._limit((slowness - 1) * max(work_ns, 1), host_ns)

    def _limit(self, added_ns: Floats, host_ns: float) -> Floats:
        """A host can keep its device waiting in a tag only for as long as it is in that tag."""
        limit_ns = host_ns + self.for_peers_ns if self.slow.on_device else np.inf
        return np.minimum(added_ns, limit_ns) if self.is_known else np.zeros(2)


def share_among_ranks(machines: tuple[Machine, ...]) -> None:
    if len(machines) > 1:
        most_ns = np.max([each.in_tag(np.inf, each.slow.host_held_ns) for each in machines], axis=0)
        for each in machines:
            each.for_peers_ns, each.has_peers = most_ns, True
