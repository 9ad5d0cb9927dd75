"""Bounds how much of a slowdown the machine could explain, had the code stayed the same.

The training thread's time has three parts, and a machine lengthens each in its own way:

- It waits in the run queue while other work has the CPUs. That is measured, so it is subtracted.
- It computes, and a shared or throttled CPU does that more slowly.
- It is blocked. A sleep is not affected, but a wait for a worker or another rank is. So is any
  time for which a hypervisor keeps the virtual CPU waiting.

The margins come from runs like those of benchmarks/verdicts.py, on a shared virtual machine.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xprof_tags.analysis.diff import load
from xprof_tags.analysis.diff.estimates import MIN_STEPS
from xprof_tags.analysis.diff.load import Load, most_from_unevenness
from xprof_tags.analysis.diff.runs import Run, Series

if TYPE_CHECKING:
    from xprof_tags.analysis.diff.estimates import Floats
    from xprof_tags.analysis.model import Mask

#: By what factor the same work may be slower than the probe of the CPU's speed suggests. The
#: probe runs on the training thread, so it says less about work on several CPUs or on another.
_SPEED_MARGIN = 1.1
_SPEED_MARGIN_WITH_THREADS = 1.8
_SPEED_MARGIN_ELSEWHERE = 1.2
#: By what factor a CPU's speed may differ if no probe tells the two runs apart.
_UNMEASURED_SPEED_RATIO = 1.25
#: How many times as much as the rest of the step one tag may suffer from the machine.
_SENSITIVITY = 2.5
#: How many times as long as the training thread a worker may have waited for a CPU.
_WORKER_CONTENTION = 1.25
#: How many times more evenly a slower CPU lengthens a wait than a busy one does.
_EVENNESS_OF_SPEED = 4
#: The rest of the step shows what the machine did only if it has this share of the work.
_MIN_REST_SHARE = 0.15
#: If the rest of the step changed by less than this, the machine treated both runs alike.
_UNCHANGED = 0.005

#: The times of one part of the step, in the fast run and in the slow one.
Part = tuple[Series, Series]


class Job(NamedTuple):
    """What is known of all the ranks of the slow run."""

    rank_count: int
    #: The highest `load.contention` of any of them.
    contention: float


def compare_machines(fast: Run, slow: Run, slow_job: Job, tolerance: float) -> Machine:
    fast_load, slow_load = load.load_of(fast, slow), load.load_of(slow, fast)
    if fast_load is None or slow_load is None:
        return Machine(fast, slow)
    return MeasuredMachine(fast, slow, fast_load, slow_load, slow_job, tolerance)


class Machine:
    """What the machine could have added to the run `slow`, compared with the run `fast`.

    This class goes by the times alone, for traces that say nothing about the machine. There, its
    work is recognised by making all phases slower and uneven.
    """

    is_measured = False

    def __init__(self, fast: Run, slow: Run) -> None:
        self.fast, self.slow = fast, slow
        #: The ratio by which the work of other threads and processes may have slowed.
        self.others_ratio = 1.0

    def without_queue(self, tag: Series, steps: Mask) -> Floats:
        """Return the least that a tag of the slow run could have taken with a CPU to itself."""
        return tag.ns[steps]

    def harmless_queue_ns(self) -> float:
        """Return how much of the fast run's extra wait for a CPU may have cost it no time."""
        return 0

    def explains_in_tag(self, part: Part) -> float:
        """Return the time per step that it could add to a tag, besides a measured queue wait."""
        if self.slow.on_device:
            return 0
        spreads_ns = sum(float(np.ptp(np.quantile(each.ns, (0.1, 0.9)))) for each in part)
        return min(self._in_proportion_to_rest(part), 1.5 * spreads_ns)

    def explains_in_step(self, parts: list[Part]) -> float:
        """Return the same for the mean step, given all of its parts."""
        if self.slow.weights.period is not None or self.slow.on_device:
            return 0
        total_ns = 0.0
        for part in parts:
            # Other processes lengthen some steps, but spare the quickest.
            fast_floor_ns, slow_floor_ns = (float(np.quantile(each.ns, 0.1)) for each in part)
            floor_growth_ns = max(slow_floor_ns - fast_floor_ns - self.explains_in_tag(part), 0)
            growth_ns = self._growth_ns(part) - floor_growth_ns
            total_ns += max(min(growth_ns, self._in_proportion_to_rest(part)), 0)
        return total_ns

    def _in_proportion_to_rest(self, part: Part) -> float:
        """Return what the machine could add to a part, going by what the other parts grew by."""
        step_ns, part_ns = self.fast.mean(self.fast.step.ns), self.fast.mean(part[0].ns)
        if step_ns - part_ns <= _MIN_REST_SHARE * step_ns:
            return 0
        rest_change = self._rest_growth_ns(part) / (step_ns - part_ns)
        return min(max(_SENSITIVITY * rest_change, 0), 1) * part_ns

    def _growth_ns(self, part: Part) -> float:
        return self.slow.mean(part[1].ns) - self.fast.mean(part[0].ns)

    def _rest_growth_ns(self, part: Part) -> float:
        return self._growth_ns((self.fast.step, self.slow.step)) - self._growth_ns(part)


