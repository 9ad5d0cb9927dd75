"""Adds measurements to the built-in trace's ranges, also when they are known only later."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from xprof_tags._base.names import Tag
from xprof_tags._base.stack import thread
from xprof_tags.recorders.base import OpenRange, RecorderContext
from xprof_tags.recorders.trace import TraceRecorder

#: Adds named values to one range. It may be called at any time until the window has closed.
Attach = Callable[[Mapping[str, int]], None]


class Meter(Protocol):
    """Measures something about each range, such as its time on a device. It must not raise."""

    def begin(self) -> Any:
        """A range begins on this thread. Returns a token, which is passed to `end`."""

    def end(self, token: Any, attach: Attach) -> None:
        """The range ends. Call `attach` now, or keep it until the values are known."""

    def collect(self, *, final: bool) -> None:
        """Attach what has become known. A step has ended or, if `final`, the window is closing."""


class MeasuredTrace(TraceRecorder):
    """The built-in trace, with meters. Their own time stays outside the ranges."""

    def __init__(self, context: RecorderContext, meters: Sequence[Meter]) -> None:
        super().__init__(context)
        self._meters = meters

    def begin(self, tag: Tag, step: int | None) -> tuple[list[Any], int]:
        return [meter.begin() for meter in self._meters], super().begin(tag, step)

    def end(self, tag: Tag, step: int | None, token: tuple[list[Any], int]) -> None:
        meter_tokens, start = token
        super().end(tag, step, start)
        attach = partial(self.attach, thread.id, start)
        for meter, meter_token in zip(self._meters, meter_tokens, strict=True):
            meter.end(meter_token, attach)

    def end_step(self, discarded: bool) -> None:
        for meter in self._meters:
            meter.collect(final=False)
        super().end_step(discarded)

    def close(self, open_ranges: Sequence[OpenRange]) -> None:
        for meter in self._meters:
            meter.collect(final=True)
        super().close([each._replace(token=each.token[1]) for each in open_ranges])
