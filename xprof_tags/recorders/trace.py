"""The built-in trace: Chrome trace events, one a line, appended to one file for each window.

The format allows the closing `]` to be missing, so a killed process leaves a file that opens.
docs/formats.md describes it.
"""

from __future__ import annotations

import itertools
import json
import operator
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from json.encoder import encode_basestring_ascii as _quote
from typing import Any

from xprof_tags._base import log, names
from xprof_tags._hooks import Tag
from xprof_tags._stack import thread
from xprof_tags.backend import Backend
from xprof_tags.recorders import Place, Recorder, files, machine

_BUFFER_LIMIT = 4096
_FLUSH_EVERY_NS = 1_000_000_000


def _args(tag: Tag) -> str:
    return "" if tag.rgb is None else f',"args":{{"color":"#{tag.rgb:06X}"}}'


def _range_lines(values: list[Any], pid: int, threads: set[int]) -> bytes:
    """The lines of ranges, from four values for each: tag, thread, start and end.

    One `%` formats them all. Nanoseconds with an exponent are exact, and take half the time of
    a decimal point.
    """
    tags, starts = values[::4], values[2::4]
    values[3::4] = map(operator.sub, values[3::4], starts)
    del values[::4]
    tid = "%d"
    if len(threads) == 1:
        tid = str(values[0])
        del values[::3]
    tail = f',"cat":"user","pid":{pid},"tid":{tid},"ts":%de-3,"dur":%de-3}},\n'
    templates = {
        tag: f'{{"ph":"X","name":{_quote(tag.label).replace("%", "%%")}{_args(tag)}{tail}'.encode()
        for tag in set(tags)
    }
    return b"".join(map(templates.__getitem__, tags)) % tuple(values)


def start(place: Place) -> Recorder:
    return TraceRecorder(*place)


class TraceRecorder(Recorder):
    def __init__(
        self, folder: str, backend: Backend, rank: int, worker_clock: Callable[[], int] | None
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
        self._ended: list[Any] = []  # four values for each range: tag, thread, start, end
        self._lines: list[str] = []
        self._threads: set[int] = set()
        self._ids = itertools.count(1)
        self._step = (0, 0, 0)
        self._window = (thread.id, time.perf_counter_ns())
        self._due = 0
        self._gauge = machine.Gauge()
        offset = time.time_ns() - time.perf_counter_ns()
        self._header = files.header(rank, backend.name, offset, worker=worker)
        self._write("[\n" + self._line("M", names.DOMAIN, args=self._header))
        name = f"rank {rank} worker" if worker else f"rank {rank}"
        self._lines.append(self._line("M", "process_name", args={"name": name}))
        log.info(f"The trace is {self._path}.")

    def begin(self, tag: Tag) -> int:
        return self._now()

    def bound_to(self, tag: Tag) -> tuple[Callable[[], int], Callable[[int], None]]:
        clock, ended, limit = self._now, self._ended, self._limit
        extend = ended.extend

        def end(token: int) -> None:
            now = clock()
            extend((tag, thread.id, token, now))
            if now > self._due or len(ended) >= limit:
                self._flush()

        return clock, end

    def end(self, tag: Tag, token: int) -> None:
        now, ended = self._now(), self._ended
        # No lock, which would be a third of the cost: `+=` is one step for the interpreter.
        ended += (tag, thread.id, token, now)
        if now > self._due or len(ended) >= self._limit:
            self._flush()

    def start(self, tag: Tag) -> tuple[int, int]:
        return thread.id, self._now()

    def finish(self, tag: Tag, token: tuple[int, int]) -> None:
        self._add(self._pair(_quote(tag.label), "user", *token, self._now(), _args(tag)))

    def mark(self, tag: Tag) -> None:
        extra = {} if tag.rgb is None else {"args": {"color": f"#{tag.rgb:06X}"}}
        self._add(self._line("i", tag.label, cat="user", ts=self._now() / 1000, **extra))

    def set_backend(self, name: str) -> None:
        self._add(self._line("M", names.DOMAIN, args={**self._header, "backend": name}))

    def begin_step(self, step: int) -> None:
        self._step = (step, thread.id, self._now())

    def end_step(self, empty: bool) -> None:
        step, tid, start = self._step
        with self._lock:
            if empty:
                at = self._now() / 1000
                self._lines.append(self._line("i", names.EMPTY_FETCH, cat=names.DOMAIN, ts=at))
            args = f',"args":{{"step":{step}}}'
            self._lines.append(
                self._pair(f'"{names.STEP}"', names.DOMAIN, tid, start, self._now(), args)
            )
            self._flush()
            self._gauge.sample()

    def close(self) -> None:
        with self._lock:
            now = self._now()
            ends = dict.fromkeys(self.still_open(), now)
            # Other threads run on, so a range may be both on its stack and among the ended.
            ended = self._take_ended()
            calls = zip(ended[::4], ended[1::4], ended[2::4], strict=True)
            ends.update(zip(calls, ended[3::4], strict=True))
            clipped = [(*call, min(end, now)) for call, end in ends.items() if call[2] <= now]
            if figures := self._gauge.figures():
                self._lines.append(self._line("M", names.MACHINE, args=figures))
            self._flush(list(itertools.chain.from_iterable(clipped)))
            window = self._pair(f'"{names.WINDOW}"', names.DOMAIN, *self._window, now, "")
            self._write(window.removesuffix(",\n") + "\n]\n")
            if self._file is not None and not os.path.exists(self._path):
                log.warn_once(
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

    def _take_ended(self) -> list[Any]:
        values = self._ended[:]
        del self._ended[: len(values)]  # Other threads may have added more.
        return values

    def _flush(self, values: list[Any] | None = None) -> None:
        with self._lock:
            values = self._take_ended() if values is None else values
            own, self._lines = self._lines, []
            self._due = self._now() + _FLUSH_EVERY_NS
            if self._file is not None:
                threads = set(values[1::4])
                names = "".join(map(self._name_thread, threads - self._threads))
                # A step comes after its ranges, so that a step on disk is whole.
                self._write(names, _range_lines(values, self._pid, threads), "".join(own))

    def _name_thread(self, tid: int) -> str:
        if len(self._threads) >= _BUFFER_LIMIT:
            self._threads.clear()
        self._threads.add(tid)
        name = next((t.name for t in threading.enumerate() if t.native_id == tid), str(tid))
        return self._line("M", "thread_name", tid=tid, args={"name": name})

    def _write(self, *parts: str | bytes) -> None:
        data = b"".join([p.encode() if isinstance(p, str) else p for p in parts if p])
        try:
            while data and self._file is not None:
                data = data[os.write(self._file, data) :]
        except OSError as error:
            self.disown()
            log.warn_once(
                "trace",
                f"Writing {self._path} failed ({error.strerror}), so the trace ends here and the "
                "run goes on. Free some space, or set output_dir to another disk.",
            )
