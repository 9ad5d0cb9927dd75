"""The trace: what every reader produces, and what each step of `prepare` refines."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from xprof_tags._base import program_name
from xprof_tags._base.names import EMPTY_FETCH
from xprof_tags.analysis.model import intervals, metrics
from xprof_tags.analysis.model.causes import Causes
from xprof_tags.analysis.model.events import (
    EMPTY_COLUMN,
    EventTable,
    Ints,
    Kernels,
    Mask,
    Operators,
    Ranges,
    Steps,
)
from xprof_tags.analysis.model.gpu_work import GpuWork
from xprof_tags.analysis.model.metrics import Measurements, Metric
from xprof_tags.analysis.model.names import Names
from xprof_tags.analysis.model.totals import Kept, Totals

#: September 2001. A clock that counts from a machine's or a capture's start never gets this far.
_EARLIEST_WALL_TIME_NS = 10**18
_EMPTY_MASK = np.zeros(0, bool)


class TraceError(Exception):
    """Raised when a trace cannot be read or reported on.

    The message is one line that names the file and the cause.

    Example:
        >>> from xprof_tags import analysis
        >>> try:
        ...     analysis.load("missing.json")
        ... except analysis.TraceError as error:
        ...     print(error)
        missing.json: No such file or directory.
    """


class Place(IntEnum):
    """Where a range is, relative to the steps."""

    IN_STEPS = 0
    OTHER_THREADS = 1
    #: On the training thread, between steps or after the last one.
    OUTSIDE_STEPS = 2
    #: On the training thread and around whole steps, as an epoch is.
    AROUND_STEPS = 3
    #: A part of the job's start-up, which doesn't recur between steps.
    BEFORE_STEPS = 4


@dataclass
class Notes:
    """How a process's window was measured."""

    #: Whether the ranges waited for the device, which makes their host times true.
    sync: bool = False
    #: Whether the framework queued work, so that host times are true only with `sync`.
    asynchronous: bool = False
    #: Whether the device times were worked out from a few steps that waited for the device.
    from_waits: bool = False
    #: Whether an exception or an interrupt closed it.
    interrupted: bool = False
    #: What the memory measurements are of: `allocator` or `resident`.
    memory: str | None = None
    #: Whether a part of a long run is missing, as from an export, or where workers' files are gone.
    thinned: bool = False


class RunError(NamedTuple):
    """The exception that ended a run."""

    type: str
    #: Only older traces have one. It may be a secret, so only the JSON has it, for its schema.
    message: str
    step: int | None
    #: The names of the open tags, outermost first.
    path: tuple[str, ...]


@dataclass
class FunctionStats:
    """One Python function's totals in a cProfile."""

    calls: int = 0
    self_ns: int = 0
    total_ns: int = 0


class MachineState(NamedTuple):
    """How fast and how busy the machine was during a window. Older traces lack the defaults."""

    #: The median time that a fixed piece of work took between steps, and its mean.
    probe_ns: float
    cores_used: float
    preemptions_per_s: float
    probe_mean_ns: float = 0
    #: The cores that all processes used, and the cores' worth of time that a hypervisor withheld.
    all_cores_used: float = 1e6
    all_cores_stolen: float = 0
    #: How many of the process's other threads ran, on average, and how many waited for a CPU.
    thread_cores_used: float = -1
    thread_cores_queued: float = -1
    #: The same for its child processes.
    worker_cores_used: float = -1
    worker_cores_queued: float = -1
    #: The cores that its affinity and its cgroup allow it, and those that the machine has.
    usable_cores: float = -1
    all_cores: float = -1
    #: The share of the cgroup's periods in which its quota ran out.
    throttled_share: float = 0


class RunFacts(NamedTuple):
    """What a file's header says of the run that it is a part of."""

    id: str | None = None
    world_size: int | None = None
    #: The spans of ranks that the setting `ranks` chose. It is empty for all of them.
    recorded_ranks: tuple[range, ...] = ()
    #: The process that a worker works for.
    main_pid: int | None = None


