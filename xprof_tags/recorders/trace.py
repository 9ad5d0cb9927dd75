"""The built-in trace: Chrome trace events, one a line, appended to one file for each window.

The format allows the closing `]` to be missing, so a killed process leaves a file that opens.
"""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

from xprof_tags._base import locking, log, names, stack
from xprof_tags._base.names import Tag
from xprof_tags._base.stack import thread
from xprof_tags.backend import Backend
from xprof_tags.recorders import trace_lines
from xprof_tags.recorders.base import OpenRange, Recorder, RecorderContext
from xprof_tags.recorders.hangs import HangWatch
from xprof_tags.recorders.live_metrics import LiveMetrics
from xprof_tags.recorders.machine import MachineGauge, SchedulerClock
from xprof_tags.recorders.measurements import MakeMeter, Meter
from xprof_tags.recorders.step_sorter import Listener, Step, StepSorter
from xprof_tags.recorders.trace_lines import VALUES_PER_RANGE, metadata_line
from xprof_tags.recorders.trace_writer import TraceWriter, take_all
from xprof_tags.recorders.watchers import Watcher, Watchers

_BUFFER_LIMIT = 1024 * VALUES_PER_RANGE
_FLUSH_EVERY_NS = 1_000_000_000
#: A push that is never popped makes the stack grow with every step.
_MOST_OPEN_RANGES = 32