class MeasuredMachine(Machine):
    """The same, from what the built-in trace recorded about the machine."""

    is_measured = True

    def __init__(
        self,
        fast: Run,
        slow: Run,
        fast_load: Load,
        slow_load: Load,
        slow_job: Job,
        tolerance: float,
    ) -> None:
        super().__init__(fast, slow)
        self._fast_load, self._slow_load, self._tolerance = fast_load, slow_load, tolerance
        self._probe_ratio = None
        if not load.share_a_window(fast.rank, slow.rank):
            self._probe_ratio = load.probe_ratio(fast_load.state, slow_load.state)
        speed_ratio = _SPEED_MARGIN_ELSEWHERE * max(self._probe_ratio or _UNMEASURED_SPEED_RATIO, 1)
        self.others_ratio = speed_ratio * (1 + _WORKER_CONTENTION * slow_job.contention)
        self._has_other_ranks = slow_job.rank_count > 1
        self._subtracts_queue = slow.scheduler is not None and not slow.on_device
        #: The slow run's wait for a CPU, where the compared times still include it.
        self._remaining_queue_ns = 0 if self._subtracts_queue else slow_load.queue_ns

    def without_queue(self, tag: Series, steps: Mask) -> Floats:
        """Steps with long waits say little about that, so up to half of `steps` are dropped."""
        if self.slow.scheduler is None or not self._subtracts_queue:
            return tag.ns[steps]
        tag_ns, cpu_ns, queue_ns = (values[steps] for values in (tag.ns, *self.slow.scheduler))
        # Nothing says in which tag the thread waited. A tag gets its share of the wait as if it
        # only computed, and two time slices more.
        share = queue_ns / np.maximum(queue_ns + cpu_ns, 1)
        most_ns = np.minimum(queue_ns, tag_ns * share + 2 * load.TIME_SLICE_NS)
        middle_wait_ns = np.sort(queue_ns)[max(len(queue_ns) // 2, MIN_STEPS - 1)]
        is_quiet = queue_ns <= max(middle_wait_ns, 0.02 * np.median(tag_ns))
        least_ns: Floats = np.maximum(tag_ns - most_ns, 0)[is_quiet]
        return least_ns

    def harmless_queue_ns(self) -> float:
        """That wait is free while the thread would otherwise wait for a worker or a device."""
        if not self._subtracts_queue:
            return 0
        fast, slow = self._fast_load, self._slow_load
        limits = [fast.queue_ns - slow.queue_ns]
        # A thread that waits for a device or for other threads may spin, and so not be blocked.
        if not self.fast.rank.host_times_mislead:
            limits.append(most_from_unevenness(self.fast.net_step_ns))
            if not fast.has_threads:
                limits.append(slow.blocked_ns - fast.blocked_ns)
        return max(min(limits), 0)

    def explains_in_tag(self, part: Part) -> float:
        fast, slow, slow_times = self._fast_load, self._slow_load, part[1]
        if self.slow.on_device:
            # A slow host adds only idle time, and not much more than it spends in the tag.
            return min(2 * self.slow.mean(slow_times.host_ns), self._explains_at_most())
        fast_ns = self.fast.mean(part[0].ns)
        # The computing that is certainly outside this tag shows how the machine treated the run.
        rest_change = None
        if fast.cpu_ns - fast_ns > _MIN_REST_SHARE * fast.cpu_ns:
            rest_change = self._rest_growth_ns(part) / (fast.cpu_ns - fast_ns)
        ran_ns = slow_times.ns[slow_times.ns > 0]
        uneven_ns = most_from_unevenness(ran_ns) if len(ran_ns) else 0
        if slow.may_spin:
            if fast.may_spin or rest_change is None or abs(rest_change) > _UNCHANGED:
                return slow.cpu_ns + self._remaining_queue_ns + min(slow.blocked_ns, uneven_ns)
            return self._tolerance * fast_ns
        cpu_ns = self._slower_cpu_ns(min(fast_ns, fast.cpu_ns), rest_change)
        return max(cpu_ns, self._longer_waits_ns(uneven_ns)) + self._remaining_queue_ns

    def explains_in_step(self, parts: list[Part]) -> float:
        in_parts_ns, may_hide_growth = 0.0, self._subtracts_queue and self._fast_load.is_busy
        for part in parts:
            # A part is explained only as far as it grew, unless the fast run's queue hides that.
            growth_ns = np.inf if may_hide_growth else max(self._growth_ns(part), 0)
            in_parts_ns += min(growth_ns, self.explains_in_tag(part))
        return min(in_parts_ns, self._explains_at_most())

    def _explains_at_most(self) -> float:
        if self._slow_load.may_spin:
            return self._slow_load.step_ns
        cpu_ns = self._slower_cpu_ns(self._fast_load.cpu_ns, None)
        return cpu_ns + self._longer_waits_ns() + self._remaining_queue_ns

    def _slower_cpu_ns(self, computing_ns: float, rest_change: float | None) -> float:
        """Return what a slower CPU could add to this much computing."""
        fast, slow, ratio = self._fast_load, self._slow_load, self._cpu_ratio(rest_change)
        growth_ns = min((ratio - 1) * computing_ns, slow.cpu_ns)
        # What may be a wait has grown by computing only if the whole step's CPU time did.
        if 2 * fast.blocked_ns > computing_ns:
            growth_ns = min(growth_ns, max(slow.cpu_ns - fast.cpu_ns, 0))
        # The same code also varies a little from one process to the next.
        return growth_ns + self._tolerance * ratio * computing_ns

    def _cpu_ratio(self, rest_change: float | None) -> float:
        """Return how much slower the CPU may have been, by the probe and the rest of the step."""
        # With a device, the other threads only feed it.
        has_threads = self._fast_load.has_threads and not self.slow.on_device
        probe_ratio = self._probe_ratio or 1
        margin = _SPEED_MARGIN_WITH_THREADS if has_threads else _SPEED_MARGIN
        most = max(margin * (self._probe_ratio or _UNMEASURED_SPEED_RATIO), 1)
        # With a queue, the rest of the step has changed for more reasons than the CPU's speed.
        if rest_change is None or self._fast_load.is_busy:
            return most if has_threads or self._probe_ratio is None else max(probe_ratio, 1)
        if has_threads:  # Each thread's CPU has a speed of its own.
            by_rest = (1 + _SENSITIVITY * abs(rest_change)) ** 2
            return min(most, max(by_rest, probe_ratio, _SPEED_MARGIN))
        if self.slow.scheduler is None and abs(rest_change) <= _UNCHANGED:
            return 1  # Without the steps' own CPU times, there is no better evidence.
        if rest_change < 0 and probe_ratio < 1:  # Both say that the CPU was faster.
            return max(1 + rest_change, probe_ratio)
        return min(most, max(1 + _SENSITIVITY * rest_change, probe_ratio, 1))

    def _longer_waits_ns(self, uneven_ns: float = np.inf) -> float:
        """Return how much longer workers, or a hypervisor, could have kept the thread blocked.

        Times as even as a sleep's were not lengthened by the machine. `uneven_ns` is the bound
        that follows from one tag's times.
        """
        growth_ns = max(self._slow_load.blocked_ns - self._fast_load.blocked_ns, 0)
        if self._slow_load.is_alone and not self._has_other_ranks:
            return min(self._slow_load.stolen_ns, growth_ns)
        uneven_ns = min(uneven_ns, most_from_unevenness(self.slow.net_step_ns))
        # The workers kept up with the fast run, so their work took no longer than its step.
        step_ns = self._fast_load.step_ns
        starved_ns = min((self.others_ratio - 1) * step_ns, uneven_ns)
        slowed_ns = min(((self._probe_ratio or 1) - 1) * step_ns, _EVENNESS_OF_SPEED * uneven_ns)
        return min(max(starved_ns, slowed_ns, 0) + self._slow_load.stolen_ns, growth_ns)
