"""Turns a trainer's events into steps and phases."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from xprof_tags import Profiler


@contextmanager
def needs(package: str) -> Iterator[None]:
    """Around an integration's imports."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"This integration needs {package}, which won't import ({error}). "
            f"Install it with `pip install {package}`."
        ) from error


class Loop:
    """One phase is open at a time. Every method may be called in any state."""

    def __init__(self, profiler: Profiler | None) -> None:
        self.profiler = Profiler() if profiler is None else profiler
        self._in_phase = False
        self._step: int | None = None
        self._has_work = False

    def fetch(self, step: int) -> None:
        """The trainer goes for a batch, which it may not find."""
        self._enter(step)
        self.phase("data")

    def work(self, step: int, phase: str | None) -> None:
        """The trainer has a batch."""
        self._enter(step)
        self._has_work = True
        self.phase(phase)

    def phase(self, name: str | None) -> None:
        if self._in_phase:
            self.profiler.range_pop()
        self._in_phase = name is not None
        if self._in_phase:
            self.profiler.range_push(name)

    def rest(self) -> None:
        """The trainer turns to something else. A step that got no batch is discarded."""
        self.phase(None)
        if self._step is not None:
            self.profiler.end_step(discard=not self._has_work)
        self._step = None

    def _enter(self, step: int) -> None:
        if step != self._step:
            self.rest()
            self._step, self._has_work = step, False
            self.profiler.profile_setup(step)  # Its answer is for scripts: trainers go on.
