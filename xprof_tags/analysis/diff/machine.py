"""Bounds how much of a slowdown the machine could explain, had the code stayed the same.

The training thread's time has three parts, and a machine lengthens each in its own way:

- It waits in the run queue while other work has the CPUs. That is measured, so it is subtracted.
- It computes, and a shared or throttled CPU does that more slowly.
- It is blocked. A sleep is not affected, but a wait for a worker or another rank is.

The margins are set from the runs of benchmarks/verdicts.py on a shared virtual machine.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xprof_tags.analysis.diff.runs import Run, Series, scheduler_times
from xprof_tags.analysis.model import MachineState
from xprof_tags.analysis.rank import Rank

if TYPE_CHECKING:
    from xprof_tags.analysis.diff.estimates import Floats

#: By what factor the same work may be slower than the probe of the CPU's speed suggests. The
#: probe runs on the training thread, so it says less about work on several CPUs or on another.
_SPEED_MARGIN = 1.1
_SPEED_MARGIN_WITH_THREADS = 1.8
_SPEED_MARGIN_ELSEWHERE = 1.2
#: By what factor a CPU's speed may differ if no probe tells the two runs apart.
_UNMEASURED_SPEED_RATIO = 1.25
#: How many times as much as the rest of the step one tag may suffer from a slower CPU. Python
#: code suffers about twice as much as vectorised code from sharing a core.
_SENSITIVITY = 2.5
#: A wait for starved workers is uneven. It grows by at most this many times its own spread.
_MAX_GROWTH_PER_SPREAD = 20
#: From this wait in the run queue, as a share of the CPU time, threads may spin for each other.
_BUSY_FROM = 0.1
#: If the rest of the step changed by less than this, the machine treated both runs alike.
_UNCHANGED = 0.01
#: For traces without scheduler times: the wait that one preemption is taken to cost, and the
#: estimated wait from which the machine counts as so busy that the estimate is useless.
_SECONDS_PER_PREEMPTION = 0.004
_VERY_BUSY_FROM = 0.48


def contention(rank: Rank) -> float:
    """Return how long the rank waited for a CPU, for each unit of time that it had one."""
    if scheduler := scheduler_times(rank):
        cpu_ns, queue_ns = (float(column.sum()) for column in scheduler)
        # A thread that hardly computes says little by its waits.
        return queue_ns / max(cpu_ns, 0.02 * float(rank.host.step_ns.sum()), 1)
    state = _machine_state(rank)
    return _estimated_contention(state) if state else 0


def _estimated_contention(state: MachineState) -> float:
    return state.preemptions_per_s * _SECONDS_PER_PREEMPTION / max(state.cores_used, 0.05)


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


class _Load(NamedTuple):
    """How the training thread spent the mean step."""

    step_ns: float
    cpu_ns: float
    queue_ns: float
    #: Whether other threads of the process did much of its work.
    has_threads: bool
    #: Whether the thread's CPU time may include spinning for threads that had no CPU.
    may_spin: bool
    probe_ns: float | None

    @property
    def blocked_ns(self) -> float:
        return max(self.step_ns - self.cpu_ns - self.queue_ns, 0)


def _load(run: Run, other: Run) -> _Load | None:
    step_ns, state = max(run.mean(run.step.host_ns), 1), _machine_state(run.rank)
    if run.scheduler:
        cpu_ns, queue_ns = min(run.mean(run.scheduler.cpu_ns), step_ns), run.mean(run.scheduler[1])
        has_threads = _has_threads(run) or _has_threads(other)
        may_spin = has_threads and queue_ns > _BUSY_FROM * cpu_ns
        return _Load(step_ns, cpu_ns, queue_ns, has_threads, may_spin, state and state.probe_ns)
    if state is None:
        return None
    cpu_ns, waited = min(state.cores_used, 1) * step_ns, _estimated_contention(state)
    is_busy = waited >= _VERY_BUSY_FROM and state.cores_used >= 0.25
    queue_ns = min(step_ns if is_busy else 2 * waited * cpu_ns, step_ns - cpu_ns)
    return _Load(step_ns, cpu_ns, queue_ns, state.cores_used > 1.1, is_busy, state.probe_ns)


def _has_threads(run: Run) -> bool:
    state = _machine_state(run.rank)
    if state is None or run.scheduler is None:
        return True  # A process that was killed doesn't say, so assume the worse case.
    own_share = float(run.scheduler.cpu_ns.sum()) / max(float(run.step.host_ns.sum()), 1)
    return state.cores_used - own_share > 0.2


class Machine:
    """What the machine could have added to the run `slow`, compared with the run `fast`."""

    def __init__(self, fast: Run, slow: Run, slow_contention: float, tolerance: float) -> None:
        """`slow_contention` is the highest `contention` of any rank in the slow run."""
        self.fast, self.slow = fast, slow
        self._tolerance = tolerance
        before, after = _load(fast, slow), _load(slow, fast)
        self._loads = (before, after) if before and after else None
        self._probe_ratio = None
        if before and after and before.probe_ns and after.probe_ns:
            is_one_probe = _share_a_window(fast.rank, slow.rank)
            self._probe_ratio = None if is_one_probe else after.probe_ns / before.probe_ns
        #: The ratio by which the work of other threads and processes may have slowed.
        self.others_ratio = 1.0
        if self._loads:
            speed_ratio = max(self._probe_ratio or _UNMEASURED_SPEED_RATIO, 1)
            self.others_ratio = _SPEED_MARGIN_ELSEWHERE * speed_ratio * (1 + 1.25 * slow_contention)

    @property
    def is_known(self) -> bool:
        return self._loads is not None

    def without_queue(self, tag: Series) -> Floats:
        """Return the least that a tag of the slow run could have taken with a CPU to itself."""
        scheduler = self.slow.scheduler
        if scheduler is None or self.slow.on_device:
            return tag.ns
        # Nothing says in which tag the thread waited. A tag gets its share of the wait as if it
        # only computed, and two time slices more.
        share = scheduler.queue_ns / np.maximum(scheduler.queue_ns + scheduler.cpu_ns, 1)
        most_ns = tag.ns * share + 2e9 * _SECONDS_PER_PREEMPTION
        return np.maximum(tag.ns - np.minimum(scheduler.queue_ns, most_ns), 0)

    def explains_in_part(self, fast: Series, slow: Series) -> float:
        """Return the time per step that it could add to a tag, besides a measured queue wait."""
        if self._loads is None:
            return 0
        if self.slow.on_device:
            # A slow host adds only idle time, and not much more than it spends in the tag.
            return min(2 * self.slow.mean(slow.host_ns), self._explains_at_most(*self._loads))
        before, after = self._loads
        fast_ns, slow_ns = self.fast.mean(fast.ns), self.slow.mean(slow.ns)
        # The computing that is certainly outside this tag shows how the machine treated the run.
        rest_change, rest_computing_ns = None, before.cpu_ns - fast_ns
        if rest_computing_ns > 0.15 * before.cpu_ns:
            rest_growth_ns = (after.step_ns - slow_ns) - (before.step_ns - fast_ns)
            rest_change = rest_growth_ns / rest_computing_ns
        ran_ns = slow.ns[slow.ns > 0] if slow.ns.any() else slow.ns
        uneven_ns = _MAX_GROWTH_PER_SPREAD * float(np.ptp(np.quantile(ran_ns, (0.1, 0.6))))
        queue_ns = self._unmeasured_queue_ns(after)
        if after.may_spin:
            if before.may_spin or rest_change is None or abs(rest_change) > _UNCHANGED:
                return after.cpu_ns + queue_ns + min(after.blocked_ns, uneven_ns)
            queue_ns = 0
        cpu_ns = self._slower_cpu_ns(before, after, min(fast_ns, before.cpu_ns), rest_change)
        return max(cpu_ns, min(self._longer_waits_ns(before, after), uneven_ns)) + queue_ns

    def explains_in_step(self, parts: list[tuple[Series, Series]]) -> float:
        """Return what it could add to the mean step, given both runs' times of all its parts."""
        growth_ns = [self.slow.mean(slow.ns) - self.fast.mean(fast.ns) for fast, slow in parts]
        if self._loads is None:
            return self._explains_as_noise(parts, growth_ns)
        in_parts_ns = sum(
            min(max(growth, 0), self.explains_in_part(*part))
            for part, growth in zip(parts, growth_ns, strict=True)
        )
        if self.fast.scheduler and contention(self.fast.rank) > _BUSY_FROM:
            # The parts' growth then understates what they grew by without the queue.
            in_parts_ns = sum(self.explains_in_part(*part) for part in parts)
        return min(in_parts_ns, self._explains_at_most(*self._loads))

    def _explains_at_most(self, before: _Load, after: _Load) -> float:
        if after.may_spin:
            return after.step_ns
        cpu_ns = self._slower_cpu_ns(before, after, before.cpu_ns)
        return cpu_ns + self._longer_waits_ns(before, after) + self._unmeasured_queue_ns(after)

    def _slower_cpu_ns(
        self, before: _Load, after: _Load, computing_ns: float, rest_change: float | None = None
    ) -> float:
        """Return what a slower CPU could add to this much computing."""
        ratio = self._cpu_ratio(before, rest_change)
        growth_ns = (ratio - 1) * computing_ns
        if not before.may_spin:
            growth_ns = min(growth_ns, max(after.cpu_ns - before.cpu_ns, 0))
        # The same code also varies a little from one process to the next.
        return growth_ns + self._tolerance * ratio * computing_ns

    def _cpu_ratio(self, before: _Load, rest_change: float | None) -> float:
        """Return how much slower the CPU may have been, by the probe and the rest of the step."""
        probe_ratio = self._probe_ratio or 1
        margin = _SPEED_MARGIN_WITH_THREADS if before.has_threads else _SPEED_MARGIN
        most = max(margin * (self._probe_ratio or _UNMEASURED_SPEED_RATIO), 1)
        # With a queue, the rest of the step has changed for more reasons than the CPU's speed.
        if rest_change is None or before.queue_ns > _BUSY_FROM * before.cpu_ns:
            is_probed = self._probe_ratio is not None and not before.has_threads
            return min(most, max(probe_ratio, 1) ** 2) if is_probed else most
        if abs(rest_change) <= _UNCHANGED:
            return 1
        if before.has_threads:  # Each thread's CPU has a speed of its own.
            return min(most, max((1 + _SENSITIVITY * abs(rest_change)) ** 2, probe_ratio))
        if rest_change < 0 and probe_ratio < 1:  # Both say that the CPU was faster.
            return max(1 + rest_change, probe_ratio)
        return min(most, max(1 + _SENSITIVITY * rest_change, probe_ratio, 1))

    def _longer_waits_ns(self, before: _Load, after: _Load) -> float:
        # Workers kept up with the fast run, so their work took no longer than its step.
        possible_ns = (self.others_ratio - 1) * before.step_ns
        return max(min(possible_ns, after.blocked_ns - before.blocked_ns), 0)

    def _unmeasured_queue_ns(self, after: _Load) -> float:
        return after.queue_ns if self.slow.scheduler is None or self.slow.on_device else 0

    def _explains_as_noise(
        self, parts: list[tuple[Series, Series]], growth_ns: list[float]
    ) -> float:
        """With no facts about the machine, return the growth that looks like other processes'.

        They delay all phases at random, and spare the quickest steps.
        """
        if self.slow.weights.period is not None:
            return 0
        step_ns, total_ns = self.fast.mean(self.fast.step.ns), 0.0
        for (fast, slow), growth in zip(parts, growth_ns, strict=True):
            fast_ns = self.fast.mean(fast.ns)
            rest_ns = step_ns - fast_ns
            if rest_ns > 0.1 * step_ns:
                rest_change = (sum(growth_ns) - growth) / rest_ns
                floor_growth = float(np.quantile(slow.ns, 0.1) - np.quantile(fast.ns, 0.1))
                possible_ns = min(_SENSITIVITY * rest_change, 1) * fast_ns
                total_ns += max(min(growth - max(floor_growth, 0), possible_ns), 0)
        return total_ns


def _share_a_window(first: Rank, second: Rank) -> bool:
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
