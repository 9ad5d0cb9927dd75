"""Sums up the steps for the callbacks of `Profiler.on_metrics`. It never waits for the device."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from xprof_tags._base import log
from xprof_tags.recorders.trace_lines import VALUES_PER_RANGE

_MOST_TAGS, _MOST_RANGES, _MOST_WAITING_STEPS = 64, 100_000, 1000
_COUNTER = re.compile(r"\b\d+\b")
#: What MLflow refuses in a metric's name.
_UNSAFE = re.compile(r"[^\w .-]")


class _Step(NamedTuple):
    number: int
    start: int
    total_ns: int
    #: The name, the start and the time of each outermost range.
    phases: list[tuple[str, int, int]]
    work: Mapping[str, float]


class Subscription:
    """One callback, and the steps since its last call. It outlives a window."""

    def __init__(self, callback: Callable[[dict[str, float]], object], every: int) -> None:
        self._callback, self._every = callback, every
        #: Those of the first call. A CSV file can't take further columns.
        self._tags: list[str] | None = None
        self._units: list[str] = []
        self._reset()

    def _reset(self) -> None:
        self._count = self._total_ns = 0
        self._phase_ns: Counter[str] = Counter()
        self._work: dict[str, float] = {}

    def add(self, step: _Step) -> None:
        self._count, self._total_ns = self._count + 1, self._total_ns + step.total_ns
        for name, _, phase_ns in step.phases:
            self._phase_ns[_UNSAFE.sub("_", _COUNTER.sub("N", name))] += phase_ns
        for unit, amount in step.work.items():
            self._work[unit] = self._work.get(unit, 0) + amount
        if self._count >= self._every:
            figures = self._figures(step.number)
            self._reset()
            try:
                self._callback(figures)
            except Exception as error:
                log.warn_once(
                    "metrics callback",
                    f"The callback of on_metrics failed ({log.cause(error)}). The run goes on.",
                )

    def _figures(self, number: int) -> dict[str, float]:
        if self._tags is None:
            self._tags = [name for name in self._phase_ns if name != "step"][:_MOST_TAGS]
            self._units = list(self._work)
        total_ns = max(self._total_ns, 1)
        figures = {"step": number, "step_ms": total_ns / self._count / 1e6}
        for name in self._tags:
            figures[f"{name}_ms"] = self._phase_ns[name] / self._count / 1e6
            figures[f"{name}_share"] = self._phase_ns[name] / total_ns
        for unit in self._units:
            figures[f"{unit}_per_s"] = self._work.get(unit, 0) * 1e9 / total_ns
        return figures


class LiveMetrics:
    """Follows one window. A step that is timed on the device is passed on once that time is in."""

    def __init__(self, subscriptions: list[Subscription]) -> None:
        self.subscriptions = subscriptions
        self._ranges: list[Any] = []
        self._waiting: deque[_Step] = deque(maxlen=_MOST_WAITING_STEPS)
        #: By the start of the range, or of the step.
        self._range_device_ns: dict[int, int] = {}
        self._step_device_ns: dict[int, int] = {}

    def add_ranges(self, values: list[Any]) -> None:
        if len(self._ranges) > _MOST_RANGES * VALUES_PER_RANGE:
            self._ranges.clear()  # There are no steps.
        self._ranges += values

    def add_device_time(self, start: int, device_ns: int, *, of_step: bool) -> None:
        times = self._step_device_ns if of_step else self._range_device_ns
        if len(times) > _MOST_RANGES:
            times.clear()
        times[start] = device_ns

    def end_step(
        self, step: tuple[int, int, int], end: int, work: Mapping[str, float], clock: str | None
    ) -> None:
        """`clock` is `host` or `device`, or None if the phases' host times would mislead."""
        number, thread_id, start = step
        phases = self._take_phases(thread_id, start, end)
        self._waiting.append(_Step(number, start, end - start, phases if clock else [], work))
        latest_timed = max(self._step_device_ns, default=-1)
        while self._waiting and (clock != "device" or self._waiting[0].start <= latest_timed):
            oldest = self._waiting.popleft()
            if ready := self._on_device(oldest) if clock == "device" else oldest:
                for subscription in self.subscriptions[:]:
                    subscription.add(ready)

    def _take_phases(self, thread_id: int, start: int, end: int) -> list[tuple[str, int, int]]:
        """The ranges are in the order of their ends, so a parent follows its children."""
        values, self._ranges, phases = self._ranges, [], []
        for index in reversed(range(0, len(values), VALUES_PER_RANGE)):
            tag, _, its_thread, began, ended = values[index : index + VALUES_PER_RANGE]
            if its_thread == thread_id and start <= began and ended <= end:
                phases.append((tag.name, began, ended - began))
                end = began
        return phases[::-1]

    def _on_device(self, step: _Step) -> _Step | None:
        """None if a part of it wasn't timed."""
        times = [self._range_device_ns.pop(start, None) for _, start, _ in step.phases]
        total_ns = self._step_device_ns.pop(step.start, None)
        if total_ns is None or None in times:
            return None
        phases = [
            (name, start, each or 0)
            for (name, start, _), each in zip(step.phases, times, strict=True)
        ]
        return step._replace(total_ns=total_ns, phases=phases)
