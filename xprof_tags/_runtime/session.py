"""One opening of the window: its emitters, its recorders and its steps."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Protocol

from xprof_tags import recorders
from xprof_tags._base import environment, locking, log, names, stack
from xprof_tags._base.names import Tag
from xprof_tags._nvtx.emitter import Call, do_nothing
from xprof_tags._nvtx.emitters import Emitters
from xprof_tags._runtime import device, nsys_trigger, waits
from xprof_tags._runtime.device import CudaProfiler, StartRule
from xprof_tags._runtime.failure import FailureFinder
from xprof_tags._runtime.window import Step
from xprof_tags._settings import registry
from xprof_tags._settings.config import Settings
from xprof_tags.backend import _overrides
from xprof_tags.recorders.base import OpenRange, Recorder, RecorderContext

_LOOK_FOR_DEVICE_EVERY_NS = 1_000_000


class Listener(Protocol):
    """Is told of ranges as they begin, for `testing.capture()`."""

    def range_began(self, tag: Tag, tag_step: int | None, running_step: int | None) -> None: ...
    def step_began(self) -> None: ...
    def step_was_discarded(self) -> None: ...


class Session:
    """The router makes a session when the window opens, and closes it when the window shuts.

    A worker's session has a `worker_clock` in its context. It has no steps, and leaves CUDA alone.
    """

    def __init__(
        self, settings: Settings, emitters: Emitters, context: RecorderContext, rule: StartRule
    ) -> None:
        self.settings = settings
        self.recorder: Recorder | None = None
        self._rank = context.rank
        self._lock = context.lock
        self._in_worker = context.worker_clock is not None
        self._is_open = True
        #: Whether ranges wait for the device: all with `sync`, and else those of a few steps.
        self.syncs = settings.sync and not self._in_worker
        self._step_count = 0
        self._listeners: Sequence[Listener] = ()
        #: Set by automatic tagging. It says whether a range would repeat the one around it.
        self.is_repeat: Callable[[Tag], bool] | None = None
        self._open_handles: dict[Handle, tuple[Tag, int | None, object, Call]] = {}
        self._step: Step | None = None
        #: A step that was under way when the window opened. It counts if a range is left in it.
        self._step_to_join: Step | None = None
        self._end_step_range: Call = do_nothing
        self._end_window_range: Call = do_nothing
        self._end_nsys_trigger: Call = do_nothing
        self._cuda_profiler = CudaProfiler()
        self.failures = FailureFinder()
        self._has_failed = False
        self.is_exiting = False
        self._stepping_thread: int | None = None
        #: Set by the router. It has `auto` look again for a framework.
        self.recheck_backend: Call = do_nothing
        #: A program with no steps looks for a device as its ranges begin, until it finds one.
        self._looks_for_device = False
        self._next_look_at = 0
        self.use(emitters)
        # In this order, a tool's capture holds the whole window whichever event triggers it, and
        # the recorders miss the time for which the tool blocks.
        self.set_cuda_profiler_rule(rule)
        if self._in_worker:
            emitters.own_mark(names.WORKER, self._rank)
        else:
            self._end_nsys_trigger = nsys_trigger.start(emitters, self._rank)
            self._end_window_range = emitters.start_own_range(names.WINDOW, self._rank, self._rank)
        self.recorder = recorders.start(settings, context)
        self._may_sample = self.recorder is not None and not self._in_worker
        self._note_sync()
        needs_device = self.recorder is not None or rule is StartRule.ONCE_CUDA_IS_UP
        self._looks_for_device = needs_device and not self._in_worker
        self._update_needs_checks()

    def use(self, emitters: Emitters) -> None:
        """Send events through `emitters`. They change if a framework is imported mid-window."""
        self.emitters = emitters
        # A program may trace graphs in one framework while it emits through another's hooks.
        frameworks = registry.backends_in_use(with_plugins=False)
        backends = {backend.name: backend for backend in (*frameworks, emitters.backend)}
        device.watch_graph_captures(backends.values())
        self._tracing_checks = [
            backend.is_tracing for backend in backends.values() if _overrides(backend, "is_tracing")
        ]
        self._update_needs_checks()
        if self.recorder is not None:
            self.recorder.set_backend(emitters.backend)

    def set_listeners(self, listeners: Sequence[Listener]) -> None:
        self._listeners = listeners
        self._update_needs_checks()

    def set_repeat_check(self, is_repeat: Callable[[Tag], bool] | None) -> None:
        self.is_repeat = is_repeat
        self._update_needs_checks()

    # The device

    def set_cuda_profiler_rule(self, rule: StartRule) -> None:
        self._cuda_profiler.rule = rule
        self._cuda_profiler.start_if_due(self.emitters)

    def _look_for_device(self) -> None:
        self._next_look_at = time.perf_counter_ns() + _LOOK_FOR_DEVICE_EVERY_NS
        if self._is_open:
            if self.emitters.backend.name == registry.NO_FRAMEWORK:
                self.recheck_backend()
            self._check_device()
        self._looks_for_device = not device.uses_gpu(self.emitters.backend)
        self._update_needs_checks()

    def _check_device(self) -> None:
        self._cuda_profiler.start_if_due(self.emitters)
        if self.recorder is not None:
            self.recorder.check_device()

    def synchronize(self) -> None:
        """Wait for the device, if ranges do that now."""
        if not (self.syncs and self._is_open):
            return
        if self.settings.sync:
            consequence = "`sync` is off and ranges show only the time to queue their work"
            if not device.wait(self.emitters.backend, consequence):
                self.syncs = False
                self._note_sync()
        elif stack.thread.id == self._stepping_thread:
            self._wait_and_note()

    def _wait_and_note(self) -> None:
        start = time.perf_counter_ns()
        consequence = "ranges show only the time to queue their work"
        if not device.wait(self.emitters.backend, consequence, only_stream=True):
            self.syncs = self._may_sample = False
        elif self.recorder is not None:
            end = time.perf_counter_ns()
            self.recorder.note(names.WAIT, {"start_ns": start, "end_ns": end})

    def _needs_waits(self) -> bool:
        return self._may_sample and waits.are_needed(self.settings, self.emitters.backend)

    def _note_sync(self) -> None:
        if self.settings.sync and self.recorder is not None:
            self.recorder.note(names.NOTES, {"sync": self.syncs})

    # Ranges

    def _update_needs_checks(self) -> None:
        #: Whether a range must call `admit` first. The usual one needn't, which saves time.
        self.needs_checks = (
            not self._is_open
            or self._looks_for_device
            or self.is_repeat is not None
            or bool(self.syncs or self._tracing_checks or self._listeners or self._step_to_join)
        )

    def admit(self, tag: Tag | None, step: int | None) -> bool:
        """Whether a range, or with no `tag` a mark, may begin. With `sync`, it also waits."""
        if not self._is_open or (tag and self.is_repeat and self.is_repeat(tag)):
            return False
        for is_tracing in self._tracing_checks:
            try:
                if is_tracing():
                    return False
            except Exception as error:
                self._drop_tracing_check(is_tracing, error)
        if self._step_to_join is not None:
            self._join_step()
        if self._looks_for_device and time.perf_counter_ns() >= self._next_look_at:
            locking.call_if_acquired(self._lock, 0, self._look_for_device)
        if self.syncs:
            self.synchronize()
        if tag is not None:
            for listener in self._listeners:
                listener.range_began(tag, step, self._step.number if self._step else None)
        return True

    def _drop_tracing_check(self, check: Callable[[], bool], error: Exception) -> None:
        self._tracing_checks = [other for other in self._tracing_checks if other is not check]
        log.warn_once(
            "tracing",
            f"Asking the framework whether it is building a graph failed ({log.cause(error)}). "
            "Keep ranges outside traced code, where they would time the tracing.",
        )

    def start_range(self, tag: Tag, step: int | None) -> Handle | None:
        """Begin a range that may overlap others."""
        if not self.admit(tag, step):
            return None
        end_nvtx_range = self.emitters.start_range(tag, step)
        token = None if self.recorder is None else self.recorder.begin_overlapping(tag, step)
        handle = Handle(self)
        self._open_handles[handle] = (tag, step, token, end_nvtx_range)
        return handle

    def end_handle(self, handle: Handle) -> None:
        if (started := self._open_handles.pop(handle, None)) is None:
            return
        tag, step, token, end_nvtx_range = started
        try:
            self.synchronize()
        finally:
            if self.recorder is not None:
                self.recorder.end_overlapping(tag, step, token)
            end_nvtx_range()

    def mark(self, tag: Tag, step: int | None) -> None:
        if self.admit(None, step):
            self.emitters.mark(tag, step)
            if self.recorder is not None:
                self.recorder.mark(tag, step)

    # Steps

    def follow_step(self, step: Step | None, *, is_under_way: bool = False) -> None:
        """Make `step` the running one, and end the one before."""
        if step is (self._step_to_join or self._step):
            return
        self._step_to_join = None
        try:
            self._end_step()
        finally:
            if is_under_way:
                self._step_to_join = step
            elif step is not None:
                self._begin_step(step)
            self._update_needs_checks()

    def count(self, unit: str | None, amount: float) -> None:
        if self._step is not None and self.recorder is not None:
            self.recorder.count(unit, amount)

    def _join_step(self) -> None:
        with self._lock:
            step, self._step_to_join = self._step_to_join, None
            if step is not None:
                self._begin_step(step)
            self._update_needs_checks()

    def _begin_step(self, step: Step) -> None:
        self._stepping_thread = stack.thread.id
        self._looks_for_device = False
        self._check_device()
        self.failures.forget()
        if self._step_count == 0 and self._needs_waits():
            self._wait_and_note()  # The work from before the window is no part of its steps.
        self._step = step  # Only now, as that wait may raise an error of the queued work.
        self._end_step_range = self.emitters.start_own_range(names.STEP, self._rank, step.number)
        if self.recorder is not None:
            self.recorder.begin_step(step.number)
        for listener in self._listeners:
            listener.step_began()
        if waits.is_due(self._step_count) and self._needs_waits():
            self.syncs = True
            self.synchronize()

    def _end_step(self) -> None:
        step, self._step = self._step, None
        if step is None:
            return
        try:
            self.synchronize()
        finally:
            self.syncs &= self.settings.sync
            self._step_count += not step.discarded
            for name, value in step.marks():
                if self.recorder is not None:
                    self.recorder.own_mark(name, value)
                self.emitters.own_mark(name, self._rank, value or None)
            if step.discarded:
                for listener in self._listeners:
                    listener.step_was_discarded()
            end, self._end_step_range = self._end_step_range, do_nothing
            end()
            if self.recorder is not None:
                self.recorder.end_step()

    # The end

    def error_leaves_range(self, error: object, tag: Tag, tag_step: int | None) -> None:
        if isinstance(error, Exception) and not isinstance(error, StopIteration):
            self.failures.note(error, tag, self._step.number if self._step else tag_step)

    def error_ends_run(self, error: BaseException) -> None:
        """Call it before the ranges that are still open are ended."""
        self._has_failed = True
        self.syncs = False
        if self.recorder is not None:
            self.recorder.note(names.NOTES, {"interrupted": True})
        if isinstance(error, Exception) and self.recorder is not None:
            facts = self.failures.describe(error, self._step.number if self._step else None)
            self.recorder.note(names.ERROR, facts)

    def close(self) -> None:
        try:
            if self.recorder is not None:
                self.recorder.will_close()
            self.follow_step(None)
        finally:
            self._is_open = False
            self._update_needs_checks()
            for handle in reversed(list(self._open_handles)):
                handle.end()
            try:
                self._wait_for_last_kernels()
            finally:
                if self.recorder is not None:
                    self.recorder.close(self._open_ranges())
                self._end_window_range()
                self._cuda_profiler.stop()
                self._end_nsys_trigger()

    def _wait_for_last_kernels(self) -> None:
        backend = self.emitters.backend
        # After a failure, the device may be stuck in a collective that will never finish.
        if self._in_worker or self._has_failed:
            return
        is_in_use = device.is_in_use(backend)
        has_sampled = self._step_count > waits.FIRST_STEP and self._needs_waits()
        if not (is_in_use or has_sampled):
            return
        if self.is_exiting:  # The program may have caught its exception, and then called exit.
            if device.wait_briefly(backend) or self.failures.has_seen_one():
                return
        elif self._stepping_thread not in (None, stack.thread.id):
            return  # That thread may be capturing a graph, which a wait would break.
        if has_sampled:
            self._wait_and_note()  # It shows when the last steps' work ended.
        # Such a backend's wait may raise the program's own errors, so only a tool is worth it.
        if is_in_use and (not backend.deferred_errors or environment.tool_attached()):
            device.wait(backend, "the window's last kernels may be missing")

    def _open_ranges(self) -> list[OpenRange]:
        return [
            OpenRange(tag, step, thread_id, token)
            for thread_id, entries in list(stack.all_stacks.items())
            for _, tag, step, _, token in entries[::-1]
            if tag is not None and tag.session is self
        ]

    def forget_after_fork(self) -> None:
        """In a forked child, leave all that is open for the parent to finish."""
        self._is_open = False
        self._update_needs_checks()
        self._open_handles.clear()
        if self.recorder is not None:
            self.recorder.forget_after_fork()


class Handle:
    """What `range_start` returns. Any thread may end it, and a second end does nothing."""

    __slots__ = ("_session",)

    def __init__(self, session: Session) -> None:
        self._session = session

    def end(self) -> None:
        self._session.end_handle(self)
