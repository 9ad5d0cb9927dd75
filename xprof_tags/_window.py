"""The state machine that opens and closes one profiler's capture window."""

from __future__ import annotations

import sys
import threading
from typing import TYPE_CHECKING

from xprof_tags import _registry
from xprof_tags._base import environment, log, run_journal
from xprof_tags._config import Settings
from xprof_tags._hooks import Hooks
from xprof_tags._session import Session
from xprof_tags.backend import Backend

if TYPE_CHECKING:
    from xprof_tags._profiler import Profiler
    from xprof_tags._router import Router

_INFINITY = float("inf")
_NEVER = (_INFINITY, _INFINITY)


class Window:
    """Open while the step is within `bounds`, which `start()` widens and `stop()` empties."""

    def __init__(
        self, router: Router, settings: Settings, *, on: bool, backend: Backend | None = None
    ) -> None:
        self.settings = settings
        self.on = on
        self.closed = False
        self.owner: Profiler | None = None
        self.session: Session | None = None
        self.step: int | None = None
        self.has_opened = False
        #: Until `profile_setup` is first called, the steps of tags move the window.
        self.follows_tags = True
        self._router = router
        self._lock = threading.RLock()
        self._named_backend = backend
        self._hooks: Hooks | None = None
        self._in_step = False
        self._skipped_rank = False
        start, stop = settings.start_step, settings.stop_step
        self._stop = _INFINITY if stop is None else stop
        self._start = _INFINITY if start == "manual" else start or -_INFINITY
        self.bounds: tuple[float, float] = (self._start, self._stop)

    @property
    def waiting(self) -> bool:
        """Whether the first range will open the window."""
        unused = self.step is None and not self.has_opened and not self._skipped_rank
        return self.on and unused and self.bounds[0] <= 0 < self.bounds[1]

    @property
    def hooks(self) -> Hooks:
        """The hooks in use, or those that would be if the window opened now."""
        return self._hooks or Hooks(self._named_backend or _registry.auto())

    def backend_name(self) -> str:
        if self.on or self.has_opened:
            return self.hooks.backend.name
        if self.settings.backend != "auto":
            return self.settings.backend
        imported = (name for name in _registry.FRAMEWORKS if name in sys.modules)
        return next(imported, _registry.NO_FRAMEWORK)  # without loading one, as it is off

    def wake(self) -> None:
        with self._lock:
            if self.waiting:
                self._open(hold_cuda_back=self._router.starts_cuda_by_hand)
                self._router.refresh()

    def move(self, step: int) -> None:
        """Begin `step`, and open or close the window for it."""
        with self._lock:
            previous, session = self.step, self.session
            if not self.on or (step == previous and self._in_step):
                return
            self.step, self._in_step = step, True
            if previous is not None and step < previous and self.bounds == _NEVER:
                self.bounds = (self._start, self._stop)  # a new pass lifts a stop()
            low, high = self.bounds
            if low <= step < high:
                if session is None:
                    self._open()
                else:
                    self._adopt_framework(session)
            elif session is not None:
                self.bounds = (self._start, self._stop)
                self._shut()
            if step >= high and previous is None:
                log.warn_once(
                    "past",
                    f"The run starts at step {step}, past its window ({self.describe()}), so no "
                    "step is captured. Steps count from where a run resumes: raise the bounds.",
                )
            elif previous is not None and previous < low < high <= step:
                log.warn_once(
                    "jump",
                    f"The run went from step {previous} to {step}, over its window "
                    f"({self.describe()}), so nothing was captured. Widen the window.",
                )
            if self.session is not None:
                self.session.begin_step(step)
            if self.session is not session or previous is None:
                self._router.refresh()

    def end_step(self, step: int | None, *, empty: bool = False) -> None:
        with self._lock:
            if step == self.step and self._in_step:
                self._in_step = False
                if self.session is not None:
                    self.session.end_step(empty=empty)

    def start(self) -> None:
        with self._lock:
            if self.session is not None:
                self.session.start_profiler()
                return
            if not self.on:
                return
            late = self.step is not None and self.step >= self._stop
            self.bounds = (-_INFINITY, _INFINITY if late else self._stop)
            session = self._open()
            if session is not None and self._in_step and self.step is not None:
                session.join_step(self.step)
            self._router.refresh()

    def stop(self) -> None:
        with self._lock:
            self.bounds = _NEVER
            self._shut()
            self._router.refresh()

    def close(self) -> None:
        with self._lock:
            self.on, self.closed = False, True
            self.stop()

    def reset(self, *, on: bool) -> None:
        """Forget all that has happened, without finishing it."""
        self.on = on
        self.session = self.step = self._hooks = None
        self.has_opened = self._in_step = self._skipped_rank = False
        self.follows_tags = True
        self.bounds = (self._start, self._stop)
        self._lock = threading.RLock()  # after a fork, the old one may be held for good

    def explain_if_empty(self) -> None:
        passed = self.step is not None and self.step >= self._stop > self._start
        if not self.on or self.has_opened or self._skipped_rank or passed or not self.rank_wanted():
            return
        if self.settings.start_step == "manual":
            why = "start_step is 'manual', and start() was never called"
        elif self._start >= self._stop or self._stop == 0:
            why = "it holds no step. stop_step is the first step after the window: raise it"
        elif self.step is not None:
            why = f"the run ended at step {self.step}. Lower start_step"
        elif self._start > 0:
            why = "no step was reported. Call profile_setup(step), or loop over steps()"
        else:
            why = "no annotation ran in this process"
        log.warn_once("empty", f"The window ({self.describe()}) never opened: {why}.")

    def describe(self) -> str:
        start, stop = self.settings.start_step, self.settings.stop_step
        first = "start()" if start == "manual" else f"step {start or 0}"
        return f"from {first} " + ("on" if stop is None else f"until before step {stop}")

    def rank(self) -> int:
        try:
            known = self.hooks.backend.rank()
        except Exception:
            known = None
        return environment.rank() if known is None else known

    def rank_wanted(self) -> bool:
        spans = self.settings.ranks
        return spans is None or any(self.rank() in span for span in spans)

    def _open(self, *, hold_cuda_back: bool = False) -> Session | None:
        if self._skipped_rank or not self.rank_wanted():
            self._skipped_rank = True
            return None
        if self._hooks is None or self._lacks_framework():
            self._hooks = None
            self._hooks = self.hooks
        log.info(f"The window opens{self._when()}, with the {self._hooks.backend.name} backend.")
        rank = self.rank()
        self.session = Session(self._router, self.settings, self._hooks, rank, None, hold_cuda_back)
        self.has_opened = True
        run_journal.note(run_journal.OPENED, rank)
        return self.session

    def _shut(self) -> None:
        session, self.session = self.session, None
        if session is not None:
            self._router.refresh()  # first, so that other threads stop beginning ranges
            session.close()
            log.info(f"The window closes{self._when()}.")

    def _lacks_framework(self) -> bool:
        """Whether `auto` found no framework, and one has been imported since."""
        return (
            self._named_backend is None
            and self.hooks.backend.name == _registry.NO_FRAMEWORK
            and not sys.modules.keys().isdisjoint(_registry.FRAMEWORKS)
        )

    def _adopt_framework(self, session: Session) -> None:
        if self._lacks_framework():
            self._named_backend = _registry.auto()
            self._hooks = Hooks(self._named_backend)
            session.use(self._hooks)

    def _when(self) -> str:
        return "" if self.step is None else f" at step {self.step}"
