"""Tags the backward passes and the updates that a trainer leaves to its framework.

They are seen through the wrappers that automatic tagging uses, so an integration needs to know only
its trainer.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Protocol

from xprof_tags._annotate.automatic.observer import OFF, Call, Observer
from xprof_tags._annotate.automatic.training_wrappers import TrainingWrappers
from xprof_tags._base import log
from xprof_tags._settings import registry
from xprof_tags.backend import LoopHooks


class _Phases(Protocol):
    phase: str | None

    def set_phase(self, name: str | None, error: BaseException | None = None) -> None: ...
    def end_step(self, error: BaseException | None = None) -> None: ...


class FrameworkCalls(Observer):
    """Follows one training run at a time. Only calls on the thread that began it count.

    A call inside `iteration` is counted, but gets no tag. One inside `forward` interrupts that.
    Between phases, only an update by one of the trainer's optimizers counts, as other callbacks
    run there.

    Attributes:
        updates: The number of updates in this run.
        awaits_update: Whether there has been a backward pass since the last of them.
    """

    def __init__(self, framework: str) -> None:
        super().__init__()
        backend = registry.load(framework)
        hooks = backend.loop_hooks() or LoopHooks()
        self._wrappers = TrainingWrappers(self, hooks, backend.deferred_errors)
        self._loop: _Phases | None = None
        self._thread_id = 0
        self._optimizers: Sequence[object] = ()
        self._may_update: Callable[[], bool] = bool
        self._interrupted: dict[Call, str | None] = {}
        self._has_optimizer = self._has_searched = self.awaits_update = False
        self.updates = 0

    def begin_run(
        self, loop: _Phases, optimizers: Sequence[object], may_update: Callable[[], bool]
    ) -> None:
        """Begin to follow a run.

        With no `optimizers`, the program's are looked for at the first backward pass. `may_update`
        says whether the trainer could be calling one of them now, between two phases.
        """
        self._loop, self._optimizers, self._may_update = loop, optimizers, may_update
        self._thread_id = threading.get_ident()
        self._has_optimizer, self._has_searched = False, bool(optimizers)
        self.current_call, self.is_on, self.updates, self.awaits_update = None, True, 0, False
        try:
            self._wrappers.install()
            for optimizer in optimizers:
                self._wrappers.watch(optimizer)
        except Exception as error:
            self.fail(error)

    def end_run(self, loop: _Phases | None) -> None:
        if loop is self._loop:
            self.current_call, self.is_on, self.awaits_update = OFF, False, False
            self._loop, self._optimizers, self._may_update = None, (), bool
            self._interrupted.clear()
            if not self._wrappers.hooks.has_compiled_code():
                self._wrappers.patches.remove()

    def fail(self, error: Exception) -> None:
        log.warn_once(
            "framework calls",
            f"The framework's backward passes and updates can't be watched ({log.cause(error)}), "
            "so the tags `backward` and `optimizer` may be missing.",
        )
        self.end_run(self._loop)

    def add_optimizer(self, optimizer: object) -> None:
        self._has_optimizer = True

    def begin_backward(self, call: Call, hooks: LoopHooks, options: Mapping[str, object]) -> None:
        # torch's `autograd.grad` accumulates nothing. It is a part of the loss.
        if options.get("accumulate_grad", True) and self._begin(call, "backward", is_own=False):
            if not self._has_searched:
                self._has_searched = True
                self._wrappers.watch_all_optimizers()
            self.awaits_update = self._has_optimizer

    def begin_update(
        self, call: Call, hooks: LoopHooks, candidates: Iterable[object], has_closure: bool
    ) -> None:
        is_own = any(each is own for each in candidates for own in self._optimizers)
        if self._begin(call, "optimizer", is_own=is_own and self._may_update()):
            call.optimizers = []

    def note_inner_update(self, candidates: Iterable[object]) -> None:
        if self.current_call is not None:
            self.current_call.optimizers = []

    def _begin(self, call: Call, name: str, *, is_own: bool) -> bool:
        loop = self._loop
        if loop is None or threading.get_ident() != self._thread_id:
            return False
        if loop.phase == "forward" or (loop.phase is None and is_own):
            self._interrupted[call] = loop.phase
            loop.set_phase(name)
        elif loop.phase != "iteration":
            return False
        self.current_call = call
        return True

    def pause_update(self) -> Call | None:
        call = self.current_call
        if self._loop is None or call is None or call not in self._interrupted:
            return None
        self.current_call = None
        self._loop.set_phase(self._interrupted[call])
        return call

    def resume_update(self, call: Call) -> None:
        if self._loop is not None:
            self.current_call = call
            self._loop.set_phase("optimizer")

    def end(self, call: Call, error: BaseException | None, result: object = None) -> None:
        if call.optimizers is not None:
            self.updates, self.awaits_update = self.updates + 1, False
        if self._loop is None or call not in self._interrupted:
            return
        interrupted = self._interrupted.pop(call)
        self._loop.set_phase(interrupted if error is None else None, error)
        if error is not None and interrupted is None:  # Not every trainer has an event for that.
            self._loop.end_step(error)


@cache
def of(framework: str) -> FrameworkCalls:
    """There is one for each framework, as its wrappers must stay once code has been compiled."""
    return FrameworkCalls(framework)