@dataclass(eq=False)
class Process:
    """The events that one file holds for one process. That is usually one window."""

    path: str
    pid: int
    #: Once prepared, they are sorted by thread and start, with each parent before its children.
    ranges: Ranges
    marks: Ranges
    #: Once prepared, they are sorted and don't overlap. A worker then has its main process's.
    steps: Steps
    windows: EventTable
    kernels: Kernels
    #: Copies and memsets on a GPU.
    copies: Kernels
    operators: Operators
    #: The library's own marks, as a name, a time and a value. `_base.names` lists them.
    own_marks: list[tuple[str, int, int]]
    #: What recorded the events: `trace`, `framework`, `nsys` or `cprofile`.
    source: str = "trace"
    rank: int = 0
    #: Whether the file states the rank.
    has_rank: bool = False
    worker: bool = False
    run: RunFacts = field(default_factory=RunFacts)
    host: str | None = None
    backend: str | None = None
    #: In an nsys capture or an older trace it has the arguments, which may be secrets, so outputs
    #: show `program` instead.
    command: str | None = None
    #: Whether xprof_tags wrote the file's header, with the host and the command.
    has_header: bool = False
    #: A random text from the header, if it has one. It tells apart processes with one pid.
    token: str | None = None
    #: When its windows began and ended or, without windows, its events. It is 0, 0 with neither.
    span: tuple[int, int] = (0, 0)
    #: Whether the recording ended before the window closed.
    cut_short: bool = False
    machine: MachineState | None = None
    measurements: dict[Metric, Measurements] = field(default_factory=dict)
    notes: Notes = field(default_factory=Notes)
    errors: list[RunError] = field(default_factory=list)
    causes: Causes | None = None
    #: In order of time. A trace that has all its steps needs only the last.
    totals: list[Totals] = field(default_factory=list)
    #: None if it has all the events of its window.
    kept: Kept | None = None
    #: Whether the file has device events of a kind that isn't read, so that a GPU may look idle.
    has_unread_work: bool = False
    #: When kernels were launched that the file doesn't have.
    lost_launches: Ints = field(default_factory=lambda: EMPTY_COLUMN)
    #: What nsys said of its tracing of CUDA, if it had a complaint.
    cuda_complaint: str | None = None

    # `read.runs` sets this. It is the same for all windows of one main process, and its workers.
    main_id: int = 0

    # `prepare` sets the rest.
    training_thread: int | None = None
    #: Whether the steps are the ones that this library recorded, and not derived from ranges.
    has_recorded_steps: bool = False
    #: Whether they are the calls of a tag, so that the time between any two was recorded.
    has_tagged_steps: bool = False
    #: For a worker, the window of its main process in which it ran.
    main: Process | None = None
    #: None if there are no kernels, or if they can't be trusted.
    gpu_work: GpuWork | None = None
    has_faulty_kernels: bool = False
    #: Which ranges contain a whole step, as an epoch does. They explain none of a step's time.
    encloses_step: Mask = field(default_factory=lambda: _EMPTY_MASK)
    #: The indexes of the ranges that were cut to the selected steps.
    clipped: Ints = field(default_factory=lambda: EMPTY_COLUMN)
    #: For each range, the index of its parent on the same thread, or -1.
    parent: Ints = field(default_factory=lambda: EMPTY_COLUMN)
    #: The parent that it is shown under, and the `Place` of each range that has none. They are
    #: None where the ranges are shown as they nest.
    shown_parent: Ints | None = None
    place: Ints | None = None
    #: Which ranges of other threads are shown under the training thread's, if any are.
    is_moved: Mask | None = None

    @property
    def program(self) -> str | None:
        """The command without its arguments, such as `python train.py`."""
        return program_name.from_line(self.command) if self.command else None

    @property
    def is_thinned(self) -> bool:
        return self.kept is not None or self.notes.thinned

    @property
    def has_wall_clock(self) -> bool:
        """Whether its times count from the epoch, so that `span` gives the date of the run."""
        return self.span[0] >= _EARLIEST_WALL_TIME_NS

    def own_marks_named(self, name: str) -> Ints:
        """Return a row of a time and a value for each such mark, in order of time."""
        rows = sorted(mark[1:] for mark in self.own_marks if mark[0] == name)
        return np.array(rows, np.int64).reshape(-1, 2)

    def begins_epoch(self) -> Mask:
        """Return which steps follow a fetch that found no batch, or start the numbers again."""
        steps, is_first = self.steps, np.zeros(len(self.steps) + 1, bool)
        is_first[np.searchsorted(steps.start, self.own_marks_named(EMPTY_FETCH)[:, 0])] = True
        is_first[1 : len(steps)] |= np.diff(steps.number) <= 0
        return is_first[:-1]

    def update_span(self) -> None:
        for table in (self.windows, self.ranges, self.steps, self.kernels, self.operators):
            if len(table):
                self.span = int(table.start.min()), int(table.end.max())
                return
        self.span = 0, 0

    @property
    def queues_work(self) -> bool:
        """Whether work ran after the ranges that asked for it, as it does on a GPU."""
        has_events = metrics.DEVICE_TIME in self.measurements
        return self.notes.asynchronous or has_events or len(self.kernels) > 0

    def range_values(self, metric: Metric) -> Ints:
        """Return what was measured for each range, or NONE."""
        is_eligible = self.ranges.is_async == 0
        is_eligible[self.clipped] = False
        return metrics.of_ranges(self.measurements.get(metric), metric, self.ranges, is_eligible)

    def step_values(self, metric: Metric) -> Ints:
        """Return what was measured for each step, or NONE."""
        table = self.measurements.get(metric) if self.has_recorded_steps else None
        return metrics.of_steps(table, metric, self.steps)

    def step_of_ranges(self) -> Ints:
        """Return the index of the step in which each range has its middle, or -1."""
        return intervals.index_of(self.steps.start, self.steps.end, self.ranges.middle)

    def measured_intervals(self) -> tuple[Ints, Ints]:
        """Return the intervals that shares are relative to.

        These are the steps. Without steps there is one interval, which covers the training
        thread's ranges or, without those, the work on the GPU.
        """
        if len(self.steps):
            return self.steps.start, self.steps.end
        table: EventTable = self.ranges.take(self.ranges.thread == self.training_thread)
        if not len(table):
            table = self.kernels.followed_by(self.copies)
        if not len(table):
            return table.start, table.end
        return table.start.min(keepdims=True), table.end.max(keepdims=True)

    def around_steps(self) -> Mask:
        """Return which ranges the training thread is in for whole steps, as for an epoch."""
        is_around: Mask = self.encloses_step & (self.ranges.thread == self.training_thread)
        is_around &= self.ranges.is_async == 0
        return is_around

    def outermost_tags(self) -> Mask:
        """Return which of the training thread's ranges have no parent, or one around steps."""
        is_outermost: Mask = np.r_[self.encloses_step, True][self.parent]
        is_outermost &= self.ranges.thread == self.training_thread
        return is_outermost & ~self.encloses_step

    def innermost_open_range(self, threads: Ints, times: Ints) -> Ints:
        """For each thread and time, return the index of the innermost open range, or -1."""
        ranges = self.ranges
        # Begin with the last range that had started on the thread.
        candidate = np.full(len(times), -1)
        for thread in np.unique(threads).tolist():
            first = np.searchsorted(ranges.thread, thread, "left")
            last = np.searchsorted(ranges.thread, thread, "right")
            started = np.searchsorted(ranges.start[first:last], times[threads == thread], "right")
            candidate[threads == thread] = np.where(started > 0, first + started - 1, -1)
        # Wherever that range had already ended, try its parent.
        unresolved = np.flatnonzero(candidate >= 0)
        while len(unresolved):
            unresolved = unresolved[ranges.end[candidate[unresolved]] <= times[unresolved]]
            candidate[unresolved] = self.parent[candidate[unresolved]]
            unresolved = unresolved[candidate[unresolved] >= 0]
        return candidate


@dataclass
class Trace:
    """Everything that was read from one or more files."""

    processes: list[Process] = field(default_factory=list)
    names: Names = field(default_factory=Names)
    #: cProfile totals, keyed by rank and function name.
    functions: dict[tuple[int, str], FunctionStats] = field(default_factory=dict)
    #: The files that this was read from.
    files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: Those of the warnings that say that a part of the run is missing.
    missing: list[str] = field(default_factory=list)
    #: Whether the user gave one file by name, and so expects no other rank.
    is_one_chosen_file: bool = False
    #: `files`, and the traces that were left out: those of older runs, damaged ones, and nsys
    #: reports whose exports were read. No output may overwrite one of these.
    seen_files: list[str] = field(default_factory=list)

    def extend(self, other: Trace) -> None:
        """Add all that another trace holds. The two share their `names`."""
        self.processes += other.processes
        self.files += other.files
        self.warnings += other.warnings
        for key, added in other.functions.items():
            stats = self.functions.setdefault(key, FunctionStats())
            stats.calls += added.calls
            stats.self_ns += added.self_ns
            stats.total_ns += added.total_ns
