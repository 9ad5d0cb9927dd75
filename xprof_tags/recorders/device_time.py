"""Times ranges on the device, with a pair of events for each that is read later.

Recording an event only queues it, and reading one never waits, so the job runs on as it would.
"""

from __future__ import annotations

from collections import defaultdict, deque
from typing import Any, NamedTuple

from xprof_tags._base import log
from xprof_tags._base.graph_captures import Guard
from xprof_tags._base.stack import thread
from xprof_tags.backend import Backend, DeviceTimer
from xprof_tags.recorders.measurements import Attach, Meter, Note

#: The most events that exist at once. While all are in use, ranges get no device time.
EVENT_LIMIT = 8192
#: A long step, or a program with no steps, reads the finished events after this many ranges.
_COLLECT_EVERY = 256

#: Events of a forked child's parent. Destroying one would call CUDA, which a child must not do.
_inherited: list[object] = []


class _Timing(NamedTuple):
    """A range's place on the device. Both events are taken at its start."""

    device: int
    stream: Any
    start: Any
    end: Any


class DeviceTimeMeter(Meter):
    times_device = True

    def __init__(self, note: Note) -> None:
        self._training_thread: int | None = None  # unknown until a step has ended
        self._note = note
        self._timer: DeviceTimer | None = None
        self._has_failed = False
        #: For each device, the pairs of events that are free. An event belongs to one device.
        self._free: defaultdict[int, list[tuple[Any, Any]]] = defaultdict(list)
        self._all_events: list[object] = []
        self._pending: deque[tuple[_Timing, Attach]] = deque()
        self._ended_since_collect = 0

    def check_device(self, backend: Backend) -> None:
        if self._has_failed:
            return
        try:
            if self._timer is not None:
                self._timer.update_devices()
            elif (timer := backend.device_timer()) is not None:
                self._start(timer)
        except Exception as error:
            self._fail(error)

    def _start(self, timer: DeviceTimer) -> None:
        self._timer, self.is_ready = timer, True
        self._note({"device_time": True})

    def _usable_timer(self, is_safe: bool) -> DeviceTimer | None:
        """None during a graph capture, which an event call from any thread can break."""
        timer = self._timer
        return timer if is_safe and timer is not None and not timer.is_capturing() else None

    def begin(self) -> _Timing | None:
        try:
            with Guard() as is_safe:
                timer = self._usable_timer(is_safe)
                if timer is None or (place := timer.current_stream()) is None:
                    return None
                device, stream = place
                if (events := self._take_events(timer, device)) is None:
                    return None
                timer.record(events[0], stream)
            return _Timing(device, stream, *events)
        except Exception as error:
            self._fail(error)
            return None

    def _take_events(self, timer: DeviceTimer, device: int) -> tuple[Any, Any] | None:
        try:
            return self._free[device].pop()
        except IndexError:
            pass
        if len(self._all_events) >= EVENT_LIMIT:
            log.warn_once(
                "events",
                f"{EVENT_LIMIT // 2:,} ranges are waiting for the device, so further ones get no "
                "device time until it catches up. Use fewer ranges, as with a lower `depth`.",
            )
            return None
        events = timer.new_event(device), timer.new_event(device)
        self._all_events += events
        return events

    def end(self, token: _Timing, attach: Attach) -> None:
        try:
            with Guard() as is_safe:
                if (timer := self._usable_timer(is_safe)) is None:
                    self._release(token)
                    return
                timer.record(token.end, token.stream)
        except Exception as error:
            self._fail(error)
            return
        self._pending.append((token, attach))
        self._ended_since_collect += 1
        if self._ended_since_collect >= _COLLECT_EVERY and self._training_thread in (
            None,
            thread.id,
        ):
            self.collect()

    def end_step(self, token: _Timing, attach: Attach) -> None:
        self._training_thread = thread.id
        self.end(token, attach)

    def collect(self) -> None:
        self._ended_since_collect = 0
        try:
            with Guard() as is_safe:
                if (timer := self._usable_timer(is_safe)) is not None:
                    self._read_finished(timer)
        except Exception as error:
            self._fail(error)

    def _read_finished(self, timer: DeviceTimer) -> None:
        # A stream finishes its events in order, so after one unfinished event the rest can wait.
        busy_streams: set[int] = set()
        unfinished = []
        for _ in range(len(self._pending)):
            if not self._pending:  # A finaliser has collected in between.
                break
            timing, attach = waiting = self._pending.popleft()
            is_behind = id(timing.stream) in busy_streams
            elapsed = None if is_behind else timer.elapsed_ns(timing.start, timing.end)
            if elapsed is None:
                busy_streams.add(id(timing.stream))
                unfinished.append(waiting)
            else:
                attach({"device_ns": max(elapsed, 0)})
                self._release(timing)
        self._pending.extendleft(reversed(unfinished))

    def _release(self, timing: _Timing) -> None:
        self._free[timing.device].append((timing.start, timing.end))

    def _fail(self, error: Exception) -> None:
        self._has_failed = True
        self._stop()
        log.warn_once(
            "device time",
            f"Timing ranges on the device failed ({log.cause(error)}), so the trace goes on with "
            "host times only. Set `sync` to make those true, or turn `device_time` off.",
        )

    def close(self) -> None:
        self.collect()
        self._stop()
        self._free.clear()
        self._all_events.clear()

    def forget_after_fork(self) -> None:
        _inherited.extend(self._all_events)
        self._stop()

    def _stop(self) -> None:
        self._timer, self.is_ready = None, False
        self._pending.clear()
