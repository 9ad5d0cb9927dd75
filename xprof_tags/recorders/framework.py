"""Records the window with the framework's own profiler, and the tags as that profiler's ranges.

These profilers follow one thread and need ranges that nest. So the steps, the ranges that overlap
and those of other threads are kept here, and are added to the profiler's file afterwards.
"""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from xprof_tags._base import environment, graph_captures, log, names
from xprof_tags._base.names import Tag
from xprof_tags._base.stack import thread
from xprof_tags.recorders import files
from xprof_tags.recorders.base import OpenRange, RecorderContext
from xprof_tags.recorders.framework_file import AddedEvent, SafeNames, complete_file
from xprof_tags.recorders.profiler_thread import BackendProfilerRecorder

#: The token of a range that is added afterwards: its thread's id, and its start.
_Start = tuple[int, int]


class _NativeRange:
    """The token of a range that the framework's profiler has open."""

    def __init__(self, end: Callable[[], object]) -> None:
        self.end = end


class FrameworkRecorder(BackendProfilerRecorder):
    def __init__(self, context: RecorderContext) -> None:
        self._native_ranges: list[_NativeRange] = []
        self._safe_names = SafeNames()
        self._tag_names: set[str] = set()  # to tell them from the framework's own ranges
        self._added: list[AddedEvent] = []
        self._step: tuple[int, _Start] | None = None
        self._window_start = time.time_ns()
        self._window_end: int | None = None
        super().__init__("framework", context)

    def begin(self, tag: Tag, step: int | None) -> _NativeRange | _Start:
        if self.update_on_this_thread():
            label = tag.label(step)
            self._tag_names.add(names.split_step(label)[1])
            try:
                native = _NativeRange(self._profiler.begin_range(self._safe_names.get(label)))
                self._native_ranges.append(native)
                return native
            except Exception as error:
                self.give_up(error)
        return _now()

    def end(self, tag: Tag, step: int | None, token: _NativeRange | _Start) -> None:
        if not isinstance(token, _NativeRange):
            self._add("nested", tag.label(step), "user", token)
        elif self.update_on_this_thread() and token in self._native_ranges:
            # A range that ends out of order ends the later ones too, as overlaps make Paddle raise.
            try:
                self._end_native_ranges(keep=self._native_ranges.index(token))
            except Exception as error:
                self.give_up(error)

    def begin_overlapping(self, tag: Tag, step: int | None) -> _Start:
        return _now()

    def end_overlapping(self, tag: Tag, step: int | None, token: _Start) -> None:
        self._add("overlapping", tag.label(step), "user", token)

    def mark(self, tag: Tag, step: int | None) -> None:
        self._add("mark", tag.label(step), "user", _now())

    def begin_step(self, step: int) -> None:
        super().begin_step(step)
        self._step = (step, _now())

    def own_mark(self, name: str, value: int) -> None:
        self._add("mark", name, names.DOMAIN, _now(), value=value)

    def end_step(self) -> None:
        if self._step is not None:
            (step, start), self._step = self._step, None
            self._add("overlapping", names.STEP, names.DOMAIN, start, step=step)

    def close(self, open_ranges: Sequence[OpenRange]) -> None:
        for tag, step, _, token in open_ranges:
            if not isinstance(token, _NativeRange):
                self.end(tag, step, token)
        self._window_end = time.time_ns()
        super().close(open_ranges)

    def _add(self, kind: str, name: str, category: str, start: _Start, **args: object) -> None:
        if not self.must_stop:
            self._added.append(AddedEvent(kind, name, category, *start, time.time_ns(), args))

    def _end_native_ranges(self, keep: int) -> None:
        while len(self._native_ranges) > keep:
            self._native_ranges.pop().end()

    def _start_profiler(self) -> None:
        # The profilers silently write nothing into a folder that is missing.
        os.makedirs(self.context.folder, exist_ok=True)
        self._lacks_gpu = not self.context.uses_gpu()
        with_gpu = not (self._lacks_gpu or environment.tool_attached())
        self._profiler = self.context.backend.start_framework_profiler(with_gpu=with_gpu)
        if not self._added and thread.id == self.context.training_thread:
            self._window_start = time.time_ns()  # Starting can take seconds.

    def _stop_profiler(self) -> None:
        context, thread_id = self.context, self.thread_id or 0
        times = (self._window_start, self._window_end or time.time_ns())
        window = AddedEvent("overlapping", names.WINDOW, names.DOMAIN, thread_id, *times, {})
        header = context.header(offset=0)
        header |= {"thread": thread_id, "tags": sorted(self._tag_names)}
        with ExitStack() as cleanup:
            raw = None  # The profiler must stop even if there is no room for its file.
            try:
                scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="xprof_tags-"))
                raw = os.path.join(scratch, "raw.json")
                self._end_native_ranges(keep=0)
            finally:
                with graph_captures.between_captures():  # Stopping waits for the device.
                    self._profiler.stop(raw)
            suffix = f".{files.safe(context.backend.name)}.json"
            with files.new_file(context.folder, files.stem(context.rank), suffix) as path:
                complete_file(raw, path, header, [*self._added, window], self._safe_names)
        context.files.add(path)
        log.info(f"The framework's trace is {path}.")
        if self._lacks_gpu and not environment.tool_attached() and context.uses_gpu():
            log.warn_once(
                "framework gpu",
                "The window opened before the framework had initialised its GPU, so the file of "
                "record=framework has no kernels. Set start_step to 1 or more.",
            )

    def _stop_profiler_in_forked_child(self) -> None:
        self._native_ranges.clear()
        self._profiler.stop_in_forked_child()


def _now() -> _Start:
    return thread.id, time.time_ns()
