"""What `diff` finds: a verdict on each step, and on each tag."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from xprof_tags.analysis.measure.work import Work
from xprof_tags.analysis.model import CodeLine, Place


class Doubt(Enum):
    """Why a verdict is inconclusive. With no doubt, the steps are too few or too varied."""

    MACHINE = "the machine was slower or busy"
    TOO_RARE = "it ran in too few steps"
    OUTSIDE_STEPS = "it ran outside the steps"
    HOST_TIMES = "it may have waited for the device"
    LONG_STEPS = "a few long steps make the difference"


class Verdict(NamedTuple):
    #: `slower`, `faster`, `same`, `inconclusive`, `added` or `removed`.
    word: str
    doubt: Doubt | None = None
    #: The ratio of the second run to the first, without what the machine is known to explain.
    net_ratio: float = 1

    @property
    def is_a_change(self) -> bool:
        return self.word in ("slower", "faster")


class Times(NamedTuple):
    """A tag's time per step in one run."""

    median_ns: float | None = None
    host_median_ns: float | None = None
    mean_ns: float | None = None
    #: The names and the times per step of its top operators.
    operators: tuple[tuple[str, float], ...] = ()


def ratio(before_ns: float | None, after_ns: float | None) -> float | None:
    return after_ns / before_ns if before_ns and after_ns is not None else None


@dataclass(eq=False)
class TagChange:
    """A tag, named as in the second run if it is there. An empty path means the untagged time."""

    path: tuple[str, ...]
    before_path: tuple[str, ...] | None
    rank: int
    clock: str
    before: Times
    after: Times
    verdict: Verdict
    worker: bool = False
    is_phase: bool = False
    place: Place = Place.IN_STEPS
    #: What the first run's times have been multiplied by.
    work_ratio: float = 1

    @property
    def name(self) -> str:
        return self.path[-1] if self.path else "(untagged)"

    @property
    def ratio(self) -> float | None:
        return ratio(self.before.median_ns, self.after.median_ns)


class LineChange(NamedTuple):
    """A line as it is in the second run, and its time per step. 0 is for too few samples."""

    line: CodeLine
    path: tuple[str, ...]
    worker: bool
    before_ns: float
    after_ns: float


class WorkChange(NamedTuple):
    unit: str
    before: Work
    after: Work

    @property
    def ratio(self) -> float:
        return self.after.per_step / self.before.per_step


class StepFigures(NamedTuple):
    """The steps of one rank in one run. The times are None without steps."""

    step_count: int
    mean_ns: float | None
    median_ns: float | None
    p95_ns: float | None
    max_ns: float | None
    run_queue_ns: float | None
    #: The time outside the steps, for each step.
    outside_ns: float | None
    stall_period: int | None
    #: The numbers of the steps that the verdict leaves out.
    left_out: list[int]


@dataclass
class StepChange:
    """One rank's step in one pass."""

    rank: int
    before_rank: int
    clock: str
    before: StepFigures
    after: StepFigures
    verdict: Verdict
    #: On the time outside the steps. Its ratio is that of the step and that time together.
    outside: Verdict
    #: The net ratio of the steps, with every stall, and the time outside them together.
    loop_ratio: float
    has_enough_steps: bool
    machine_known: bool
    #: Whether a busy machine may have slowed the first run by any amount.
    has_erratic_baseline: bool
    untagged: TagChange
    #: The line that accounts for most of a slowdown, if one does.
    line: LineChange | None = None
    #: If the work in a step differs. All times of the first run are then multiplied by its ratio.
    work: WorkChange | None = None

    @property
    def ratio(self) -> float | None:
        return ratio(self.before.mean_ns, self.after.mean_ns)

    @property
    def has_steps(self) -> bool:
        return self.before.step_count + self.after.step_count > 0

    @property
    def importance(self) -> tuple[float, bool, float]:
        """Put first the rank that slowed most, or else the slowest, which the others wait for."""
        slowdown = self.verdict.net_ratio if self.verdict.word == "slower" else 0
        return (
            slowdown,
            self.has_enough_steps,
            max(self.before.mean_ns or 0, self.after.mean_ns or 0),
        )


@dataclass
class PassChange:
    name: str | None
    steps: list[StepChange]
    #: By rank, and in depth-first order.
    tags: list[TagChange]

    @property
    def step(self) -> StepChange | None:
        """The one that the answer is about."""
        return max(self.steps, key=lambda step: step.importance, default=None)


@dataclass
class Comparison:
    passes: list[PassChange]
    warnings: list[str]
    #: Those of the warnings that say that a part of the runs could not be judged.
    unjudged: list[str]
