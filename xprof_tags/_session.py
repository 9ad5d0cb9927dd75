"""One opening of the window: its hooks, its recorders and its steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from xprof_tags import _registry, recorders
from xprof_tags._base import log, names
from xprof_tags._config import Settings
from xprof_tags._hooks import Call, Hooks
from xprof_tags._ranges import Color, Handle, LiveRange, QuickRange, Range
from xprof_tags._sources import Source
from xprof_tags.backend import _overrides

if TYPE_CHECKING:
    from xprof_tags._router import Router


class Session(Source):
    """The source of live ranges. A worker's session has a `worker_clock`, and leaves CUDA alone."""

    idle = False

    def __init__(
        self,
        router: Router,
        settings: Settings,
        hooks: Hooks,
        rank: int,
        worker_clock: Callable[[], int] | None = None,
        hold_cuda_back: bool = False,
    ) -> None:
        super().__init__(router)
        self.settings = settings
        self.handles: dict[Handle, bool] = {}
        self.step: int | None = None
        self._late_step: int | None = None
        self._is_open = True
        self._holds_cuda_back = hold_cuda_back
        self._worker = worker_clock is not None
        self._sync = settings.sync and not self._worker
        self._end_step: Call | None = None
        self._stop_profiler: Call | None = None
        self._own: list[recorders.Recorder] = []
        # In this order a capture holds the whole window, whichever of the two triggers it, and
        # the recorders miss the time for which a tool blocks.
        self._rank = rank
        self.use(hooks)
        if self._worker:
            hooks.mark_own(names.WORKER)
        self._end_window = None if self._worker else hooks.start_own(names.WINDOW, rank)
        self._own = recorders.start(settings, hooks.backend, rank, worker_clock)
        self.listen()

    def use(self, hooks: Hooks) -> None:
        """Send the events from now on through `hooks`."""
        self.hooks, hooks.rank = hooks, self._rank
        self.plain, self.colored = {}, {}
        backends = {backend.name: backend for backend in (*_registry.imported(), hooks.backend)}
        self._tracers = [b.is_tracing for b in backends.values() if _overrides(b, "is_tracing")]
        self._settle()
        if not self._holds_cuda_back:
            self.start_profiler()
        for recorder in self._own:
            recorder.set_backend(hooks.backend.name)

    def start_profiler(self) -> None:
        self._holds_cuda_back = False
        if self._stop_profiler is None and not self._worker:
            self._stop_profiler = self.hooks.start_profiler()

    def listen(self) -> None:
        """Take in a change of the router's `testing.capture()` listeners."""
        self.recorder = recorders.combine([*self._own, *self.router.listeners])
        self._settle()

    def _settle(self) -> None:
        #: Whether a range must ask `admit` first. The usual one needn't, which saves a call.
        self.careful = bool(
            self._sync or self._tracers or self._late_step is not None or not self._is_open
        )
        #: Replaced whenever what a `QuickRange` relies on may have changed.
        self.state = object()

    if TYPE_CHECKING:

        def range(self, name: object, color: Color) -> LiveRange: ...

    def make(self, name: object, color: Color) -> Range:
        return LiveRange(self, name, color)

    def promote(self, live: LiveRange) -> None:
        """`live` has been used twice: from now on, hand out a quicker one in its place."""
        cache, key = self.place(live.name, live.color)
        if cache is not None and cache.get(key) is live:
            cache[key] = QuickRange(live)

    def wake(self) -> Session:
        return self

    def admit(self) -> bool:
        """Whether a range may begin now. Under `sync`, waits until it may."""
        if not self._is_open:
            return False
        for is_tracing in self._tracers:
            try:
                if is_tracing():
                    return False
            except Exception as error:
                self._tracers = [other for other in self._tracers if other is not is_tracing]
                log.warn_once(
                    "tracing",
                    f"The framework won't say when it is building a graph ({log.cause(error)}). "
                    "Keep ranges outside traced code, where they would time the tracing.",
                )
        if (step := self._late_step) is not None:
            self.begin_step(step)
        self.synchronize()
        return True

    def synchronize(self) -> None:
        if self._sync and self._is_open:
            self.hooks.synchronize()

    def join_step(self, step: int) -> None:
        """Count the rest of a step that is under way, if any range is left in it."""
        self._late_step = step
        self._settle()

    def begin_step(self, step: int) -> None:
        self.end_step()
        self.step = step
        self._end_step = self.hooks.start_own(names.STEP, step)
        if self.recorder is not None:
            self.recorder.begin_step(step)

    def end_step(self, *, empty: bool = False) -> None:
        if self._late_step is not None:
            self._late_step = None
            self._settle()
        end, self._end_step, self.step = self._end_step, None, None
        if end is None:
            return
        try:
            self.synchronize()
        finally:
            if empty:
                self.hooks.mark_own(names.EMPTY_FETCH)
            end()
            if self.recorder is not None:
                self.recorder.end_step(empty)

    def close(self) -> None:
        try:
            self.end_step()
        finally:
            self._is_open = False
            self._settle()
            for handle in reversed(list(self.handles)):
                handle.end()
            if (own := recorders.combine(self._own)) is not None:
                own.close()
            for end in (self._end_window, self._stop_profiler):
                if end is not None:
                    end()

    def disown(self) -> None:
        """After a fork: all that is open is the parent's to finish."""
        self._is_open = False
        self._settle()
        self.handles.clear()
        for recorder in self._own:
            recorder.disown()
