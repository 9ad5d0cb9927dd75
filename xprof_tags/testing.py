"""Lets your own tests see the ranges that your code emits."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from xprof_tags import _config, _stack
from xprof_tags._base import names
from xprof_tags._hooks import Tag
from xprof_tags._router import MUTE, ROUTER
from xprof_tags._window import Window
from xprof_tags.recorders import Recorder

__all__ = ["Record", "capture"]


class Record(NamedTuple):
    """One range, named as the report would name it."""

    name: str  #: without `Iter-N-`
    path: tuple[str, ...]  #: the names around it on its thread, outermost first, then its own
    color: int | None  #: 0xRRGGBB
    step: int | None  #: a tag's own step, else the step in which the range began


class _Listener(Recorder):
    def __init__(self) -> None:
        self.records: list[Record] = []
        self._step_began = 0

    def begin(self, tag: Tag) -> None:
        around = [entry[1] for entry in _stack.thread.stack if entry[1] is not None]
        path = tuple(names.split_step(outer.label)[1] for outer in (*around, tag))
        session = ROUTER.window and ROUTER.window.session
        step = session.step if tag.step is None and session else tag.step
        self.records.append(Record(path[-1], path, tag.rgb, step))

    def begin_step(self, step: int) -> None:
        self._step_began = len(self.records)

    def end_step(self, empty: bool) -> None:
        if empty:
            since = slice(self._step_began, None)
            self.records[since] = [r for r in self.records[since] if "data" not in r.path]


@contextmanager
def capture() -> Iterator[list[Record]]:
    """Collect this process's ranges, in the order in which they begin.

    It counts as an attached tool: a profiler that would be off by default is on, keeps to its
    window, and writes no file unless `record` asks for one.
    """
    listener = _Listener()
    before = ROUTER.window
    was_on = before is not None and before.on
    muted = None
    ROUTER.listeners.append(listener)
    if before is not None and not (was_on or before.closed) and before.settings.enabled is None:
        settings = before.settings
        before.settings = settings._replace(record=settings.record or ())
        before.reset(on=True)
    elif not was_on:
        ROUTER.window = Window(ROUTER, _config.Settings(record=()), on=True)
        if before is not None and before.settings.enabled is False:
            muted = before.owner
    if muted is not None:  # It was turned off, and hasn't been replaced for good.
        muted._router = MUTE
    _listeners_changed()
    try:
        yield listener.records
    finally:
        ROUTER.listeners.remove(listener)
        if muted is not None:
            muted._router = ROUTER
        window = ROUTER.window
        if not was_on and window is not None and not window.settings.enabled:
            window.stop()  # It was on only for the capture.
            window.reset(on=False)
            if before is not None and not before.closed:
                before.reset(on=False)
            ROUTER.window = before if before is None or not before.closed else None
        _listeners_changed()


def _listeners_changed() -> None:
    ROUTER.refresh()
    for holder in (ROUTER.window, ROUTER.follower):
        if holder is not None and holder.session is not None:
            holder.session.listen()
