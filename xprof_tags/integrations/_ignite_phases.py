"""Follows an Ignite engine, and opens each phase between the handlers of two events."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from ignite.engine import Engine
from ignite.handlers import Checkpoint

from xprof_tags._annotate.patches import Function, Patches
from xprof_tags._base import log
from xprof_tags.integrations._framework_calls import FrameworkCalls
from xprof_tags.integrations._loop import Loop

#: After one of these events, the current iteration will not continue.
_STEP_END_EVENTS = ("EPOCH_COMPLETED", "TERMINATE_SINGLE_EPOCH", "TERMINATE", "COMPLETED")
#: The events that tell where forward and backward end in an iteration of MONAI's trainers.
_MONAI_EVENTS = {"LOSS_COMPLETED", "BACKWARD_COMPLETED"}
#: An update can't be seen if it is made by hand, or through a `step` that was looked up earlier.
_MOST_ITERATIONS_BEFORE_UPDATE = 256

#: The watcher of the outermost engine that is running on this thread.
_running: ContextVar[EngineWatcher | None] = ContextVar("xprof_tags engine", default=None)


class EngineWatcher:
    """Reports one engine's steps and phases.

    It wraps the method that fires events, so it acts before the first handler of an event and after
    the last, in whatever order they were attached.
    """

    def __init__(self, loop: Loop, engine: Any) -> None:
        self._loop = loop
        self._engine = engine
        self._monai_events_seen: set[str] = set()
        #: Whether this iteration gets `forward`, `backward` and `optimizer`, and not `iteration`.
        self._splits_iteration = False
        self._is_installed = False
        self._calls: FrameworkCalls | None = None
        #: How many of this run's iterations only accumulated gradients, and so were no steps.
        self._accumulated = 0
        self._sees_updates = True
        #: Holds a run that had begun when the engine was wrapped, as under `testing.capture()`.
        self._late_run: ExitStack | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return EngineWatcher, (self._loop, self._engine)  # A copy of the engine isn't wrapped.

    def install_if_on(self, *, is_running: bool = False) -> None:
        """Wrap the engine, for good as with a handler. `is_running` is for a run's first event."""
        if self._is_installed or not self._loop.is_on:
            return
        self._is_installed, patches = True, Patches()
        patches.wrap(self._engine, "_fire_event", self._fire_event)
        patches.around(self._engine, "run", self._run)
        if is_running:
            self._late_run = ExitStack()
            self._late_run.enter_context(self._run())

    def _end_late_run(self) -> None:
        if self._late_run is not None:
            late_run, self._late_run = self._late_run, None
            late_run.close()

    def _is_nested(self) -> bool:
        """An engine that another profiled engine runs, such as its evaluator, has no steps."""
        outer = _running.get()
        return outer is not None and outer._engine is not self._engine

    def _step(self) -> int:
        """The step of the next fetch. Ignite counts an iteration once it has its batch."""
        return int(self._engine.state.iteration) - self._accumulated

    def _awaits_update(self) -> bool:
        calls = self._calls
        return (
            calls is not None and calls.awaits_update and (self._sees_updates or calls.updates > 0)
        )

    def _end_iteration(self) -> None:
        if not self._awaits_update():
            return
        state = self._engine.state
        is_late = self._accumulated >= _MOST_ITERATIONS_BEFORE_UPDATE or (
            self._accumulated and self._accumulated + 1 == state.epoch_length
        )
        if is_late and self._calls is not None and not self._calls.updates:
            self._sees_updates = False
            self._loop.end_step(discard=True)
            log.warn_once(
                "no update",
                f"No optimizer's update was seen in the first {self._accumulated + 1} iterations, "
                "so they are left out. Until one is seen, each further iteration is a step.",
            )
        else:
            self._accumulated += 1

    def _between_steps(self, name: str) -> AbstractContextManager[None]:
        return self._loop.between_steps(name, awaits_update=self._awaits_update())

    @contextmanager
    def _run(self) -> Iterator[None]:
        if _running.get() is not None:
            yield
            return
        loop, engine = self._loop, self._engine
        patches = loop.begin_run()
        optimizers = []
        if _is_monai_trainer(engine):
            patches.wrap(engine, "prepare_batch", self._prepare_batch)
            optimizers.append(engine.optimizer)
        self._calls = loop.watch_framework("torch", optimizers, lambda: self._splits_iteration)
        self._accumulated, self._sees_updates = 0, True
        # Handlers may reach any evaluator or Checkpoint, so these two go on the classes.
        patches.wrap(Engine, "_internal_run", self._run_other_engine)
        patches.wrap(Checkpoint, "__call__", self._save)
        token = _running.set(self)
        try:
            with loop.ending_step_on_error():
                yield
        finally:
            _running.reset(token)
            loop.end_run()

    def _run_other_engine(self, run: Function, engine: Any, /, *args: Any, **kwargs: Any) -> Any:
        """An engine that a handler runs is an evaluator. One in an iteration may be anything."""
        is_from_handler = _running.get() is self and self._loop.phase is None
        evaluates = is_from_handler and engine is not self._engine and not _is_monai_trainer(engine)
        with self._between_steps("evaluate") if evaluates else nullcontext():
            return run(engine, *args, **kwargs)

    def _save(self, save: Function, /, *args: Any, **kwargs: Any) -> Any:
        with self._between_steps("checkpoint") if _running.get() is self else nullcontext():
            return save(*args, **kwargs)

    def _fire_event(self, fire: Function, event: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_nested():
            return fire(event, *args, **kwargs)
        name = getattr(event, "name", "")
        next_phase = self._before_handlers(event, name, args)
        result = fire(event, *args, **kwargs)
        if name in ("COMPLETED", "TERMINATE"):
            self._end_late_run()
        if name == "ITERATION_STARTED":
            self._splits_iteration = next_phase is None
            self._loop.begin_batch(self._step() - 1, next_phase)
        else:
            self._loop.set_phase(next_phase)
        return result

    def _before_handlers(self, event: Any, name: str, args: tuple[Any, ...]) -> str | None:
        """Close the phase that an event ends. Returns the phase that follows its handlers."""
        loop = self._loop
        if name in _MONAI_EVENTS:
            self._monai_events_seen.add(name)
        if name == "GET_BATCH_STARTED":
            loop.begin_step(self._step())
            return "data"
        if name == "ITERATION_STARTED":
            loop.begin_batch(self._step() - 1, None)
            return None if self._fires_monai_events() else "iteration"
        if name == "EXCEPTION_RAISED":
            loop.end_step(args[0] if args else None)
        elif name in _STEP_END_EVENTS:
            loop.end_step(discard=self._awaits_update())  # It is counted when its update comes.
        elif name in ("GET_BATCH_COMPLETED", "ITERATION_COMPLETED"):
            self._splits_iteration = False
            loop.set_phase(None)
            if name == "ITERATION_COMPLETED":
                self._end_iteration()
        elif name in _MONAI_EVENTS and self._splits_iteration:
            loop.set_phase(None)
            return "backward" if name == "LOSS_COMPLETED" else None
        else:
            # Any other event interrupts a phase, such as the loader's restart within `data`.
            phase = loop.phase
            if phase in ("data", "forward", "backward") and self._engine._event_handlers.get(event):
                loop.set_phase(None)
            return phase
        return None

    # MONAI's trainers

    def _fires_monai_events(self) -> bool:
        """MONAI's own iteration fires them. A user's is only trusted once it has done so."""
        if not _is_monai_trainer(self._engine):
            return False
        function = self._engine._process_function
        is_monais = getattr(function, "__module__", None) == "monai.engines.trainer"
        return is_monais or self._monai_events_seen == _MONAI_EVENTS

    def _prepare_batch(self, prepare: Function, *args: Any, **kwargs: Any) -> Any:
        batch = prepare(*args, **kwargs)
        if self._splits_iteration:
            self._loop.set_phase("forward")
        return batch


def _is_monai_trainer(engine: Any) -> bool:
    """MONAI's evaluators have no optimizer, and its GAN trainers have two under other names."""
    return hasattr(engine, "prepare_batch") and hasattr(engine, "optimizer")
