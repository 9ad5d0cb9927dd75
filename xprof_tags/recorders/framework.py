"""Records the window with the framework's own profiler, and the tags as its ranges.

These profilers follow one thread, want ranges that nest, and don't escape names. So the steps,
the ranges that overlap and those of other threads are added to the file afterwards, as events
of the built-in trace. An awkward name goes in as a token, and is put back then.
"""

from __future__ import annotations

import functools
import json
import os
import re
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from xprof_tags._base import log, names
from xprof_tags._fallbacks import Unavailable
from xprof_tags._hooks import Tag
from xprof_tags._stack import thread
from xprof_tags.recorders import Place, Recorder, failed, files

_PLAIN_NAME = re.compile(r"[\w .:#+-]{1,100}", re.ASCII)  # MXNet cuts names at 127 characters.
_TOKEN = "xprof_tags name {};"
_TOKEN_PATTERN = re.compile(rb"xprof_tags name (\d+);")
_EVENTS_BEGIN = re.compile(rb'"traceEvents"\s*:\s*\[[\s,]*')  # MXNet may leave a comma here.
_BASE_TIME = re.compile(rb'"baseTimeNanoseconds"\s*:\s*(\d+)')
_EDGE = 1 << 20


class NativeProfiler(Protocol):
    """A framework's profiler, running. Its methods are called on the thread that started it."""

    def begin(self, name: str) -> Callable[[], object]:
        """Open a range, and return what closes it."""

    def stop(self, path: str) -> None:
        """Stop, and write a Chrome trace with times since the epoch or `baseTimeNanoseconds`."""


def ahead_of(owner: Any, name: str, first: Callable[[], None]) -> Callable[[], None]:
    """Call `first` ahead of one of the framework's functions, until the result is called.

    A second profiler would fail or crash the process, so ours must stop before the user's starts.
    """
    original = getattr(owner, name)

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        first()
        return original(*args, **kwargs)

    setattr(owner, name, watched)
    return functools.partial(setattr, owner, name, original)


def start(place: Place) -> Recorder:
    return _FrameworkRecorder(place)


class _Native:
    """A range that the framework's profiler has open."""

    def __init__(self, end: Callable[[], object]) -> None:
        self.end = end


