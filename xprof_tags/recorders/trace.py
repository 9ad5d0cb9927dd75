"""The built-in trace: Chrome trace events, one a line, appended to one file for each window.

The format allows the closing `]` to be missing, so a killed process leaves a file that opens.
"""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

from xprof_tags._base import locking, log, names
from xprof_tags._base.names import Tag
from xprof_tags._base.stack import thread
from xprof_tags.backend import Backend
from xprof_tags.recorders import files, trace_lines
from xprof_tags.recorders.base import OpenRange, Recorder, RecorderContext
from xprof_tags.recorders.hangs import HangWatch
from xprof_tags.recorders.live_metrics import LiveMetrics
from xprof_tags.recorders.machine import MachineGauge, SchedulerClock
from xprof_tags.recorders.measurements import MakeMeter, Meter
from xprof_tags.recorders.trace_lines import VALUES_PER_RANGE
from xprof_tags.recorders.watchers import Watcher, Watchers

_BUFFER_LIMIT = 1024 * VALUES_PER_RANGE
_THREAD_NAME_LIMIT = 4096
_FLUSH_EVERY_NS = 1_000_000_000
_is_ready = attrgetter("is_ready")


class TraceRecorder(Recorder):
    """Steps and `close` come with the library's lock held. Ranges and marks never wait for it."""

    def __init__(
        self,
        context: RecorderContext,
        meters: Sequence[MakeMeter] = (),
        watchers: Sequence[type[Watcher]] = (),
    ) -> None:
        in_worker = context.worker_clock is not None
        stem = files.stem(context.rank, worker_of=context.files.owner if in_worker else None)
        self._path = files.reserve(context.folder, stem, ".trace.json")
        context.files.add(self._path)
        self._file: int | None = os.open(self._path, os.O_WRONLY | getattr(os, "O_BINARY", 0))
        self._pid = os.getpid()
        self._lock = context.lock
        self._now = context.worker_clock or time.perf_counter_ns
        # Workers are killed without notice, so they write each range at once.
        self._buffer_limit = 1 if in_worker else _BUFFER_LIMIT
        self._ended_ranges: list[Any] = []
        self._other_lines: list[str] = []
        self._next_flush_at = 0
        self._named_threads: set[int] = set()
        self._range_ids = itertools.count(1)
        self._step = (0, 0, 0)  # its number, thread and start
        self._context = context
        #: The running step's work by unit, with None for the samples in the loader's batches.
        self._work: dict[str | None, float] = {}
        self._is_whole_step, self._syncs = True, False
        self._live = LiveMetrics(context.subscriptions)
        self._hang_watch: HangWatch | None = None
        self._watchers = Watchers(watchers, context)
        self._window_start = (thread.id, time.perf_counter_ns())
        self._gauge = MachineGauge()
        self._scheduler = SchedulerClock()
        offset = time.time_ns() - time.perf_counter_ns()
        self._header = context.header(offset)
        self._write("[\n" + self._metadata(names.DOMAIN, self._header))
        process_name = f"rank {context.rank} worker" if in_worker else f"rank {context.rank}"
        self._other_lines.append(self._metadata("process_name", {"name": process_name}))
        self._backend = context.backend
        self._meters = [make(partial(self.note, names.NOTES)) for make in meters]
        self._ready_meters: list[Meter] = []
        self._step_meter_tokens: list[tuple[Meter, Any]] = []
        self._may_be_asynchronous = not in_worker
        log.info(f"The trace is {self._path}.")

    def begin(self, tag: Tag, step: int | None) -> Any:
        """The token is the start, or a pair of that and the meters' tokens."""
        if not self._ready_meters:
            return self._now()
        meter_tokens = self._begin_meters()  # first, so that their time stays outside the range
        return self._now(), meter_tokens

    def end(self, tag: Tag, step: int | None, token: Any) -> None:
        now, ended = self._now(), self._ended_ranges
        if type(token) is not int:
            token, meter_tokens = token
            attach = partial(self._attach, names.MEASUREMENT, thread.id, token)
            for meter, meter_token in reversed(meter_tokens):
                meter.end(meter_token, attach)
        ended += (tag, step, thread.id, token, now)  # Extending a list is atomic.
        if now > self._next_flush_at or len(ended) >= self._buffer_limit:
            self._flush_unless_busy()

    def _begin_meters(self) -> list[tuple[Meter, Any]]:
        meters = self._ready_meters
        return [(meter, token) for meter in meters if (token := meter.begin()) is not None]

    def _attach(self, name: str, thread_id: int, start: int, values: Mapping[str, int]) -> None:
        line = trace_lines.measurement_line(name, self._pid, thread_id, start, values)
        self._other_lines.append(line)
        if self._live.subscriptions and "device_ns" in values:
            of_step = name == names.STEP_MEASUREMENT
            self._live.add_device_time(start, values["device_ns"], of_step=of_step)

    def begin_overlapping(self, tag: Tag, step: int | None) -> tuple[int, int]:
        return thread.id, self._now()

    def end_overlapping(self, tag: Tag, step: int | None, token: tuple[int, int]) -> None:
        args = trace_lines.color_args(tag)
        self._add_line(self._overlapping(tag.label(step), "user", *token, self._now(), args))

    def mark(self, tag: Tag, step: int | None) -> None:
        fields = {} if tag.color is None else {"args": {"color": f"#{tag.color:06X}"}}
        self._add_line(self._instant(tag.label(step), "user", **fields))

    def set_backend(self, backend: Backend) -> None:
        self._backend = backend
        self._watchers.set_backend(backend)
        self._add_line(self._metadata(names.DOMAIN, {**self._header, "backend": backend.name}))

    def note(self, name: str, facts: Mapping[str, object]) -> None:
        self._syncs = bool(facts.get("sync", self._syncs))
        self._add_line(self._metadata(name, facts))

    def check_device(self) -> None:
        for meter in self._meters:
            meter.check_device(self._backend)
        self._ready_meters = list(filter(_is_ready, self._meters))
        if self._may_be_asynchronous:
            self._note_if_asynchronous()

    def _note_if_asynchronous(self) -> None:
        """Tell the report if the host times leave out queued work that nothing else has timed."""
        for meter in self._meters:
            if meter.times_device and meter.is_ready:
                return
        try:
            if self._may_be_asynchronous and self._backend.queues_work():
                self._may_be_asynchronous = False
                self.note(names.NOTES, {"asynchronous": True})
        except Exception:
            return

    def begin_step(self, step: int) -> None:
        self._step_meter_tokens = self._begin_meters() if self._ready_meters else []
        if thread.id != self._step[1]:
            self._watchers.follow_this_thread()
            self._watch_for_hangs()
        if self._hang_watch is not None:
            self._hang_watch.begin_step(step)
        self._work, self._is_whole_step = {}, True
        self._scheduler.begin_step()
        self._step = (step, thread.id, self._now())

    def _watch_for_hangs(self) -> None:
        if self._hang_watch is None and self._file is not None:
            with suppress(OSError, RuntimeError):  # The process has no file or thread to spare.
                self._hang_watch = HangWatch(self._file, self._context)

    def count(self, unit: str | None, amount: float) -> None:
        self._work[unit] = self._work.get(unit, 0) + amount

    def own_mark(self, name: str, value: int) -> None:
        self._is_whole_step = False  # Each says that the step isn't as it was recorded.
        fields = {"args": {"value": value}} if value else {}
        self._other_lines.append(self._instant(name, names.DOMAIN, **fields))

    def end_step(self) -> None:
        (step, thread_id, start), end, work = self._step, self._now(), self._work
        args = f',"args":{{"step":{step}}}'
        lines = self._overlapping(names.STEP, names.DOMAIN, thread_id, start, end, args)
        self._other_lines.append(lines)
        host_values = self._scheduler.end_step() | self._gauge.sample()
        if samples := work.pop(None, 0):
            host_values["batch_samples"] = int(samples)
        if work:
            facts = {"start_ns": start, "work": work}
            self._other_lines.append(self._metadata(names.STEP_MEASUREMENT, facts, thread_id))

        def attach(values: Mapping[str, int]) -> None:
            """The host's values share the first line that a meter adds to this step."""
            self._attach(names.STEP_MEASUREMENT, thread_id, start, {**values, **host_values})
            host_values.clear()

        if host_values and not self._step_meter_tokens:
            attach({})
        while self._step_meter_tokens:
            meter, meter_token = self._step_meter_tokens.pop()
            meter.end_step(meter_token, attach)
        for meter in self._ready_meters:
            meter.collect()
        self.flush()
        if self._hang_watch is not None:
            self._hang_watch.end_step()
        if self._live.subscriptions and self._is_whole_step:
            units = {str(unit): amount for unit, amount in work.items()}
            batches = {"samples": samples} if samples else {}
            self._live.end_step(self._step, end, batches | units, self._clock())

    def _clock(self) -> str | None:
        """The clock on which the phases' times are true, if there is one."""
        if any(meter.times_device for meter in self._ready_meters):
            return "device"
        return "host" if self._may_be_asynchronous or self._syncs else None

    def flush(self) -> None:
        self._other_lines += self._watchers.take_if_due()
        self._flush(_take_all(self._ended_ranges))

    def close(self, open_ranges: Sequence[OpenRange]) -> None:
        now = self._now()
        self._scheduler.close()
        if self._hang_watch is not None:
            self._hang_watch.stop()
        figures = self._gauge.figures()
        self._other_lines += self._watchers.close()
        self._note_if_asynchronous()
        for meter in self._meters:
            meter.close()
        # Other threads run on, so a range may be both among the open ones and among the ended.
        ends: dict[tuple[Any, ...], int] = {
            (tag, step, thread_id, token if type(token) is int else token[0]): now
            for tag, step, thread_id, token in open_ranges
        }
        ended = _take_all(self._ended_ranges)
        for index in range(0, len(ended), VALUES_PER_RANGE):
            *key, end = ended[index : index + VALUES_PER_RANGE]
            ends[tuple(key)] = min(end, now)
        clipped: list[Any] = []
        for (tag, step, thread_id, start), end in ends.items():
            if start <= now:
                clipped += (tag, step, thread_id, start, end)
        if figures:
            self._other_lines.append(self._metadata(names.MACHINE, figures))
        self._flush(clipped)
        window = self._overlapping(names.WINDOW, names.DOMAIN, *self._window_start, now, "")
        self._write(window.removesuffix(",\n") + "\n]\n")
        if self._file is not None and not os.path.exists(self._path):
            log.warn_once(
                "trace gone", f"The trace {self._path} was moved or deleted during the run."
            )
        self._close_file()

    def forget_after_fork(self) -> None:
        for meter in self._meters:
            meter.forget_after_fork()
        self._watchers.release()
        if self._hang_watch is not None:
            self._hang_watch.forget_after_fork()
        self._scheduler.close()
        self._close_file()

    def _metadata(self, name: str, args: object, thread_id: int | None = None) -> str:
        return trace_lines.event_line("M", name, self._pid, thread_id or thread.id, args=args)

    def _instant(self, name: str, category: str, **fields: object) -> str:
        at = self._now() / 1000
        return trace_lines.event_line(
            "i", name, self._pid, thread.id, cat=category, ts=at, **fields
        )

    def _overlapping(
        self, name: str, category: str, thread_id: int, start: int, end: int, args: str
    ) -> str:
        return trace_lines.overlapping_range_lines(
            name, category, next(self._range_ids), self._pid, thread_id, start, end, args
        )

    def _add_line(self, line: str) -> None:
        self._other_lines.append(line)
        if len(self._other_lines) >= self._buffer_limit or self._now() > self._next_flush_at:
            self._flush_unless_busy()

    def _flush_unless_busy(self) -> None:
        """If another thread holds the lock, the buffer waits for the next flush."""
        locking.call_if_acquired(self._lock, 0, self.flush)

    def _flush(self, ranges: list[Any]) -> None:
        other_lines = _take_all(self._other_lines)
        self._next_flush_at = self._now() + _FLUSH_EVERY_NS
        if self._live.subscriptions:
            self._live.add_ranges(ranges)
        if self._file is not None:
            threads = trace_lines.thread_ids(ranges)
            thread_names = "".join(map(self._name_thread, threads - self._named_threads))
            range_lines = trace_lines.range_lines(ranges, self._pid, threads) if ranges else b""
            # A step's lines come after its ranges, so that a step which is on disk is complete.
            self._write(thread_names, range_lines, "".join(other_lines))

    def _name_thread(self, thread_id: int) -> str:
        if len(self._named_threads) >= _THREAD_NAME_LIMIT:
            self._named_threads.clear()
        self._named_threads.add(thread_id)
        matches = (each.name for each in threading.enumerate() if each.native_id == thread_id)
        return self._metadata("thread_name", {"name": next(matches, str(thread_id))}, thread_id)

    def _write(self, *parts: str | bytes) -> None:
        data = b"".join([p.encode() if isinstance(p, str) else p for p in parts if p])
        try:
            while data and self._file is not None:
                data = data[os.write(self._file, data) :]
        except OSError as error:
            self._close_file()
            log.warn_once(
                "trace",
                f"Writing {self._path} failed ({error.strerror}), so the trace ends here and the "
                "run goes on. Free some space, or set output_dir to another disk.",
            )

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                os.close(file)


def _take_all(buffer: list[Any]) -> list[Any]:
    """Empty a buffer that other threads may be adding to."""
    taken = buffer[:]
    del buffer[: len(taken)]
    return taken
