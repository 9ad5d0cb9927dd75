"""A row of the report: the figures of one tag."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from xprof_tags.analysis.model import Place
from xprof_tags.analysis.model.metrics import Metric


class TopEntry(NamedTuple):
    """The totals of one kernel or operator under a tag."""

    name: str
    calls: int
    total_ns: int


class Total(NamedTuple):
    """A metric's sum or maximum over a tag's calls, and how many of them were measured."""

    value: int
    calls: int


@dataclass(eq=False)
class Row:
    """One path of names in one rank, or in its workers. The median, p95 and std are of calls."""

    #: Its number in its rank's tree.
    index: int
    #: The names from the outermost range to its own.
    path: tuple[str, ...]
    worker: bool
    place: Place
    parent: Row | None
    count: int = 0
    total_ns: int = 0
    self_ns: int = 0
    #: In a long run these are of its sample, and None if that has no call.
    median_ns: float | None = None
    p95_ns: float | None = None
    std_ns: float | None = None
    color: int | None = None
    #: The fraction of the steps' host time in which it was open. Without steps, of the tagged span.
    share: float | None = None
    #: Its time outside the steps, on the clock of its rank's `times`.
    outside_ns: float = 0
    #: Whether it is an outermost range inside the training thread's steps.
    is_phase: bool = False
    #: Whether any of its calls ran on the training thread.
    on_training_thread: bool = False
    #: Whether any of its calls were start/end ranges, during which the thread does other things.
    is_async: bool = False
    #: The time of the kernels and CUDA graphs that its own thread launched inside it.
    gpu_ns: int = 0
    #: The time of the kernels that other threads launched while the training thread was in it.
    gpu_other_thread_ns: int = 0
    #: Its time on the GPU's clock, and the share of the steps' device time that this is.
    device_ns: int | None = None
    device_share: float | None = None
    totals: dict[Metric, Total] = field(default_factory=dict)
    #: The kernels and the operators that took longest under it, including under its children.
    kernels: list[TopEntry] = field(default_factory=list)
    operators: list[TopEntry] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.path[-1]

    @property
    def mean_ns(self) -> float:
        return self.total_ns / self.count

    def total_of(self, metric: Metric) -> int | None:
        return self.totals[metric].value if metric in self.totals else None

    def per_call(self, metric: Metric) -> float | None:
        """Return a sum's mean over the measured calls, or a maximum as it is."""
        if (total := self.totals.get(metric)) is None:
            return None
        return total.value / total.calls if metric.total == "sum" else total.value
