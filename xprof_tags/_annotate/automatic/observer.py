"""What the wrappers of backward passes and updates report to: the tagger, or a trainer's loop."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from xprof_tags._annotate.automatic.call_sites import Site
from xprof_tags._annotate.automatic.phases import Phase
from xprof_tags._annotate.automatic.records import Optimizer, Pass
from xprof_tags.backend import LoopHooks


class Call(Phase):
    """One outermost call. It has no `__init__`, whose frame a compiler would take over."""

    has_range = False
    is_only_counted = False
    #: For a fetch, its iterator. For an update, the optimizers that take part.
    batches: Pass | None = None
    optimizers: list[Optimizer] | None = None
    #: Where it was called, unless it is a fetch.
    site: Site | None = None
    #: The finder hears of an update with a closure only at its end, after the closure's calls.
    has_closure = False


#: While an observer is off, this stands as its current call, so the wrappers pass all calls on.
OFF = Call()
#: The same, far from the window. With one optimizer, its updates are enough to count the steps.
COUNTING = Call()


class Observer:
    """Each `begin` method makes `call` the current one, unless it is to be ignored.

    Attributes:
        current_call: The outermost call that the training thread is in, or None.
        wrapper_fetch: The fetch from a loader's wrapper that it is in, or None. That isn't the
            current call, because a wrapper may run a model, which then ends the fetch.
    """

    def __init__(self) -> None:
        self.current_call: Call | None = OFF
        self.wrapper_fetch: Call | None = None
        self.is_on = False

    def add_optimizer(self, optimizer: object) -> None:
        """The updates of this optimizer will be seen."""

    def begin_backward(self, call: Call, hooks: LoopHooks, options: Mapping[str, object]) -> None:
        """`options` are the call's keyword arguments."""

    def begin_update(
        self, call: Call, hooks: LoopHooks, candidates: Iterable[object], has_closure: bool
    ) -> None:
        """The optimizer is among `candidates`."""

    def begin_counted_update(self, call: Call, hooks: LoopHooks) -> None:
        """An update begins while the current call is `COUNTING`."""

    def note_inner_update(self, candidates: Iterable[object]) -> None:
        """An optimizer is called by another one, or by a hook of the backward pass."""

    def pause_update(self) -> Call | None:
        """An optimizer calls its closure. Returns the update to resume afterwards, if any."""

    def resume_update(self, call: Call) -> None:
        """The closure has returned."""

    def end(self, call: Call, error: BaseException | None, result: object = None) -> None:
        """The current call has ended."""

    def fail(self, error: Exception) -> None:
        """One of the other methods has raised `error`."""
