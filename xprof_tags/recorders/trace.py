"""The built-in trace: Chrome trace events, one a line, appended to one file for each window.

The format allows the closing `]` to be missing, so a killed process leaves a file that opens.
docs/trace-format.md describes it.
"""

from __future__ import annotations

import itertools
import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from json.encoder import encode_basestring_ascii as _quote
from typing import Any

from xprof_tags import _log, _names
from xprof_tags._hooks import Tag
from xprof_tags._stack import thread
from xprof_tags.recorders import Recorder, files

FORMAT = 1
_BUFFER_LIMIT = 4096
_FLUSH_EVERY_NS = 1_000_000_000

#: The tag, its thread and its start. A range that may overlap others also has an id.
_Open = tuple[Tag, int, int, int]


def _args(tag: Tag) -> str:
    return "" if tag.rgb is None else f',"args":{{"color":"#{tag.rgb:06X}"}}'


class _Templates(dict[Tag, str]):
    """Each tag's line, with holes for its thread, start and duration."""

    def __init__(self, pid: int) -> None:
        # Nanoseconds with an exponent are exact, and take half the time of a decimal point.
        self._tail = f',"cat":"user","pid":{pid},"tid":%d,"ts":%de-3,"dur":%de-3}},\n'

    def __missing__(self, tag: Tag) -> str:
        name = _quote(tag.label).replace("%", "%%")
        line = self[tag] = f'{{"ph":"X","name":{name}{_args(tag)}{self._tail}'
        return line


class TraceRecorder(Recorder):
    def __init__(
        self, folder: str, backend: str, rank: int, worker_clock: Callable[[], int] | None
    ) -> None:
        worker = worker_clock is not None
        self._pid = os.getpid()
        self._path = files.reserve(folder, files.stem(rank, worker=worker), ".trace.json")
        self._file: int | None = os.open(self._path, os.O_WRONLY | getattr(os, "O_BINARY", 0))
        self._now = worker_clock or time.perf_counter_ns
        # Workers are ended without notice, so they keep nothing back.
        self._limit = 1 if worker else _BUFFER_LIMIT
        # Re-entrant, because the collector or a signal handler may end a range at any point.
        self._lock = threading.RLock()
        self._open: dict[_Open, None] = {}
        self._ended: list[Any] = []  # four values for each range: tag, thread, start, duration
        self._lines: list[str] = []
        self._threads: set[int] = set()
        self._ids = itertools.count(1)
        self._step = (0, 0, 0)
        self._window = (thread.id, time.perf_counter_ns())
        self._due = 0
        self._header = {
            "format": FORMAT,
            "rank": rank,
            "host": files.host(),
            "backend": backend,
            "worker": worker,
            "epoch_offset_ns": time.time_ns() - time.perf_counter_ns(),
        }
        self._write("[\n" + self._line("M", _names.DOMAIN, args=self._header))
        name = f"rank {rank} worker" if worker else f"rank {rank}"
        self._lines.append(self._line("M", "process_name", args={"name": name}))
        _log.info(f"The trace is {self._path}.")

    def begin(self, tag: Tag, overlaps: bool) -> _Open:
        token = (tag, thread.id, self._now(), next(self._ids) if overlaps else 0)
        self._open[token] = None
        return token

    def end(self, token: _Open) -> None:
        now = self._now()
        tag, tid, start, number = token
        # No lock, which would be a third of the cost: with no call between leaving `_open` and
        # joining `_ended`, the interpreter lets no other thread in.
        try:
            del self._open[token]
        except KeyError:  # it was clipped
            return
        if number:
            self._add(self._pair(_quote(tag.label), "user", tid, start, now, _args(tag)))
            return
        ended = self._ended
        ended += (tag, tid, start, now - start if now > start else 0)
        if now > self._due or len(ended) >= self._limit:
            self._flush()

    def mark(self, tag: Tag) -> None:
        extra = {} if tag.rgb is None else {"args": {"color": f"#{tag.rgb:06X}"}}
        self._add(self._line("i", tag.label, cat="user", ts=self._now() / 1000, **extra))

    def set_backend(self, name: str) -> None:
        self._add(self._line("M", _names.DOMAIN, args={**self._header, "backend": name}))

    def begin_step(self, step: int) -> None:
        self._step = (step, thread.id, self._now())

    def end_step(self, empty: bool) -> None:
        step, tid, start = self._step
        with self._lock:
            if empty:
                at = self._now() / 1000
                self._lines.append(self._line("i", _names.EMPTY_FETCH, cat=_names.DOMAIN, ts=at))
            args = f',"args":{{"step":{step}}}'
            self._lines.append(
                self._pair(f'"{_names.STEP}"', _names.DOMAIN, tid, start, self._now(), args)
            )
            self._flush()

    def close(self) -> None:
        with self._lock:
            now = self._now()
            self._now = lambda: now
            for token in list(self._open):
                if token[2] <= now:
                    self.end(token)
            self._flush()
            window = self._pair(f'"{_names.WINDOW}"', _names.DOMAIN, *self._window, now, "")
            self._write(window.removesuffix(",\n") + "\n]\n")
            if self._file is not None and not os.path.exists(self._path):
                _log.warn_once(
                    "trace gone", f"The trace {self._path} was moved or deleted during the run."
                )
            self.disown()

    def disown(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                os.close(file)

    def _line(self, phase: str, name: str, **fields: Any) -> str:
        event = {"ph": phase, "name": name, "pid": self._pid, "tid": thread.id, **fields}
        return json.dumps(event, separators=(",", ":")) + ",\n"

    def _pair(self, name: str, category: str, tid: int, start: int, end: int, args: str) -> str:
        """A range that may overlap others. `name` and `args` are JSON already."""
        shared = (
            f'"name":{name},"cat":"{category}","id":{next(self._ids)},"pid":{self._pid},"tid":{tid}'
        )
        return (
            f'{{"ph":"b",{shared},"ts":{start / 1000:.3f}{args}}},\n'
            f'{{"ph":"e",{shared},"ts":{max(start, end) / 1000:.3f}}},\n'
        )

    def _add(self, line: str) -> None:
        with self._lock:
            self._lines.append(line)
            if len(self._lines) >= self._limit or self._now() > self._due:
                self._flush()

    def _flush(self) -> None:
        with self._lock:
            count = len(self._ended)
            values = self._ended[:count]
            del self._ended[:count]
            own, self._lines = self._lines, []
            self._due = self._now() + _FLUSH_EVERY_NS
            if self._file is not None:
                names = map(self._name_thread, set(values[1::4]) - self._threads)
                template = "".join(map(_Templates(self._pid).__getitem__, values[::4]))
                del values[::4]
                # A step comes after its ranges, so that a step on disk is whole.
                self._write("".join([*names, template % tuple(values), *own]))

    def _name_thread(self, tid: int) -> str:
        if len(self._threads) >= _BUFFER_LIMIT:
            self._threads.clear()
        self._threads.add(tid)
        name = next((t.name for t in threading.enumerate() if t.native_id == tid), str(tid))
        return self._line("M", "thread_name", tid=tid, args={"name": name})

    def _write(self, text: str) -> None:
        data = text.encode()
        try:
            while data and self._file is not None:
                data = data[os.write(self._file, data) :]
        except OSError as error:
            self.disown()
            _log.warn_once(
                "trace",
                f"Writing {self._path} failed ({error.strerror}), so the trace ends here and the "
                "run goes on. Free some space, or set output_dir to another disk.",
            )
