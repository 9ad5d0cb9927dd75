"""Sums up a whole window, so that the report needn't have all of its steps."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from xprof_tags._base import names
from xprof_tags.recorders.call_paths import Path, Tags, family_of
from xprof_tags.recorders.step_sorter import Listener, Step
from xprof_tags.recorders.thinning import Span

_MOST_KINDS, _MOST_SLOWEST, _MOST_UNITS = 16, 10, 32
#: A shorter phase makes no new kind of step.
_MIN_PHASE_SHARE = 0.02
#: Automatic tagging joins at most so many steps into one.
_MOST_PARTS = 16
#: A histogram has so many buckets for each doubling of the time, so each is about 4% wide.
_BUCKETS_PER_DOUBLING = 16


@dataclass(slots=True)
class _Sums:
    """Some steps on one clock."""

    count: int = 0
    total_ns: int = 0
    tags: Tags = field(default_factory=Tags)
    #: For each bucket: the number of its steps, their time, and their wait for a CPU.
    histogram: dict[int, list[int]] = field(default_factory=dict)

    def add(self, step: Step, sign: int = 1) -> None:
        self.count += sign
        self.total_ns += sign * step.total_ns
        self.tags.add(step.tags, sign)
        bucket = int(math.log2(step.total_ns + 1) * _BUCKETS_PER_DOUBLING)
        sums = self.histogram.get(bucket) or self.histogram.setdefault(bucket, [0, 0, 0])
        sums[0] += sign
        sums[1] += sign * step.total_ns
        sums[2] += sign * min(step.run_queue_ns, step.total_ns)

    def facts(self) -> dict[str, object]:
        return {
            "count": self.count,
            "total_ns": self.total_ns,
            "untagged_ns": max(self.total_ns - self.tags.tagged_ns, 0),
            "tags": _rows(self.tags),
            "histogram": [sums for sums in self.histogram.values() if sums[0]],
        }


@dataclass(slots=True)
class _Kind:
    """The steps that have the same phases, and the time that follows them."""

    index: int
    first: int
    last: int
    host: _Sums = field(default_factory=_Sums)
    device: _Sums = field(default_factory=_Sums)
    outside: _Sums = field(default_factory=_Sums)
    work: dict[str, float] = field(default_factory=dict)
    batch_samples: float = 0
    batch_steps: int = 0

    def add(self, step: Step, sign: int = 1) -> None:
        self.host.add(step, sign)
        for unit, amount in step.work.items():
            if unit in self.work or len(self.work) < _MOST_UNITS:
                self.work[unit] = self.work.get(unit, 0) + sign * amount
        if step.batch_samples > 0:
            self.batch_samples += sign * step.batch_samples
            self.batch_steps += sign

    def facts(self) -> dict[str, object]:
        return {
            "first": self.first,
            "last": self.last,
            "host": self.host.facts(),
            "device": self.device.facts(),
            "outside": self.outside.facts(),
            "work": self.work,
            "batch_samples": self.batch_samples,
            "batch_steps": self.batch_steps,
        }


class Totals(Listener):
    def __init__(self) -> None:
        #: How often the steps' numbers have started again, as they may in each epoch.
        self.restarts = 0
        self._kinds: dict[frozenset[str], _Kind] = {}
        self._recent: deque[tuple[Step, _Kind]] = deque(maxlen=_MOST_PARTS)
        self._before, self._around = Tags(), Tags()
        #: On each clock: a step's time, its number, its start, its host time and its kind, sorted.
        self._slowest: dict[str, list[tuple[int, int, int, int, int]]] = {"host": [], "device": []}
        #: Counts the changes of those.
        self.slowest_version = 0
        #: The host's time and the kind of the steps whose device times may still come, by start.
        self._awaited: dict[int, tuple[int, _Kind]] = {}

    def add_step(self, step: Step) -> None:
        if joins := step.marks.get(names.JOINS):
            step = self._join(step, joins)
        elif self._recent and step.number <= self._recent[-1][0].number:
            self.restarts += 1
        kind = self._kind_of(step)
        kind.add(step)
        kind.first, kind.last = min(kind.first, step.number), max(kind.last, step.number)
        self._recent.append((step, kind))
        self._note_if_slow("host", step, step.total_ns, kind)
        if not joins:
            if len(self._awaited) > 2000:
                self._awaited = dict(itertools.islice(self._awaited.items(), 1000, None))
            self._awaited[step.start] = step.total_ns, kind

    def _join(self, step: Step, count: int) -> Step:
        """Take back the steps before it that have turned out to be its parts."""
        whole = replace(step, tags=Tags(), work=dict(step.work))
        whole.tags.add(step.tags)
        for _ in range(min(count, len(self._recent))):
            part, kind = self._recent.pop()
            kind.add(part, -1)
            self._awaited.pop(part.start, None)
            slowest = self._slowest["host"]
            slowest[:] = [each for each in slowest if each[2] != part.start]
            gap_ns = whole.start - part.start - part.total_ns
            kind.outside.total_ns = max(kind.outside.total_ns - gap_ns, 0)
            whole.number, whole.start = part.number, part.start
            whole.total_ns += part.total_ns + gap_ns
            whole.batch_samples += part.batch_samples
            whole.tags.add(part.tags)
            for unit, amount in part.work.items():
                whole.work[unit] = whole.work.get(unit, 0) + amount
        return whole

    def _kind_of(self, step: Step) -> _Kind:
        """Occasional tags, such as logging, must not use up the kinds that another loop needs."""
        usual_ns = (
            min(step.total_ns, self._recent[-1][0].total_ns) if self._recent else step.total_ns
        )
        phases = frozenset(
            family_of(path[0])
            for path, (_, time_ns) in step.tags.sums.items()
            if len(path) == 1 and time_ns >= _MIN_PHASE_SHARE * usual_ns
        )
        if (kind := self._kinds.get(phases)) is not None:
            return kind
        alike: Iterable[frozenset[str]] = self._kinds
        if len(self._kinds) < _MOST_KINDS:
            is_crowded = 2 * len(self._kinds) >= _MOST_KINDS
            alike = [
                each
                for each in alike
                if is_crowded and each < phases and 2 * len(each) >= len(phases)
            ]
        if alike:
            return self._kinds[min(alike, key=lambda others: len(others ^ phases))]
        return self._kinds.setdefault(phases, _Kind(len(self._kinds), step.number, step.number))

    def add_device_step(self, step: Step) -> None:
        if (awaited := self._awaited.pop(step.start, None)) is not None:
            host_ns, kind = awaited
            kind.device.add(step)
            self._note_if_slow("device", step, host_ns, kind)

    def _note_if_slow(self, clock: str, step: Step, host_ns: int, kind: _Kind) -> None:
        slowest, own_ns = self._slowest[clock], max(step.total_ns - step.device_wait_ns, 0)
        if len(slowest) < _MOST_SLOWEST or own_ns > slowest[0][0]:
            bisect.insort(slowest, (own_ns, step.number, step.start, host_ns, kind.index))
            del slowest[:-_MOST_SLOWEST]
            self.slowest_version += 1

    def add_outside(self, tags: Tags, untagged_ns: int) -> None:
        if not self._recent:
            self._before.add(tags)
            return
        outside = self._recent[-1][1].outside
        outside.total_ns += tags.tagged_ns + untagged_ns
        if tags.sums:
            outside.tags.add(tags)

    def add_around(self, path: Path, time_ns: int) -> None:
        self._around.add_call(path, time_ns)

    def slowest_spans(self) -> list[Span]:
        """When the slowest steps on either clock ran on the host, slowest first."""
        both = sorted(itertools.chain(*self._slowest.values()), reverse=True)
        return list(dict.fromkeys((start, start + host_ns) for _, _, start, host_ns, _ in both))

    def facts(self) -> dict[str, object]:
        """The `args` of the trace's line, which docs/reference/formats.md describes."""
        slowest = {
            f"slowest_on_{clock}": [[*step[:3], step[4]] for step in reversed(steps)]
            for clock, steps in self._slowest.items()
        }
        return {
            "latest_step": self._recent[-1][0].number if self._recent else 0,
            "kinds": [kind.facts() for kind in self._kinds.values()],
            "before": _rows(self._before),
            "around": _rows(self._around),
            **slowest,
        }


def _rows(tags: Tags) -> list[tuple[Path, int, int]]:
    return [(path, calls, time_ns) for path, (calls, time_ns) in tags.sums.items() if calls]
