"""Finds the step and the tag in which the exception that ends a run was raised."""

from __future__ import annotations

from typing import NamedTuple

from xprof_tags._base import log, names
from xprof_tags._base.names import Tag
from xprof_tags._base.stack import thread


class _Place(NamedTuple):
    step: int | None
    path: list[str]


class FailureFinder:
    """By the time that a run ends, the exception has closed its ranges. So they report it."""

    def __init__(self) -> None:
        # The exception itself isn't kept, because its traceback holds the program's tensors.
        self._last_seen: tuple[tuple[int, type], _Place] | None = None

    def forget(self) -> None:
        """A new step begins, so the program has handled the last exception."""
        self._last_seen = None

    def note(self, error: object, tag: Tag, step: int | None) -> None:
        """`error` is leaving `tag`'s range, which has been taken off this thread's stack."""
        path = [*_open_path(), _name(tag)]
        if self._last_seen is not None:
            identity, place = self._last_seen
            is_outer = len(path) < len(place.path) and path == place.path[: len(path)]
            if identity == _identity(error) and is_outer:
                return
        self._last_seen = (_identity(error), _Place(step, path))

    def describe(self, error: BaseException, running_step: int | None) -> dict[str, object]:
        """What the trace says of `error`, which is ending the run."""
        place = self._place_of(error) or _Place(running_step, _open_path())
        kind = type(error).__name__
        message = log.cause(error).removeprefix(kind).removeprefix(": ")
        return {"type": kind, "message": message, "step": place.step, "path": place.path}

    def _place_of(self, error: BaseException) -> _Place | None:
        # A trainer may have raised its own exception from the one that left the ranges.
        for each in (error, error.__cause__):
            if self._last_seen is not None and self._last_seen[0] == _identity(each):
                return self._last_seen[1]
        return None


def _identity(error: object) -> tuple[int, type]:
    return id(error), type(error)


def _name(tag: Tag) -> str:
    return names.split_step(tag.name)[1]


def _open_path() -> list[str]:
    return [_name(tag) for _, tag, _, _, _ in thread.stack if tag is not None]
