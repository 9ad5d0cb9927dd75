"""Adds measurements to the built-in trace's ranges and steps, also when they are known later."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from xprof_tags.backend import Backend

#: Adds named values to one range or step. It may be called at any time until the window closes.
Attach = Callable[[Mapping[str, int]], None]
#: Writes facts about the whole window into the trace.
Note = Callable[[Mapping[str, object]], None]


class Meter:
    """Measures something about each range and step, such as its time on a device.

    Its methods must not raise.
    """

    #: Whether it can measure now. The trace skips a meter that can't, which then costs nothing.
    is_ready = False
    #: Whether it gives times that include the work which the host has only queued.
    times_device = False

    def check_device(self, backend: Backend) -> None:
        """Look at which devices the framework uses by now. This is called before each step."""

    def begin(self) -> Any:
        """A range or step begins on this thread. Returns a token, or None to skip it."""

    def end(self, token: Any, attach: Attach) -> None:
        """A range ends. Call `attach` now, or keep it until the values are known."""

    def end_step(self, token: Any, attach: Attach) -> None:
        self.end(token, attach)

    def collect(self) -> None:
        """Attach what has become known. This is called after each step."""

    def close(self) -> None:
        """The window closes. Attach what is known, and release the rest."""

    def forget_after_fork(self) -> None:
        """This is a forked child's copy, which must not use the device."""


MakeMeter = Callable[[Note], Meter]