class _FrameworkRecorder(Recorder):
    def __init__(self, place: Place) -> None:
        self._place = place
        self._thread = thread.id
        self._lock = threading.RLock()
        self._open: list[_Native] = []
        self._tokens: dict[str, str] = {}
        self._names: set[str] = set()  # to tell them from the framework's own ranges
        #: The name, category, thread, start, end and arguments of each event to add.
        self._added: list[tuple[str, str, int, int, int | None, dict[str, object]]] = []
        self._step: tuple[int, int, int] | None = None
        os.makedirs(place.folder, exist_ok=True)  # The profilers write nothing without it.
        self._profiler: NativeProfiler | None = place.backend._profiler(self._make_way)
        self._began = time.time_ns()

    def begin(self, tag: Tag) -> _Native | tuple[int, int]:
        if self._profiler is not None and thread.id == self._thread:
            name = tag.label
            self._names.add(names.split_step(name)[1])
            if not _PLAIN_NAME.fullmatch(name):
                name = self._tokens.setdefault(name, _TOKEN.format(len(self._tokens)))
            try:
                self._open.append(native := _Native(self._profiler.begin(name)))
                return native
            except Exception as error:
                self._give_up(error)
        return self.start(tag)

    def end(self, tag: Tag, token: _Native | tuple[int, int]) -> None:
        if not isinstance(token, _Native):
            self._add(tag.label, "nested", *token, time.time_ns())
        elif token in self._open:
            try:  # Out of order, it takes the later ones along: overlaps make Paddle raise.
                self._end_down_to(self._open.index(token))
            except Exception as error:
                self._give_up(error)

    def start(self, tag: Tag) -> tuple[int, int]:
        return thread.id, time.time_ns()

    def finish(self, tag: Tag, token: tuple[int, int]) -> None:
        self._add(tag.label, "user", *token, time.time_ns())

    def mark(self, tag: Tag) -> None:
        self._add(tag.label, "user", thread.id, time.time_ns(), None)

    def begin_step(self, step: int) -> None:
        self._step = (step, thread.id, time.time_ns())

    def end_step(self, empty: bool) -> None:
        if empty:
            self._add(names.EMPTY_FETCH, names.DOMAIN, thread.id, time.time_ns(), None)
        if self._step is not None:
            (step, tid, start), self._step = self._step, None
            self._add(names.STEP, names.DOMAIN, tid, start, time.time_ns(), step=step)

    def _add(
        self, name: str, kind: str, tid: int, start: int, end: int | None, **args: object
    ) -> None:
        if self._profiler is not None:
            self._added.append((name, kind, tid, start, end, args))

    def _end_down_to(self, depth: int) -> None:
        while len(self._open) > depth:
            self._open.pop().end()

    def _make_way(self) -> None:
        self._give_up(Unavailable("the program has started its own profiler"))

    def _give_up(self, error: Exception) -> None:
        failed("framework", self._place, error)
        self.close()

    def close(self) -> None:
        with self._lock:
            for tag, _, token in list(self.still_open()):
                if not isinstance(token, _Native):
                    self.end(tag, token)
            self._add(names.WINDOW, names.DOMAIN, self._thread, self._began, time.time_ns())
            profiler, self._profiler = self._profiler, None
        if profiler is None:
            return
        path = None
        try:
            with tempfile.TemporaryDirectory(prefix="xprof_tags-") as scratch:
                raw = os.path.join(scratch, "raw.json")
                try:
                    self._end_down_to(0)
                finally:
                    profiler.stop(raw)
                suffix = f".{files.safe(self._place.backend.name)}.json"
                path = files.reserve(self._place.folder, files.stem(self._place.rank), suffix)
                self._complete(raw, path)
            log.info(f"The framework's trace is {path}.")
        except Exception as error:
            files.discard(path)
            failed("framework", self._place, error)

    def disown(self) -> None:
        self._profiler = None
        self._open.clear()

    def _complete(self, raw: str, path: str) -> None:
        """Copy the profiler's file, with our events in front and the true names in place."""
        names = [json.dumps(name)[1:-1].encode() for name in self._tokens]
        with open(raw, "rb") as source, open(path, "wb") as out:
            source.seek(max(os.path.getsize(raw) - _EDGE, 0))
            tail = source.read()
            source.seek(0)
            head = source.read(_EDGE) + source.readline()
            base, begin = _BASE_TIME.search(head + tail), _EVENTS_BEGIN.search(head)
            if begin is None:
                raise Unavailable("the profiler's file holds no events")
            rest = head[begin.end() :]
            out.write(head[: begin.end()].rstrip(b", \r\n\t") + b"\n")
            events = self._events(int(base[1]) if base else 0)
            out.write(",\n".join(map(json.dumps, events)).encode())
            out.write(b"\n" if rest.startswith(b"]") else b",\n")
            while rest:
                out.write(_TOKEN_PATTERN.sub(lambda token: names[int(token[1])], rest))
                rest = source.read(_EDGE) + source.readline()

    def _events(self, base: int) -> list[dict[str, object]]:
        place, pid = self._place, os.getpid()
        header = files.header(place.rank, place.backend.name, base)
        header |= {"thread": self._thread, "tags": sorted(self._names)}
        events: list[dict[str, object]]
        events = [
            {"ph": "M", "name": names.DOMAIN, "pid": pid, "tid": self._thread, "args": header}
        ]
        for number, (name, kind, tid, start, end, args) in enumerate(self._added):
            event = {"name": name, "cat": kind, "pid": pid, "tid": tid, "ts": (start - base) / 1000}
            if end is None:
                events.append({"ph": "i", **event})
            elif kind == "nested":
                events.append(
                    {"ph": "X", **event, "cat": "user", "dur": max(end - start, 0) / 1000}
                )
            else:
                event["id"] = f"{names.DOMAIN} {number}"
                events.append({"ph": "b", **event, "args": args})
                events.append({"ph": "e", **event, "ts": (max(start, end) - base) / 1000})
        return events
