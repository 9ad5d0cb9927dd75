"""What a long run's trace has in place of the steps that it has dropped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xprof_tags._base.names import without_numbers
from xprof_tags.analysis.model.events import Floats, Ints, Mask

Path = tuple[str, ...]
#: A path, the number of its calls, and their time.
TagSum = tuple[Path, int, int]


class Bucket(NamedTuple):
    """Steps whose times are within about 4% of each other."""

    steps: int
    total_ns: int
    run_queue_ns: int = 0


@dataclass
class Sums:
    """Some steps on one clock, or the time that follows them."""

    count: int
    total_ns: int
    untagged_ns: int
    tags: list[TagSum]
    histogram: list[Bucket]


@dataclass
class Kind:
    """The steps that have the same phases."""

    first: int
    last: int
    host: Sums
    device: Sums
    outside: Sums
    work: dict[str, float]
    batch_samples: float
    batch_steps: int

    @property
    def phases(self) -> set[str]:
        """The outermost tags that most of its steps have, without their numbers."""
        calls: Counter[str] = Counter()
        for path, count, _ in self.host.tags:
            calls[without_numbers(path[0])] += count * (len(path) == 1)
        return {name for name, count in calls.items() if 2 * count > self.host.count}


class SlowStepEntry(NamedTuple):
    total_ns: int
    number: int
    start: int
    #: An index into the kinds.
    kind: int


@dataclass
class Totals:
    """A window's training thread, from its start to `end_ns`."""

    start_ns: int
    end_ns: int
    backend: str
    notes: dict[str, Any]
    latest_step: int
    kinds: list[Kind]
    #: The ranges before the first step, and those around whole steps.
    before: list[TagSum]
    around: list[TagSum]
    slowest_on_host: list[SlowStepEntry]
    slowest_on_device: list[SlowStepEntry]

    def shift(self, offset: int) -> None:
        """Move all times to another clock."""
        self.start_ns, self.end_ns = self.start_ns + offset, self.end_ns + offset
        for slowest in (self.slowest_on_host, self.slowest_on_device):
            slowest[:] = [each._replace(start=each.start + offset) for each in slowest]


class Kept(NamedTuple):
    """The stretches of time of which all events were read, in order."""

    start: Ints
    end: Ints
    #: Which were chosen whatever their steps were like, and so can stand for the whole run.
    is_sampled: Mask


def oddness(times_by_rank: Sequence[Mapping[Any, float]]) -> Floats:
    """Return how far each rank is from the median, as a share of the step.

    Each has its mean time in each part of a step. The part that differs most counts.
    """
    parts = list(dict.fromkeys(part for times in times_by_rank for part in times))
    table = np.array([[times.get(part, 0) for part in parts] for times in times_by_rank], float)
    table = np.column_stack([table, table.sum(axis=1)])
    median = np.median(table, axis=0)
    distances: Floats = np.abs(table - median).max(axis=1) / max(median[-1], 1)
    return distances
