"""`ProfilerHandler().attach(trainer)`, and handlers with the names and arguments of MONAI's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import xprof_tags
from xprof_tags import Profiler
from xprof_tags.integrations._loop import Loop, needs

with needs("pytorch-ignite"):
    from ignite.engine import Events

__all__ = ["MarkHandler", "ProfilerHandler", "RangeHandler", "RangePopHandler", "RangePushHandler"]

_PAIRS = {"": "", "ENGINE": "", "EPOCH": "EPOCH_", "ITERATION": "ITERATION_", "BATCH": "GET_BATCH_"}
#: The phase that follows each event of MONAI's trainers.
_MONAI_PHASES = {
    "LOSS_COMPLETED": "backward",
    "BACKWARD_COMPLETED": "optimizer",
    "MODEL_COMPLETED": None,
}
_IN_ITERATION = ("GET_BATCH_STARTED", "GET_BATCH_COMPLETED", "ITERATION_STARTED")


def _on(engine: Any, event: Any, action: Callable[[], None]) -> None:
    engine.add_event_handler(event, lambda *args, **kwargs: action())


class _Ranges:
    """The ranges that handlers have open on one engine, whose closing events may never come."""

    def __init__(self, engine: Any) -> None:
        self._open: list[object] = []  # their owners
        #: How many were open when the iteration under way began.
        self._outside: int | None = None
        _on(engine, Events.ITERATION_COMPLETED, self._iteration_completed)
        for event in (Events.EPOCH_COMPLETED, Events.TERMINATE_SINGLE_EPOCH, Events.TERMINATE):
            _on(engine, event, self._drop_iteration)
        self.at_end: list[Callable[[], None]] = []
        run = engine.run

        # No handler for EXCEPTION_RAISED: with one, the engine would stop raising.
        @functools.wraps(run)
        def run_and_close(*args: Any, **kwargs: Any) -> Any:
            try:
                return run(*args, **kwargs)
            finally:
                self._outside = None
                self._close_to(0)
                for finish in self.at_end:
                    finish()

        engine.run = run_and_close

    @staticmethod
    def of(engine: Any) -> _Ranges:
        if "_xprof_tags" not in vars(engine):
            engine._xprof_tags = _Ranges(engine)
        ranges: _Ranges = engine._xprof_tags
        return ranges

    def push(self, owner: object, msg: str, event: Any) -> None:
        if self._outside is None and event.name in _IN_ITERATION:
            self._outside = len(self._open)
        xprof_tags.range_push(msg)
        self._open.append(owner)

    def pop(self, owner: object) -> None:
        """Close `owner`'s newest range, if it has one, and those opened since."""
        places = [i for i, other in enumerate(self._open) if other is owner]
        if places:
            self._close_to(places[-1])

    def _close_to(self, depth: int) -> None:
        while len(self._open) > depth:
            self._open.pop()
            xprof_tags.range_pop()

    def _iteration_completed(self) -> None:
        self._outside = None

    def _drop_iteration(self) -> None:
        depth, self._outside = self._outside, None
        if depth is not None:
            self._close_to(depth)


class ProfilerHandler:
    """Steps are `state.iteration` from 0, with `data` and `iteration`.

    MONAI's trainers have more events, and get `forward`, `backward` and `optimizer` instead.
    """

    def __init__(self, profiler: Profiler | None = None) -> None:
        self._loop = Loop(profiler)

    def attach(self, engine: Any) -> None:
        loop, on = self._loop, functools.partial(_on, engine)
        phases = [e for e in engine._allowed_events if getattr(e, "name", "") in _MONAI_PHASES]

        def has_phases() -> bool:  # MONAI's evaluators have those events too, but no optimizer.
            return bool(phases) and hasattr(engine, "optimizer")

        def started() -> None:
            loop.work(engine.state.iteration - 1, "forward" if has_phases() else "iteration")

        def passed(event: Any) -> None:
            if has_phases():
                loop.phase(_MONAI_PHASES[event.name])

        def completed() -> None:
            loop.phase(None)
            if (
                engine.state.epoch_length
                and engine.state.iteration % engine.state.epoch_length == 0
            ):
                loop.rest()  # now, since the handlers for the epoch's end may validate

        on(Events.GET_BATCH_STARTED, lambda: loop.fetch(engine.state.iteration))
        on(Events.GET_BATCH_COMPLETED, lambda: loop.phase(None))
        on(Events.ITERATION_STARTED, started)
        for event in phases:
            on(event, functools.partial(passed, event))
        on(Events.ITERATION_COMPLETED, completed)
        for event in (Events.EPOCH_COMPLETED, Events.TERMINATE_SINGLE_EPOCH, Events.TERMINATE):
            on(event, loop.rest)
        _Ranges.of(engine).at_end.append(loop.rest)


def _event(event: Any) -> Any:
    if not isinstance(event, str):
        return event
    try:
        return Events[event.upper()]
    except KeyError:
        names = ", ".join(Events.__members__)
        raise ValueError(f"{event!r} is no event of Ignite's. Use one of {names}.") from None


class RangeHandler:
    """A range between two events, or around an `ENGINE`, `EPOCH`, `ITERATION` or `BATCH`."""

    def __init__(self, events: str | Sequence[Any], msg: str | None = None) -> None:
        given = list(events) if isinstance(events, list | tuple) else [events]
        if len(given) == 1 and isinstance(given[0], str) and given[0].upper() in _PAIRS:
            given = [_PAIRS[given[0].upper()] + edge for edge in ("STARTED", "COMPLETED")]
        if len(given) != 2:
            raise ValueError(
                f"events must be two events, or ENGINE, EPOCH, ITERATION or BATCH, not {events!r}."
            )
        self.events = tuple(map(_event, given))
        default = events if isinstance(events, str) else "/".join(e.name for e in self.events)
        self.msg = default if msg is None else msg

    def attach(self, engine: Any) -> None:
        ranges = _Ranges.of(engine)

        def push() -> None:
            ranges.pop(self)  # in case the closing event was skipped
            ranges.push(self, self.msg, self.events[0])

        _on(engine, self.events[0], push)
        _on(engine, self.events[1], lambda: ranges.pop(self))


class _EventHandler:
    def __init__(self, event: Any, msg: str | None = None) -> None:
        self.event = _event(event)
        self.msg = self.event.name if msg is None else msg


class RangePushHandler(_EventHandler):
    """Opens a range at an event."""

    def attach(self, engine: Any) -> None:
        ranges = _Ranges.of(engine)
        _on(engine, self.event, lambda: ranges.push(None, self.msg, self.event))


class RangePopHandler:
    """Closes the newest range of a `RangePushHandler` at an event."""

    def __init__(self, event: Any) -> None:
        self.event = _event(event)

    def attach(self, engine: Any) -> None:
        ranges = _Ranges.of(engine)
        _on(engine, self.event, lambda: ranges.pop(None))


class MarkHandler(_EventHandler):
    """Marks an event."""

    def attach(self, engine: Any) -> None:
        _on(engine, self.event, lambda: xprof_tags.mark(self.msg))