class TraceRecorder(Recorder):
    """Steps and `close` come with the library's lock held. Ranges and marks never wait for it."""

    def __init__(
        self,
        context: RecorderContext,
        meters: Sequence[MakeMeter] = (),
        watchers: Sequence[type[Watcher]] = (),
    ) -> None:
        in_worker = context.worker_clock is not None
        self._context, self._backend, self._pid = context, context.backend, os.getpid()
        self._now = context.worker_clock or time.perf_counter_ns
        header = context.header(time.time_ns() - time.perf_counter_ns())
        self._out = TraceWriter(context, header, time.perf_counter_ns())
        # Workers are killed without notice, so they write each range at once.
        self._buffer_limit = 1 if in_worker else _BUFFER_LIMIT
        self._ended_ranges: list[Any] = []
        self._next_flush_at = 0
        self._range_ids = itertools.count(1)
        self._step, self._step_thread = Step(0, 0), 0
        self._is_closing = False
        self._live = LiveMetrics(context.subscriptions, self._true_clock)
        listeners: list[Listener] = [self._out.totals] * self._out.has_totals
        self._sorter = StepSorter([*listeners, self._live], self._open_ranges)
        if self._out.has_totals:
            self._sorter.follow(context.training_thread)
        self._hang_watch: HangWatch | None = None
        self._watchers = Watchers(watchers, context)
        self._window_start = (thread.id, time.perf_counter_ns())
        self._gauge = MachineGauge()
        self._scheduler = SchedulerClock()
        self._meters = [make(self._out.add_notes) for make in meters]
        self._ready_meters: list[Meter] = []
        self._step_meter_tokens: list[tuple[Meter, Any]] = []
        self._may_be_asynchronous = not in_worker

    # Ranges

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

    def _open_ranges(self, thread_id: int) -> list[tuple[Tag, int]]:
        """The tag and the start of each range that is open on a thread."""
        found = []
        for _, tag, _, _, token in stack.all_stacks.get(thread_id, [])[-_MOST_OPEN_RANGES:]:
            if type(token) is list and self.position is not None:
                token = token[self.position]
            # Another token is of a range that began in an earlier window.
            if type(start := _start_of(token)) is int and start >= self._window_start[1]:
                found.append((tag, start))
        return found

    def begin_overlapping(self, tag: Tag, step: int | None) -> tuple[int, int]:
        return thread.id, self._now()

    def end_overlapping(self, tag: Tag, step: int | None, token: tuple[int, int]) -> None:
        now, args = self._now(), trace_lines.color_args(tag)
        self._sorter.add_overlapping(tag, *token, now)
        self._add_line(self._overlapping(tag.label(step), "user", *token, now, args))

    def mark(self, tag: Tag, step: int | None) -> None:
        fields = {} if tag.color is None else {"args": {"color": f"#{tag.color:06X}"}}
        self._add_line(self._instant(tag.label(step), "user", **fields))

    # Measurements and notes

    def _begin_meters(self) -> list[tuple[Meter, Any]]:
        meters = self._ready_meters
        return [(meter, token) for meter in meters if (token := meter.begin()) is not None]

    def _attach(self, name: str, thread_id: int, start: int, values: Mapping[str, int]) -> None:
        line = trace_lines.measurement_line(name, self._pid, thread_id, start, values)
        self._out.late_lines.append((start, line))
        self._sorter.add_device_time(start, values, of_step=name == names.STEP_MEASUREMENT)
        if "memory_peak_bytes" in values:
            self._out.peak_at = self._now()

    def set_backend(self, backend: Backend) -> None:
        self._backend = backend
        self._watchers.set_backend(backend)
        self._out.set_backend(backend.name)

    def note(self, name: str, facts: Mapping[str, object]) -> None:
        if name == names.NOTES:
            self._out.add_notes(facts)
        elif name == names.WAIT:
            self._step.device_wait_ns += cast(int, facts["end_ns"]) - cast(int, facts["start_ns"])
            self._out.lines.append(metadata_line(name, facts))
        else:
            self._out.add_lasting(name, facts)
        self._flush_if_due()

    def check_device(self) -> None:
        for meter in self._meters:
            meter.check_device(self._backend)
        self._ready_meters = [meter for meter in self._meters if meter.is_ready]
        self._note_if_asynchronous()

    def _note_if_asynchronous(self) -> None:
        """Tell the report if the host times leave out queued work that nothing else has timed."""
        if not self._may_be_asynchronous or self._times_device():
            return
        try:
            queues_work = self._backend.queues_work()
        except Exception:
            return
        if queues_work:
            self._may_be_asynchronous = False
            self._out.add_notes({"asynchronous": True})

    def _times_device(self) -> bool:
        return any(meter.times_device and meter.is_ready for meter in self._ready_meters)

    def _true_clock(self) -> str | None:
        """The clock on which the phases' times are true, if there is one."""
        if self._times_device():
            return "device"
        return "host" if self._may_be_asynchronous or self._out.notes.get("sync") else None

    # Steps

    def begin_step(self, step: int) -> None:
        self._step_meter_tokens = self._begin_meters() if self._ready_meters else []
        if thread.id != self._step_thread:
            self._step_thread = thread.id
            self._watchers.follow_this_thread()
            self._watch_for_hangs()
        if self._hang_watch is not None:
            self._hang_watch.begin_step(step)
        self._step = Step(step, 0)
        self._scheduler.begin_step()
        self._step.start = self._now()
        if self._out.has_totals or self._context.subscriptions:
            self._sorter.follow(thread.id)
            self._sorter.begin_step(self._step)

    def _watch_for_hangs(self) -> None:
        def write(line: str) -> None:
            self._out.write_while_stuck(line, self._now())

        if self._hang_watch is None and self._out.file.is_open:
            with suppress(RuntimeError):  # The process has no thread to spare.
                self._hang_watch = HangWatch(self._context, self._open_ranges, write)

    def count(self, unit: str | None, amount: float) -> None:
        if unit is None:
            self._step.batch_samples += amount
        else:
            self._step.work[unit] = self._step.work.get(unit, 0) + amount

    def own_mark(self, name: str, value: int) -> None:
        self._step.marks[name] = value
        fields = {"args": {"value": value}} if value else {}
        self._out.lines.append(self._instant(name, names.DOMAIN, **fields))

    def will_close(self) -> None:
        self._is_closing = True

    def end_step(self) -> None:
        end, step, thread_id = self._now(), self._step, self._step_thread
        start, args = step.start, f',"args":{{"step":{step.number}}}'
        values = self._scheduler.end_step() | self._gauge.sample()
        step.run_queue_ns = values.get("run_queue_ns", 0)
        ranges = take_all(self._ended_ranges)
        self._sorter.add_ranges(ranges)
        self._sorter.end_step(end, is_last=self._is_closing, times_device=self._times_device())

        lines = self._out.lines
        lines.append(self._overlapping(names.STEP, names.DOMAIN, thread_id, start, end, args))
        if step.batch_samples > 0:
            values["batch_samples"] = int(step.batch_samples)
        if self._out.totals.restarts:
            values["restarts"] = self._out.totals.restarts
        if values:
            name = names.STEP_MEASUREMENT
            lines.append(trace_lines.measurement_line(name, self._pid, thread_id, start, values))
        if step.work:
            facts = {"start_ns": start, "work": step.work}
            lines.append(metadata_line(names.STEP_MEASUREMENT, facts, thread_id))
        while self._step_meter_tokens:
            meter, token = self._step_meter_tokens.pop()
            meter.end_step(token, partial(self._attach, names.STEP_MEASUREMENT, thread_id, start))
        for meter in self._ready_meters:
            meter.collect()
        self._write(ranges, end)
        if self._hang_watch is not None:
            self._hang_watch.end_step()
        self._live.call_back()

    # Writing

    def flush(self) -> None:
        now, ranges = self._now(), take_all(self._ended_ranges)
        self._sorter.add_ranges(ranges)
        self._write(ranges, now)

    def _write(self, ranges: list[Any], now: int) -> None:
        """`ranges` are all that have ended by `now`."""
        self._next_flush_at = now + _FLUSH_EVERY_NS
        self._out.late_lines += self._watchers.take_if_due()
        self._out.write(ranges, self._pid)
        self._out.keep_up(now, self._sorter.catch_up, in_step=self._sorter.step is not None)

    def _add_line(self, line: str) -> None:
        self._out.lines.append(line)
        self._flush_if_due()

    def _flush_if_due(self) -> None:
        if len(self._out.lines) >= self._buffer_limit or self._now() > self._next_flush_at:
            self._flush_unless_busy()

    def _flush_unless_busy(self) -> None:
        """If another thread holds the lock, the buffer waits for the next flush."""
        locking.call_if_acquired(self._context.lock, 0, self.flush)

    def close(self, open_ranges: Sequence[OpenRange]) -> None:
        now, out = self._now(), self._out
        self._scheduler.close()
        if self._hang_watch is not None:
            self._hang_watch.stop()
        if figures := self._gauge.figures():
            out.lines.append(metadata_line(names.MACHINE, figures))
        out.late_lines += self._watchers.close()
        self._note_if_asynchronous()
        for meter in self._meters:
            meter.close()
        ranges = _clip(take_all(self._ended_ranges), open_ranges, now)
        self._sorter.add_ranges(ranges)
        self._sorter.catch_up(all_have_ended=True)
        out.write(ranges, self._pid)
        out.write_totals(now)
        window = self._overlapping(names.WINDOW, names.DOMAIN, *self._window_start, now, "")
        out.file.write((window.removesuffix(",\n") + "\n]\n").encode())
        if out.file.is_open and not os.path.exists(out.path):
            log.warn_once(
                "trace gone", f"The trace {out.path} was moved or deleted during the run."
            )
        out.file.close()

    def forget_after_fork(self) -> None:
        for meter in self._meters:
            meter.forget_after_fork()
        self._watchers.release()
        self._scheduler.close()
        self._out.file.forget_after_fork()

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


def _start_of(token: Any) -> Any:
    return token[0] if type(token) is tuple else token


def _clip(ended: list[Any], open_ranges: Sequence[OpenRange], now: int) -> list[Any]:
    """Return the ended ranges and the open ones as a flat buffer. None ends after `now`."""
    # Other threads run on, so a range may be both among the open ones and among the ended.
    ends: dict[tuple[Any, ...], int] = {
        (tag, step, thread_id, _start_of(token)): now for tag, step, thread_id, token in open_ranges
    }
    for index in range(0, len(ended), VALUES_PER_RANGE):
        *key, end = ended[index : index + VALUES_PER_RANGE]
        ends[tuple(key)] = min(end, now)
    return [value for key, end in ends.items() if key[-1] <= now for value in (*key, end)]
