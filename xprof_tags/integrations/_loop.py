"""Code that all the trainer integrations share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from xprof_tags import Profiler


@contextmanager
def requires_package(package: str) -> Iterator[None]:
    """Wrap an integration's imports, so that a failure tells the user what to install."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"This integration needs {package}, which could not be imported ({error}). "
            f"Install it with `pip install {package}`."
        ) from error


class Loop:
    """Turns a trainer's events into steps, and into phases of which one is open at a time.

    Trainers skip events after an exception or an early stop, so every method is safe to call in
    any state. Stored pickles refer to this class and its attributes; don't rename them.
    """

    def __init__(self, profiler: Profiler | None) -> None:
        self.profiler = Profiler() if profiler is None else profiler
        self._in_phase = False
        self._step: int | None = None
        #: Whether the current step received a batch.
        self._has_work = False

    def begin_fetch(self, step: int) -> None:
        """Open the `data` phase of `step`. The loader may turn out to be exhausted."""
        self._ensure_step(step)
        self.set_phase("data")

    def begin_batch(self, step: int, phase: str | None) -> None:
        """Note that `step` has received a batch, and open its first phase."""
        self._ensure_step(step)
        self._has_work = True
        self.set_phase(phase)

    def set_phase(self, name: str | None) -> None:
        """Close the current phase, and open the one called `name` unless that is None."""
        if self._in_phase:
            self.profiler.range_pop()
        self._in_phase = name is not None
        if self._in_phase:
            self.profiler.range_push(name)

    def end_step(self) -> None:
        """End the current step, if there is one. It is discarded if it received no batch."""
        self.set_phase(None)
        if self._step is not None:
            self.profiler.end_step(discard=not self._has_work)
        self._step = None

    def _ensure_step(self, step: int) -> None:
        if step != self._step:
            self.end_step()
            self._step, self._has_work = step, False
            # The result tells a script to stop after the window. A trainer keeps running.
            self.profiler.profile_setup(step)
