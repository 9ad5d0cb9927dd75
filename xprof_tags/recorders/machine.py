"""Notes how fast and how busy the machine was, so that a report doesn't blame that on a tag."""

from __future__ import annotations

import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from xprof_tags._base.stack import thread
from xprof_tags.recorders import cpu_limits

_SAMPLE_EVERY_NS = 10_000_000  # A sample takes about 10 microseconds.
#: Reading the helpers' times takes 30 microseconds for each. This holds it to 0.5% of the run.
_READS_APART = 200
#: A longer window needs them less often: after this part of its time so far, up to this limit.
_SHARE_OF_WINDOW, _LONGEST_PAUSE_NS = 0.25, 3_000_000_000
#: Holds a thread's time on a CPU, its time in the run queue, and how often it has run.
_SCHEDULER_FILE = "/proc/thread-self/schedstat"


def _preemptions() -> int:
    try:
        import resource
    except ImportError:  # on Windows
        return 0
    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw


class _CpuTimes(NamedTuple):
    """The seconds that all of the machine's CPUs have spent since it started."""

    used: float
    #: The time for which a hypervisor kept a virtual CPU waiting.
    stolen: float
    read_at: float


def _read_cpu_times() -> _CpuTimes | None:
    try:
        with open("/proc/stat", "rb") as file:
            user, nice, system, _, _, irq, soft_irq, stolen = map(int, file.readline().split()[1:9])
    except (OSError, ValueError):  # This isn't Linux, or a sandbox has another format.
        return None
    used, per_second = user + nice + system + irq + soft_irq, os.sysconf("SC_CLK_TCK")
    return _CpuTimes(used / per_second, stolen / per_second, time.perf_counter()) if used else None


class _HelperClock:
    """Sums how long the other threads, and the child processes, ran and waited for a CPU.

    A worker takes its figures with it when it exits, so they are read from time to time. Only its
    CPU time is left to its parent, and says how much the last reading has missed.
    """

    def __init__(self) -> None:
        self._totals = {
            f"{kind}_cores_{state}": 0
            for kind in ("thread", "worker")
            for state in ("used", "queued")
        }
        self._last: dict[str, tuple[int, int]] = {}
        self._first_read_at = self._next_read_at = 0
        self._training_thread = ""
        #: The CPU time of all child processes, living or not, at the first and the last reading.
        self._first_children_ns = self._children_ns = 0

    def read_if_due(self) -> None:
        if (began := time.perf_counter_ns()) >= self._next_read_at:
            self._read()
            self._first_read_at = self._first_read_at or began
            pause_ns = min(
                round(_SHARE_OF_WINDOW * (began - self._first_read_at)), _LONGEST_PAUSE_NS
            )
            self._next_read_at = began + max(
                (time.perf_counter_ns() - began) * _READS_APART, pause_ns
            )

    def figures(self) -> dict[str, float]:
        """Each total as a number of cores, or nothing if the system doesn't tell."""
        self._read()
        wall = max(time.perf_counter_ns() - self._first_read_at, 1)
        totals: dict[str, float] = dict(self._totals)
        used_ns, seen_ns = self._children_ns - self._first_children_ns, totals["worker_cores_used"]
        if used_ns > seen_ns:
            totals["worker_cores_queued"] *= min(used_ns / max(seen_ns, 1), 2)
            totals["worker_cores_used"] = used_ns
        return {key: round(ns / wall, 4) for key, ns in totals.items() if self._last}

    def _read(self) -> None:
        current, pids = {}, [own_pid := str(os.getpid())]
        ended = os.times()
        self._children_ns = round((ended.children_user + ended.children_system) * 1e9)
        for pid in pids:  # Each process adds its children.
            kind = "thread" if pid == own_pid else "worker"
            for thread_id, children, (cpu_ns, queue_ns) in _threads_of(pid):
                pids += children
                current[thread_id] = cpu_ns, queue_ns
                self._children_ns += cpu_ns * (kind == "worker")
                if self._last and thread_id != self._training_thread:
                    cpu_before_ns, queue_before_ns = self._last.get(thread_id, (0, 0))
                    self._totals[f"{kind}_cores_used"] += max(cpu_ns - cpu_before_ns, 0)
                    self._totals[f"{kind}_cores_queued"] += max(queue_ns - queue_before_ns, 0)
        if not self._last:
            self._training_thread, self._first_children_ns = str(thread.id), self._children_ns
        self._last = current


def _threads_of(pid: str) -> Iterator[tuple[str, list[str], tuple[int, int]]]:
    """Each thread's id, its child processes, and its times on a CPU and in the run queue."""

    def words(thread_id: str, name: str) -> list[str]:
        with open(f"/proc/{pid}/task/{thread_id}/{name}") as file:
            return file.read().split()

    with suppress(OSError):  # The process has ended, or this isn't Linux.
        for thread_id in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError, ValueError):
                cpu_ns, queue_ns = map(int, words(thread_id, "schedstat")[:2])
                yield thread_id, words(thread_id, "children"), (cpu_ns, queue_ns)


