"""Sums up the steps for the callbacks of `Profiler.on_metrics`. It never waits for the device."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable

from xprof_tags._base import log, names
from xprof_tags.recorders.step_sorter import Listener, Step

_MOST_TAGS = 64
#: A key has to be final in the first call, so any number that stands alone is taken for a counter.
_NUMBER = re.compile(r"\b\d+\b")
#: What MLflow refuses in a metric's name.
_UNSAFE = re.compile(r"[^\w .-]")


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

    def add(self, step: Step, *, with_phases: bool) -> None:
        self._count, self._total_ns = self._count + 1, self._total_ns + step.total_ns
        for path, (_, phase_ns) in step.tags.sums.items() if with_phases else ():
            if len(path) == 1:
                self._phase_ns[_UNSAFE.sub("_", _NUMBER.sub("N", path[0]))] += phase_ns
        batches = {"samples": step.batch_samples} if step.batch_samples > 0 else {}
        for unit, amount in (batches | step.work).items():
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


class LiveMetrics(Listener):
    """Follows one window. A step that is timed on the device is passed on once that time is in."""

    def __init__(self, subscriptions: list[Subscription], clock: Callable[[], str | None]) -> None:
        """`clock` gives `host` or `device`, or None if the phases' host times would mislead."""
        self._subscriptions, self._clock = subscriptions, clock
        self._ready: list[tuple[Step, bool]] = []

    def add_step(self, step: Step) -> None:
        if self._subscriptions and (clock := self._clock()) != "device":
            self._add(step, with_phases=clock is not None)

    def add_device_step(self, step: Step) -> None:
        if self._subscriptions:
            self._add(step, with_phases=True)

    def _add(self, step: Step, *, with_phases: bool) -> None:
        if names.JOINS not in step.marks:  # Its first part has been counted as a step.
            self._ready.append((step, with_phases))

    def call_back(self) -> None:
        """Call it between two steps, so that the callbacks' time is in neither."""
        ready, self._ready = self._ready, []
        for step, with_phases in ready:
            for subscription in self._subscriptions[:]:
                subscription.add(step, with_phases=with_phases)
