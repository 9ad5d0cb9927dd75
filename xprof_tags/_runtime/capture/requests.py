"""Lets `xprof-tags capture` move a window whose `start_step` is "request"."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from xprof_tags._base import log
from xprof_tags._runtime.window import Window

if TYPE_CHECKING:
    from xprof_tags._runtime.capture.responder import Responder

Transition = Callable[[], None]


class Requests:
    """The caller holds the lock. `change` makes a transition, and updates what depends on it."""

    def __init__(self, change: Callable[[Transition], None]) -> None:
        self.may_answer = True
        self._change = change
        self._responder: Responder | None = None

    def begin_step(self, window: Window, number: int, begin_step: Transition) -> None:
        if window.is_running(number) or (responder := self._responder_for(window)) is None:
            self._change(begin_step)
            return
        if is_due := responder.count_step(number):
            # The last step ends first, so that the time for the files is in no step.
            self._change(partial(window.end_step, window.step, discard=False))
            responder.update()
        if window.capture is not responder.capture:
            self._change(partial(window.set_capture, responder.capture))
        if is_due:  # This comes last, so that the files of a capture that is done are whole.
            responder.write_status()
        self._change(begin_step)
        responder.running_step = window.step

    def may_have_request(self, unreported_step: int | None) -> bool:
        if (responder := self._responder) is None:
            return True
        if unreported_step is not None:
            responder.count_step(unreported_step)
        return responder.is_busy()

    def _responder_for(self, window: Window) -> Responder | None:
        if not self.may_answer:
            log.warn_once(
                "capture in child",
                "This process reports steps, but it is a daemon or its parent reports steps too. "
                "It is taken for a worker, and doesn't answer `xprof-tags capture`.",
            )
        elif self._responder is None or self._responder.folder != window.settings.output_dir:
            from xprof_tags._runtime.capture.responder import Responder  # Few jobs need it.

            self.profiler_closed(is_last=True)
            self._responder = Responder(window)
        return self._responder

    def profiler_closed(self, *, is_last: bool) -> None:
        if (responder := self._responder) is not None:
            self._responder = None if is_last else responder
            responder.profiler_closed(is_last=is_last)