def child_pids() -> set[int]:
    """The processes that `multiprocessing` has started for this one, and has yet to wait for."""
    # `active_children()` would also collect the exit codes that the job may be waiting for.
    children = getattr(sys.modules.get("multiprocessing.process"), "_children", ())
    try:
        return {child.pid for child in list(children)}
    except ValueError:  # One has just been closed.
        return set()


class MachineGauge:
    """Measures the machine over one window."""

    def __init__(self) -> None:
        self._began = time.perf_counter_ns(), time.process_time_ns(), _preemptions()
        self._helpers = _HelperClock()
        self._samples: deque[int] = deque(maxlen=1000)
        self._next_sample_at = 0
        self._cpu_times = _read_cpu_times()
        self._quota = cpu_limits.read_quota()
        self._children = child_pids()

    def sample(self) -> dict[str, int]:
        """After a step, time a piece of work that is always the same. Returns its values."""
        known, self._children = self._children, child_pids()
        values = {"new_processes": len(new)} if (new := self._children - known) else {}
        if time.perf_counter_ns() < self._next_sample_at:
            return values
        for _ in range(2):  # The first run only warms the caches.
            began = time.perf_counter_ns()
            sum(range(300))
        self._samples.append(time.perf_counter_ns() - began)
        self._next_sample_at = began + _SAMPLE_EVERY_NS
        self._helpers.read_if_due()
        return values | {"probe_ns": self._samples[-1]}

    def figures(self) -> dict[str, float] | None:
        """The values for the trace, or None if no step has ended."""
        if not self._samples:
            return None
        wall, cpu, preemptions = self._began
        wall = max(time.perf_counter_ns() - wall, 1)
        median = sorted(self._samples)[len(self._samples) // 2]
        # A CPU that shares its core switches between two speeds, and a median shows only one.
        # A sample that takes far longer was interrupted.
        whole = [sample for sample in self._samples if sample <= 3 * median]
        figures = {
            "probe_ns": median,
            "probe_mean_ns": sum(whole) // len(whole),
            "cores_used": round((time.process_time_ns() - cpu) / wall, 3),
            "preemptions_per_s": round((_preemptions() - preemptions) * 1e9 / wall, 1),
            **self._helpers.figures(),
        }
        if (first := self._cpu_times) and (last := _read_cpu_times()):
            seconds = last.read_at - first.read_at
            figures["all_cores_used"] = round((last.used - first.used) / seconds, 3)
            figures["all_cores_stolen"] = round((last.stolen - first.stolen) / seconds, 3)
        return figures | self._limits()

    def _limits(self) -> dict[str, float]:
        before, quota = self._quota, cpu_limits.read_quota()
        limits = {"usable_cores": cpu_limits.usable_cores(quota), "all_cores": os.cpu_count() or 1}
        if before and quota and (periods := quota.periods - before.periods) > 0:
            throttled = quota.throttled_periods - before.throttled_periods
            limits["throttled_share"] = round(throttled / periods, 3)
        return limits


class SchedulerClock:
    """Measures how long a step's thread ran, and how long it waited for a CPU. Linux only.

    The kernel updates this CPU time at its ticks, so one step's may be off by a few milliseconds,
    which the next step makes up for. `time.thread_time` is exact, but it makes the scheduler check
    the time slice. On a busy machine that moves the thread's waits to the gaps between steps.
    """

    def __init__(self) -> None:
        self._file: int | None = None
        self._thread_id: int | None = None
        self._at_begin: tuple[int, int] | None = None

    def begin_step(self) -> None:
        if thread.id != self._thread_id:
            self.close()
            self._thread_id = thread.id
            with suppress(OSError):
                self._file = os.open(_SCHEDULER_FILE, os.O_RDONLY)
        self._at_begin = self._read()

    def end_step(self) -> dict[str, int]:
        """Return the values, if any, of the thread that began the step. Any thread may end it."""
        begin, self._at_begin = self._at_begin, None
        if begin is None or (end := self._read()) is None or end[0] < begin[0] or end[1] < begin[1]:
            return {}
        return {"cpu_ns": end[0] - begin[0], "run_queue_ns": end[1] - begin[1]}

    def close(self) -> None:
        file, self._file, self._thread_id = self._file, None, None
        if file is not None:
            with suppress(OSError):
                os.close(file)

    def _read(self) -> tuple[int, int] | None:
        if self._file is None:
            return None
        try:
            cpu_ns, run_queue_ns, run_count = map(int, os.pread(self._file, 128, 0).split()[:3])
        except (OSError, ValueError):  # The thread has ended, or a sandbox has another format.
            return None
        # A kernel that doesn't keep these statistics reports zeros.
        return (cpu_ns, run_queue_ns) if run_count else None
