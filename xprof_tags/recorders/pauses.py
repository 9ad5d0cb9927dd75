"""Records what pauses a job on whichever line is running: garbage collections and recompiles."""

from __future__ import annotations

import gc
import operator
import os
import time
from collections import deque
from functools import partial
from typing import Any

from xprof_tags._base import names
from xprof_tags.backend import Backend, CompilerWatch
from xprof_tags.recorders import trace_lines
from xprof_tags.recorders.base import RecorderContext
from xprof_tags.recorders.trace_file import LateLine
from xprof_tags.recorders.watchers import Watcher

#: Python collects its youngest objects many times in a step, and each time only briefly.
_SHORTEST_COLLECTION_NS = 100_000
_MOST_UNREAD_TIMES = 200_000


def _range_line(name: str, thread_id: int, start: int, duration: int, **args: object) -> LateLine:
    times = {"ts": start / 1000, "dur": duration / 1000, **({"args": args} if args else {})}
    line = trace_lines.event_line("X", name, os.getpid(), thread_id, cat=names.DOMAIN, **times)
    return start, line


class CollectionWatcher(Watcher):
    """A collection holds the GIL, so it counts for the training thread wherever it runs."""

    subject = "garbage collections"

    def __init__(self, context: RecorderContext) -> None:
        self._thread_id = context.training_thread
        #: The times at which collections start, and as negative numbers those at which they stop.
        self._times: deque[int] = deque(maxlen=_MOST_UNREAD_TIMES)
        self._callback = _callback_without_python(self._times)
        gc.callbacks.append(self._callback)

    def take(self) -> list[LateLine]:
        lines, times = [], self._times
        while len(times) > 1:
            start = times.popleft()
            if start > 0 > times[0] and -times[0] - start >= _SHORTEST_COLLECTION_NS:
                lines.append(_range_line(names.GC, self._thread_id, start, -times[0] - start))
        return lines

    def release(self) -> None:
        if self._callback in gc.callbacks:
            gc.callbacks.remove(self._callback)


def _callback_without_python(times: deque[int]) -> Any:
    """Make a callback for `gc` that adds to `times`, out of built-in functions alone.

    Python ignores a callback's exceptions. In a Python function, a Ctrl-C or a SIGTERM that came
    during the collection would raise its exception, and so would be lost.
    """
    clock = iter(time.perf_counter_ns, None)

    class Phases:
        start = property(partial(next, map(times.append, clock)))
        stop = property(partial(next, map(times.append, map(operator.neg, clock))))

    return partial(getattr, Phases())  # `gc` passes "start" or "stop", and then a dictionary.


class CompilerWatcher(Watcher):
    subject = "recompiles"

    def __init__(self, context: RecorderContext) -> None:
        self._thread_id = context.training_thread
        self._watch: CompilerWatch | None = None
        self.set_backend(context.backend)

    def set_backend(self, backend: Backend) -> None:
        self._watch = self._watch or backend.watch_compiler()

    def take(self) -> list[LateLine]:
        offset = time.time_ns() - time.perf_counter_ns()
        return [
            _range_line(
                names.RECOMPILE,
                self._thread_id,
                each.start_ns - offset,
                each.duration_ns,
                function=each.function,
                file=each.file and os.path.basename(each.file),
                line=each.line,
                reason=each.reason,
            )
            for each in (self._watch.take() if self._watch else ())
        ]

    def release(self) -> None:
        watch, self._watch = self._watch, None
        if watch is not None:
            watch.stop()
