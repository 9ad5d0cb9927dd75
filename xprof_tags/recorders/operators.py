"""Turns the framework's operator-level NVTX ranges on for the window."""

from __future__ import annotations

from collections.abc import Callable

from xprof_tags._base import environment
from xprof_tags._fallbacks import Unavailable
from xprof_tags.recorders import Place, Recorder, failed


def start(place: Place) -> Recorder:
    return _OperatorRanges(place)


class _OperatorRanges(Recorder):
    def __init__(self, place: Place) -> None:
        if not environment.tool_attached():
            raise Unavailable("its ranges need nsys. Without it, record=framework shows operators")
        self._place = place
        self._turn_off: Callable[[], None] | None = place.backend._operator_ranges(self._make_way)

    def _make_way(self) -> None:
        self.close()
        failed("operators", self._place, Unavailable("the program has started its own profiler"))

    def close(self) -> None:
        turn_off, self._turn_off = self._turn_off, None
        try:
            if turn_off is not None:
                turn_off()
        except Exception as error:
            failed("operators", self._place, error)

    def disown(self) -> None:
        self._turn_off = None
