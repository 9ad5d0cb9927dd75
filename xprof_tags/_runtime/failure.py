"""Finds the step and the tag in which the exception that ends a run was raised."""

from __future__ import annotations

import sys
from types import CodeType, FrameType, TracebackType
from typing import NamedTuple

from xprof_tags._base import names
from xprof_tags._base.names import Tag
from xprof_tags._base.stack import thread


class _Place(NamedTuple):
    step: int | None
    path: list[str]


class FailureFinder:
    """Remembers where an exception was raised, since its ranges are closed before the run ends."""

    def __init__(self) -> None:
        # The exception itself isn't kept, because its traceback holds the program's tensors.
        self._last_seen: tuple[object, _Place] | None = None
        self._loop_left_at: tuple[CodeType, int, int] | None = None

    def forget(self) -> None:
        """A new step begins, so the program has handled the last exception."""
        self._last_seen = self._loop_left_at = None

    def has_seen_one(self) -> bool:
        """Whether an exception has left a range since the last step began."""
        return self._last_seen is not None

    def note_loop_left(self, step: int, frame: FrameType) -> None:
        """`frame` has dropped its `steps()` generator, by a `break` or by an exception."""
        self._loop_left_at = (frame.f_code, frame.f_lasti, step)

    def note(self, error: BaseException, tag: Tag, step: int | None) -> None:
        """`error` is leaving `tag`'s range, which has been taken off this thread's stack."""
        path = [*_open_path(), _name(tag)]
        if self._last_seen is not None:
            seen, place = self._last_seen
            is_outer = len(path) < len(place.path) and path == place.path[: len(path)]
            if seen == identity(error) and is_outer:
                return
        self._last_seen = (identity(error), _Place(step, path))

    def describe(self, error: BaseException, running_step: int | None) -> dict[str, object]:
        """What the trace says of `error`, which ends the run. Its message may hold a secret."""
        step = self._step_of_loop_left_by(error) if running_step is None else running_step
        place = self._place_of(error) or _Place(step, _open_path())
        return {"type": type(error).__name__, "step": place.step, "path": place.path}

    def _place_of(self, error: BaseException) -> _Place | None:
        # A trainer may have raised its own exception from the one that left the ranges.
        for each in (error, error.__cause__):
            if each is not None and self._last_seen and self._last_seen[0] == identity(each):
                return self._last_seen[1]
        return None

    def _step_of_loop_left_by(self, error: BaseException) -> int | None:
        """The step of a loop that was dropped at the very instruction which raised `error`."""
        if self._loop_left_at is None:
            return None
        code, instruction, step = self._loop_left_at
        return step if (code, instruction) in _instructions(error.__traceback__) else None


def _instructions(traceback: TracebackType | None) -> list[tuple[CodeType, int]]:
    found = []
    while traceback is not None:
        found.append((traceback.tb_frame.f_code, traceback.tb_lasti))
        traceback = traceback.tb_next
    return found


def identity(error: BaseException) -> object:
    """Tells an exception from others, without keeping it. Its id alone is soon used again."""
    return id(error), type(error), _instructions(error.__traceback__)[-1:]


def _name(tag: Tag) -> str:
    return names.split_step(tag.name)[1]


def _open_path() -> list[str]:
    return [_name(tag) for _, tag, _, _, _ in thread.stack if tag is not None]


def uncaught_exception() -> BaseException | None:
    """At exit: the exception that ended the program, if one did."""
    # A prompt or a test runner also keeps the last exception that it showed.
    traceback = getattr(sys, "last_traceback", None)
    reached_the_top = traceback is not None and traceback.tb_frame.f_back is None
    return sys.last_value if reached_the_top and not hasattr(sys, "ps1") else None
