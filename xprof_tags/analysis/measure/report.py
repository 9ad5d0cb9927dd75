"""The report: every figure that findings, `diff` and the renderers use."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xprof_tags.analysis.measure.gpu import Gpu
from xprof_tags.analysis.measure.lines import Lines, LineTime
from xprof_tags.analysis.measure.memory import Memory
from xprof_tags.analysis.measure.outside import Outside
from xprof_tags.analysis.measure.pauses import Pauses
from xprof_tags.analysis.measure.rows import Row, TopEntry
from xprof_tags.analysis.measure.series import StepSeries
from xprof_tags.analysis.measure.work import Work
from xprof_tags.analysis.model import (
    CodeLine,
    Hang,
    Ints,
    MachineState,
    Mask,
    Place,
    RunError,
    Trace,
)


class SlowStep(NamedTuple):
    number: int
    #: The number, with its epoch if the numbers start again in each.
    name: str
    total_ns: int
    #: When it began, on the wall clock if the trace has one.
    start: int
    #: The tag with most of its extra time. It is empty for untagged time, and None if none has.
    path: tuple[str, ...] | None = None
    #: `warm-up`, `garbage collection`, `recompile` or `waiting for a CPU`.
    cause: str | None = None
    line: CodeLine | None = None


class LongRun(NamedTuple):
    """What is known of a rank whose figures come from its totals."""

    #: How many steps were read in full, in all passes, and how many are in this pass's sample.
    kept_count: int
    sample_count: int
    #: The stalls that are too rare for the sample, and their extra time.
    rare_stall_count: int
    rare_stall_ns: int


@dataclass(eq=False)
class Rank:
    """One main process, with its workers."""

    #: A process whose trace states no rank gets a number that no other has.
    number: int
    has_rank: bool
    pid: int
    #: Such as `rank 0`, or `process 1234` if no rank tells it from the others.
    label: str
    host_name: str | None
    backend: str | None
    #: How many workers ran at once.
    worker_count: int
    cut_short: bool
    #: In depth-first order.
    rows: list[Row]
    host: StepSeries
    device: StepSeries | None
    #: Whether device time is missing for more than what came before the device was first used.
    has_device_gaps: bool
    #: Whether a tag's host time may be a wait for work that other tags queued.
    host_times_mislead: bool
    #: Whether the trace has device events that aren't read, and that might fill the GPU's gaps.
    has_unread_work: bool
    outside: Outside
    gpu: Gpu | None
    memory: Memory | None
    #: The operators that took longest, in tags or not.
    operators: list[TopEntry]
    #: The means over the windows that have some of its steps.
    machine: MachineState | None
    #: In which of the steps it started processes, such as a loader's workers.
    starts_processes: Mask
    #: By unit.
    work: dict[str, Work]
    lines: Lines
    collections: Pauses
    recompiles: Pauses
    #: Returns when a row last ended in each step, on the wall clock, or NONE.
    last_ends: Callable[[Row], Ints]
    step_starts: Ints
    has_wall_clock: bool
    #: The time of the stretches that were read, if they are only a part of a long run.
    read_ns: int
    #: Whether its steps are only some of a long run's, and whether its workers' ranges are.
    is_sample: bool
    workers_are_thinned: bool
    find_slowest: Callable[[Rank], list[SlowStep]]
    long_run: LongRun | None = None

    @property
    def times(self) -> StepSeries:
        """The one step time: the device's if there is any, since the host may run ahead of it."""
        return self.device or self.host

    @property
    def has_steps(self) -> bool:
        return self.host.has_steps

    @property
    def lacks_true_times(self) -> bool:
        return self.device is None and self.host_times_mislead

    @property
    def phases(self) -> list[Row]:
        return [row for row in self.rows if row.is_phase]

    @cached_property
    def host_slack_ns(self) -> float:
        """How long the host waits for the device in a step.

        A phase that takes longer on the host than on the device has waited for the difference.
        """
        if self.device is None or not self.device.has_steps:
            return 0
        return sum(
            max((self.host.per_step_ns(row) or 0) - (self.device.per_step_ns(row) or 0), 0)
            for row in (*self.phases, None)
        )

    @property
    def longest_wait(self) -> LineTime | None:
        """The line at which the host waits for the device, if that takes a tenth of the step."""
        least_ns = 0.1 * self.host.step_ns.sum()
        waits = (each for each in self.lines.entries if each.waits_for_device)
        return next((each for each in waits if each.total_ns >= least_ns), None)

    @cached_property
    def slowest(self) -> list[SlowStep]:
        """Slowest first."""
        return self.find_slowest(self)

    def rows_in(self, place: Place) -> list[Row]:
        """Return the main process's rows that have this place."""
        return [row for row in self.rows if row.place is place and not row.worker]

    def row_at(self, path: tuple[str, ...], place: Place = Place.IN_STEPS) -> Row | None:
        """Return the main process's row with this path."""
        return self._rows_by_path.get((path, place))

    @cached_property
    def _rows_by_path(self) -> dict[tuple[tuple[str, ...], Place], Row]:
        return {(row.path, row.place): row for row in self.rows if not row.worker}


@dataclass
class Pass:
    """One loop of steps in a run, such as its training or its evaluation."""

    #: Such as `steps with "backward"`. It is None if the run has only one.
    name: str | None
    #: Sorted by number.
    ranks: list[Rank]
    gpu: Gpu | None
    #: In a long run, the ranks that have a sample, each with just that.
    _samples: list[Rank] | None = None

    @property
    def step_by_step(self) -> Pass:
        """The pass with ranks whose series have single steps, as findings and `diff` need."""
        return self if self._samples is None else Pass(self.name, self._samples, self.gpu)


class Function(NamedTuple):
    """One Python function's totals in a rank's cProfile."""

    name: str
    rank: int
    calls: int
    self_ns: int
    total_ns: int


class Failure(NamedTuple):
    rank: int
    error: RunError

    def describe(self) -> str:
        error = self.error
        text = f"{error.type} ended rank {self.rank}"
        if error.step is not None:
            text += f" in step {error.step}"
        return text + (f', in "{"/".join(error.path)}".' if error.path else ", outside all tags.")


@dataclass
class Report:
    #: In order of appearance, with the rows arranged for reading. There is always one.
    passes: list[Pass]
    #: Those with the most self time.
    functions: list[Function]
    failures: list[Failure]
    #: Where each rank stands that hangs, or did so until it was stopped.
    hangs: dict[int, Hang]
    warnings: list[str]
    #: Those of the warnings that say that a part of the run is missing.
    missing: list[str]
    programs: list[str]
    hosts: list[str]
    #: When the run began, if the files have a wall clock.
    start_ns: int | None
    #: The events themselves, and the files' names.
    trace: Trace
    _measure_whole: Callable[[], Pass]

    @cached_property
    def whole(self) -> Pass:
        """All the steps together, with rows that follow the ranges' nesting exactly."""
        return self._measure_whole()
