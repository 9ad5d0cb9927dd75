"""The steps and phases that all the trainer integrations report.

An event reaches a trainer's callbacks one after another, so the time between two events includes
other callbacks' work. The integrations therefore wrap the methods that do the work.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from xprof_tags import Profiler
from xprof_tags._annotate.patches import Patches
from xprof_tags.integrations import _framework_calls

#: While one of these phases is open, the trainer is in the middle of working on a batch.
_BATCH_PHASES = ("forward", "backward", "optimizer", "iteration")


class Loop:
    """Turns a trainer's events into steps, and into phases of which one is open at a time.

    A step lasts until the next one's fetch, an evaluation, a checkpoint or the end of the epoch.
    Trainers skip events after an exception or an early stop, so every method is safe to call in
    any state. Stored pickles refer to this class and to `profiler`; don't rename them.
    """

    def __init__(self, profiler: Profiler | None) -> None:
        self.profiler = Profiler() if profiler is None else profiler
        #: The name of the phase that is open.
        self.phase: str | None = None
        #: The wrappers on the trainer's objects. None between training runs.
        self.patches: Patches | None = None
        self._calls: _framework_calls.FrameworkCalls | None = None
        self._range: AbstractContextManager[None] | None = None
        self.step: int | None = None
        #: Whether the current step received a batch.
        self._has_work = False

    def __getstate__(self) -> dict[str, Any]:
        return {"profiler": self.profiler}  # A copy must not close what this one has opened.

    def __setstate__(self, state: dict[str, Any]) -> None:
        Loop.__init__(self, state["profiler"])

    # Training runs

    @property
    def is_on(self) -> bool:
        """Whether profiling is on. If not, nothing of the trainer's may be wrapped."""
        return self.profiler._window.is_on

    def begin_run(self) -> Patches:
        """Return a new set of patches, which `end_run` removes."""
        self.end_run()  # The previous run may have ended in an exception.
        self.patches = Patches()
        return self.patches

    def watch_framework(
        self,
        framework: str,
        optimizers: Sequence[object],
        may_update: Callable[[], bool] = lambda: True,
    ) -> _framework_calls.FrameworkCalls:
        """Follow the framework's backward passes and updates, until the run ends."""
        self._calls = _framework_calls.of(framework)
        self._calls.begin_run(self, optimizers, may_update)
        return self._calls

    def end_run(self, error: BaseException | None = None) -> None:
        """End the step, and take the wrappers off the trainer's objects."""
        self.end_step(error)
        if self._calls is not None:
            self._calls.end_run(self)
        if self.patches is not None:
            self.patches.remove()
            self.patches = None

    # Steps

    def begin_step(self, step: int) -> None:
        """Close the current phase, and begin `step` unless it is running already."""
        self._ensure_step(step)
        self.set_phase(None)

    def begin_fetch(self, step: int) -> None:
        """Open the `data` phase of `step`. The loader may turn out to be exhausted."""
        self._ensure_step(step)
        self.set_phase("data")

    def begin_batch(self, step: int, phase: str | None) -> None:
        """Note that `step` has received a batch, and open its first phase."""
        self._ensure_step(step)
        self._has_work = True
        self.set_phase(phase)

    def end_step(self, error: BaseException | None = None, *, discard: bool = False) -> None:
        """End the current step, if there is one. It is also discarded if it received no batch."""
        self.set_phase(None, error)
        if self.step is not None:
            self.profiler.end_step(discard=discard or not self._has_work)
        self.step = None

    def _ensure_step(self, step: int) -> None:
        if step != self.step:
            self.end_step()
            self.step, self._has_work = step, False
            # The result tells a script to stop after the window. A trainer keeps running.
            self.profiler.profile_setup(step)

    @contextmanager
    def ending_step_on_error(self) -> Iterator[None]:
        """For trainers that have no event for an exception."""
        try:
            yield
        except BaseException as error:
            self.end_step(error)
            raise

    def batches(
        self,
        make_iterator: Callable[[], Iterable[Any]],
        length: int | None,
        step: Callable[[], int],
    ) -> Iterator[Any]:
        """Yield an epoch's batches, each fetched in the `data` phase of the step `step()`.

        The last step ends with the trainer's loop over this generator, however that ends.
        """
        iterator, fetched = None, 0
        try:
            while True:
                # A step for the fetch that finds nothing could close the window too early, before
                # the evaluation that follows the epoch.
                if fetched == length:
                    self.end_step()
                else:
                    self.begin_fetch(step())
                try:
                    # `iter` is part of `data`, because a loader starts its workers there.
                    iterator = iter(make_iterator()) if iterator is None else iterator
                    item = [next(iterator)]
                except StopIteration:
                    return
                fetched += 1
                self.begin_batch(step(), None)
                yield item.pop()  # Popped, so that no local variable keeps a batch alive.
        except Exception as error:
            self.end_step(error)
            raise
        finally:
            self.end_step()

    # Phases

    def set_phase(self, name: str | None, error: BaseException | None = None) -> None:
        """Close the current phase, and open the one called `name` unless that is None.

        `error` is the exception that ends the current phase, for the report to say where it was.
        """
        if name == self.phase:
            return
        # These are `with` ranges, because `range_pop` could close a range that the user pushed.
        ending, self._range, self.phase = self._range, None, None
        if ending is not None:
            ending.__exit__(None if error is None else type(error), error, None)
        if name is not None:
            beginning = self.profiler.range(name)
            beginning.__enter__()
            self._range, self.phase = beginning, name

    @contextmanager
    def in_phase(self, name: str | None) -> Iterator[None]:
        """Switch to a phase, or to none, and go back to the current one afterwards."""
        interrupted = self.phase
        self.set_phase(name)
        try:
            yield
        except BaseException as error:
            self.set_phase(None, error)
            raise
        self.set_phase(interrupted)

    @contextmanager
    def between_steps(self, name: str, *, awaits_update: bool = False) -> Iterator[None]:
        """End the step, and tag an evaluation or a checkpoint.

        A checkpoint ends the evaluation that it is saved from. Either one is a part of the step if
        it comes in the middle of a batch or of an accumulation, as the step has yet to finish.
        """
        if self.phase == name:  # The call is nested in another, which closes the tag.
            yield
            return
        if self.phase not in _BATCH_PHASES and not (awaits_update and self._has_work):
            self.end_step()
        with self.in_phase(name):
            yield


def length_of(loader: Any) -> int | None:
    """A loader's number of batches, if it knows."""
    with suppress(Exception):
        return len(loader)
    return None


def callers_variables() -> Iterator[dict[str, Any]]:
    """The local variables of each running function, innermost first.

    Some trainers don't pass their callbacks the objects that have to be wrapped.
    """
    frame = sys._getframe(1).f_back
    while frame is not None:
        yield frame.f_locals
        frame = frame.f_back
