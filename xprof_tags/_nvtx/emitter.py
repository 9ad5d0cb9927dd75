"""One way to emit one kind of event."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from xprof_tags._base import log
from xprof_tags.backend import _reason

T = TypeVar("T")

#: A call with its arguments bound.
Call = Callable[[], Any]
#: Pushes a range, given its name.
Push = Callable[[str], object]
#: Takes any arguments and returns None, like an empty function, but costs no Python frame.
do_nothing: Callable[..., None] = ().__init__  # type: ignore[misc]


class Emitter:
    """A pair of calls that begin and end an event, such as a framework's push and pop.

    The first real call is also the test of whether it works. A trial start would use up a tool's
    capture, and a trial push would show in it.
    """

    __slots__ = ("binds_name", "consequence", "end", "prepare", "problem", "title", "used")

    def __init__(
        self,
        title: str,
        prepare: Callable[..., Callable[..., Any]],
        end: Callable[..., object],
        consequence: str = "",
        problem: str | None = None,
        *,
        binds_name: bool = False,
    ) -> None:
        self.title = title
        #: Takes what is known of an event, and returns the function that begins it, given its name.
        self.prepare = prepare
        #: Whether that function serves only the name that it was prepared for.
        self.binds_name = binds_name
        self.end = end
        #: What a failure means for the user. If it is empty, a failure gives no warning.
        self.consequence = consequence
        #: Why this emitter isn't to be used, or None while it is.
        self.problem = problem
        self.used = False

    def fail(self, error: Exception) -> None:
        """Take this emitter out of use, and warn."""
        why = _reason(error)
        self.problem = f"failed: {why}"
        if self.consequence:
            log.warn_once(self.title, f"{self.title} can't be used ({why}). {self.consequence}")

    def finish(self, *handle: object) -> None:
        """End an event that this emitter began, without raising."""
        try:
            self.end(*handle)
        except Exception as error:
            self.fail(error)

    def status(self) -> str:
        return self.problem or ("live" if self.used else "untried")


#: Takes the events that no other emitter can.
NO_EMITTER = Emitter("nothing", lambda *event: do_nothing, do_nothing)


def first_that_works(chain: Sequence[Emitter], use: Callable[[Emitter], T]) -> tuple[Emitter, T]:
    """Call `use` with each emitter until it doesn't raise. Returns that emitter, and the result."""
    for emitter in chain:
        if emitter.problem is None:
            try:
                result = use(emitter)
            except Exception as error:
                emitter.fail(error)
            else:
                emitter.used = True
                return emitter, result
    return NO_EMITTER, use(NO_EMITTER)


def emit_with_first(chain: Sequence[Emitter], name: str, *event: object) -> tuple[Emitter, Any]:
    """Begin an event with the first emitter that works. Returns it, and its call's result."""
    return first_that_works(chain, lambda emitter: emitter.prepare(*event)(name))
