"""What watches the whole process for the built-in trace, beside its ranges and steps."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from xprof_tags._base import log
from xprof_tags.backend import Backend, _reason
from xprof_tags.recorders.base import RecorderContext

if TYPE_CHECKING:  # `import xprof_tags` loads this module, and must stay quick.
    from xprof_tags.recorders.trace_file import LateLine

_TAKE_EVERY_NS = 100_000_000


class Watcher:
    """Gives lines for the trace. If a method raises, it is dropped with a warning."""

    #: Completes the warning's "The trace will have no ...".
    subject = ""

    def __init__(self, context: RecorderContext) -> None:
        pass

    def set_backend(self, backend: Backend) -> None:
        """`auto` has found a framework since the window opened."""

    def follow_this_thread(self) -> None:
        """This thread has become the one that runs the steps."""

    def take(self) -> list[LateLine]:
        """Return the lines for what has happened since the last call."""
        return []

    def take_last(self) -> list[LateLine]:
        """As `take`, when the window closes."""
        return self.take()

    def release(self) -> None:
        """Stop watching. This is also called in a forked child."""


class Watchers:
    """Passes each call on to all of them. It never raises."""

    def __init__(self, kinds: Sequence[type[Watcher]], context: RecorderContext) -> None:
        self._watchers: list[Watcher] = []
        self._next_take_at = 0
        for kind in kinds:
            try:
                self._watchers.append(kind(context))
            except Exception as error:
                _warn(kind.subject, error)

    def set_backend(self, backend: Backend) -> None:
        self._ask_each(lambda watcher: watcher.set_backend(backend))

    def follow_this_thread(self) -> None:
        self._ask_each(lambda watcher: watcher.follow_this_thread())

    def take_if_due(self) -> list[LateLine]:
        if (now := time.perf_counter_ns()) < self._next_take_at:
            return []
        self._next_take_at = now + _TAKE_EVERY_NS
        return self._ask_each(lambda watcher: watcher.take())

    def close(self) -> list[LateLine]:
        try:
            return self._ask_each(lambda watcher: watcher.take_last())
        finally:
            self.release()

    def release(self) -> None:
        while self._watchers:
            with suppress(Exception):
                self._watchers.pop().release()

    def _ask_each(self, ask: Callable[[Watcher], list[LateLine] | None]) -> list[LateLine]:
        lines: list[LateLine] = []
        for watcher in list(self._watchers):
            try:
                lines += ask(watcher) or ()
            except Exception as error:
                self._watchers.remove(watcher)
                with suppress(Exception):
                    watcher.release()
                _warn(watcher.subject, error)
        return lines


def _warn(subject: str, error: Exception) -> None:
    log.warn_once(subject, f"The trace will have no {subject} ({_reason(error)}). The run goes on.")
