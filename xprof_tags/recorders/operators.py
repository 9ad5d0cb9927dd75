"""Turns the framework's operator-level NVTX ranges on for the window."""

from __future__ import annotations

from xprof_tags._base import environment
from xprof_tags.backend import Unavailable
from xprof_tags.recorders.base import RecorderContext
from xprof_tags.recorders.profiler_thread import BackendProfilerRecorder


class OperatorRanges(BackendProfilerRecorder):
    def __init__(self, context: RecorderContext) -> None:
        if not environment.tool_attached():
            raise Unavailable("its ranges need nsys. Without it, record=framework shows operators")
        super().__init__("operators", context)

    def _start_profiler(self) -> None:
        self._turn_off = self.context.backend.start_operator_ranges()

    def _stop_profiler(self) -> None:
        self._turn_off()

    def _stop_profiler_in_forked_child(self) -> None:
        self._turn_off()
