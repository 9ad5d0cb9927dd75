"""Profiles PyTorch Ignite's engines, including MONAI's trainers. It needs Ignite 0.4.2 or later.

`ProfilerHandler` reports steps and phases. The other handlers add single ranges and marks, and
have the same names and arguments as MONAI's NVTX handlers.

They close their ranges when the data runs out, on `terminate()` and on an exception. They have
`attach`, but not `depth` or MONAI's other methods.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import xprof_tags
from xprof_tags import Profiler
from xprof_tags._runtime.windows import WINDOWS
from xprof_tags.integrations._loop import Loop
from xprof_tags.integrations._requirements import check_version, requires_package

_OLDEST = "0.4.2"

with requires_package("pytorch-ignite", _OLDEST):
    from ignite import __version__
    from ignite.engine import Events

    from xprof_tags.integrations._ignite_phases import EngineWatcher

check_version("pytorch-ignite", __version__, _OLDEST)

__all__ = ["MarkHandler", "ProfilerHandler", "RangeHandler", "RangePopHandler", "RangePushHandler"]

#: The short names that `RangeHandler` accepts, and the prefix of each one's pair of events.
_EVENT_PREFIXES = {
    "": "",
    "ENGINE": "",
    "EPOCH": "EPOCH_",
    "ITERATION": "ITERATION_",
    "BATCH": "GET_BATCH_",
}
#: A range that opens at one of these events belongs to the current iteration.
_ITERATION_EVENT_NAMES = ("GET_BATCH_STARTED", "GET_BATCH_COMPLETED", "ITERATION_STARTED")
#: After one of these, the current iteration will not continue.
_EPOCH_END_EVENTS = (Events.EPOCH_COMPLETED, Events.TERMINATE_SINGLE_EPOCH, Events.TERMINATE)


def _add_handler(engine: Any, event: Any, action: Callable[..., None], *arguments: object) -> None:
    """Call `action(*arguments)` whenever the engine fires `event`.

    The handler is not a closure, so a deep copy of the engine gets one that acts on the copy. It
    doesn't take the engine, for which Ignite would store a weak reference that can't be pickled.
    """
    try:
        engine.add_event_handler(event, functools.partial(_handle, action, arguments))
    except ValueError:  # Ignite passes this event's handlers an exception, or `iter_counter`.
        engine.add_event_handler(event, functools.partial(_handle_with_value, action, arguments))


def _handle(action: Callable[..., None], arguments: Any, /, **details: Any) -> None:
    action(*arguments)


def _handle_with_value(action: Callable[..., None], arguments: Any, iter_counter: object) -> None:
    action(*arguments)


def _resolve_event(event: Any) -> Any:
    """Look up an event's name in `Events`. Anything other than a string is returned as it is."""
    if not isinstance(event, str):
        return event
    try:
        return Events[event.upper()]
    except KeyError:
        names = ", ".join(Events.__members__)
        raise ValueError(f"{event!r} is not an Ignite event. Use one of {names}.") from None


class _Ranges:
    """Tracks the ranges that handlers have open on one engine.

    Ignite skips the closing events when the data runs out, or when the run is terminated or
    fails. This class closes the ranges that would otherwise stay open.
    """

    def __init__(self, engine: Any) -> None:
        #: The handler that opened each range, outermost first. It is None for a `RangePushHandler`.
        self._open: list[object] = []
        #: How many ranges were open when the current iteration began. None between iterations.
        self._outside: int | None = None
        _add_handler(engine, Events.ITERATION_COMPLETED, self._iteration_completed)
        for event in _EPOCH_END_EVENTS:
            _add_handler(engine, event, self._close_unfinished_iteration)
        self._engine, self._is_wrapped = engine, False
        self._wrap_run_if_on()
        _add_handler(engine, Events.STARTED, self._wrap_run_if_on)

    def _wrap_run_if_on(self) -> None:
        """`run` is wrapped because a handler for EXCEPTION_RAISED would swallow the exception."""
        if not self._is_wrapped and WINDOWS.is_or_would_be_on():
            self._is_wrapped, engine = True, self._engine
            run = functools.partial(self._run_and_close, engine.run)
            engine.run = functools.update_wrapper(run, engine.run, updated=())

    def _run_and_close(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return run(*args, **kwargs)
        finally:
            self._outside = None
            self._close_to_depth(0)

    @staticmethod
    def for_engine(engine: Any) -> _Ranges:
        """Return the engine's tracker, which all its handlers share."""
        if "_xprof_tags" not in vars(engine):
            engine._xprof_tags = _Ranges(engine)
        ranges: _Ranges = engine._xprof_tags
        return ranges

    def push(self, owner: object, msg: str, event: Any) -> None:
        if self._outside is None and event.name in _ITERATION_EVENT_NAMES:
            self._outside = len(self._open)
        xprof_tags.range_push(msg)
        self._open.append(owner)

    def pop(self, owner: object) -> None:
        """Close `owner`'s newest range, if it has one, and all ranges opened since."""
        depths = [depth for depth, other in enumerate(self._open) if other is owner]
        if depths:
            self._close_to_depth(depths[-1])

    def _close_to_depth(self, depth: int) -> None:
        while len(self._open) > depth:
            self._open.pop()
            xprof_tags.range_pop()

    def _iteration_completed(self) -> None:
        self._outside = None

    def _close_unfinished_iteration(self) -> None:
        depth, self._outside = self._outside, None
        if depth is not None:
            self._close_to_depth(depth)


class ProfilerHandler:
    """Reports an Ignite engine's steps and phases to a profiler.

    A step is one of the engine's iterations, or those that accumulate into one update. Steps are
    numbered from 0, and each iteration has the phases `data` and `iteration`.
    MONAI's trainers fire more events, so they get `forward`, `backward` and `optimizer` in place
    of `iteration`. An evaluator that a handler runs is tagged `evaluate`, and a `Checkpoint`
    handler `checkpoint`; both are outside the steps. Other handlers get no tag, whether they were
    attached before this one or after it.

    The evaluator needs nothing attached. MONAI's `CheckpointSaver` is `checkpoint` too. The first
    epoch's workers start before the first step, with no tag.

    MONAI's `zero_grad` is part of `forward`. Its GAN trainers always get `iteration`, as does an
    iteration function of your own until it has fired `LOSS_COMPLETED` and `BACKWARD_COMPLETED`.

    Args:
        profiler: The profiler to report to. The default is a new `Profiler()`, which takes its
            settings from the environment and the config file.

    Example:
        >>> from ignite.engine import Engine
        >>> from xprof_tags import Profiler
        >>> from xprof_tags.integrations.ignite import ProfilerHandler
        >>> engine = Engine(lambda engine, batch: batch)
        >>> ProfilerHandler(Profiler(start_step=10, stop_step=20)).attach(engine)
        >>> state = engine.run(range(100))
    """

    def __init__(self, profiler: Profiler | None = None) -> None:
        self._loop = Loop(profiler)

    def attach(self, engine: Any) -> None:
        """Add this handler to an engine.

        Args:
            engine: An Ignite `Engine`, or one of MONAI's trainers or evaluators.

        Example:
            >>> from ignite.engine import Engine
            >>> from xprof_tags.integrations.ignite import ProfilerHandler
            >>> ProfilerHandler().attach(Engine(lambda engine, batch: batch))
        """
        watcher = EngineWatcher(self._loop, engine)
        watcher.install_if_on()
        if not self._loop.is_on:
            _add_handler(
                engine, Events.STARTED, functools.partial(watcher.install_if_on, is_running=True)
            )


class RangeHandler:
    """Opens a range at one event and closes it at another.

    Args:
        events: The opening and the closing event, as members of Ignite's `Events` or as their
            names. It can also be `"ENGINE"`, `"EPOCH"`, `"ITERATION"` or `"BATCH"`, for a range
            around each run, epoch, iteration or fetch of a batch. Letter case does not matter.
        msg: The range's name. The default is `events` if that is a string, and otherwise the two
            events' names joined by a slash.

    Raises:
        ValueError: If `events` is neither a pair of Ignite events nor one of the four short names.

    Example:
        >>> from ignite.engine import Engine
        >>> from xprof_tags import testing
        >>> from xprof_tags.integrations.ignite import RangeHandler
        >>> engine = Engine(lambda engine, batch: batch)
        >>> RangeHandler("ITERATION", "train").attach(engine)
        >>> with testing.capture() as records:
        ...     state = engine.run([1, 2])
        >>> [record.name for record in records]
        ['train', 'train']
    """

    def __init__(self, events: str | Sequence[Any], msg: str | None = None) -> None:
        pair = list(events) if isinstance(events, list | tuple) else [events]
        if len(pair) == 1 and isinstance(pair[0], str) and pair[0].upper() in _EVENT_PREFIXES:
            prefix = _EVENT_PREFIXES[pair[0].upper()]
            pair = [f"{prefix}STARTED", f"{prefix}COMPLETED"]
        if len(pair) != 2:
            raise ValueError(
                "events must be a pair of Ignite events, or one of 'ENGINE', 'EPOCH', 'ITERATION' "
                f"and 'BATCH', but it is {events!r}."
            )
        self.events = tuple(map(_resolve_event, pair))
        if isinstance(events, str):
            default_msg = events
        else:
            default_msg = "/".join(event.name for event in self.events)
        self.msg = default_msg if msg is None else msg

    def attach(self, engine: Any) -> None:
        """Add this handler to an engine.

        Args:
            engine: An Ignite `Engine`, or one of MONAI's trainers or evaluators.

        Example:
            >>> from ignite.engine import Engine
            >>> from xprof_tags.integrations.ignite import RangeHandler
            >>> RangeHandler("EPOCH").attach(Engine(lambda engine, batch: batch))
        """
        ranges = _Ranges.for_engine(engine)
        _add_handler(engine, self.events[0], self._push, ranges)
        _add_handler(engine, self.events[1], ranges.pop, self)

    def _push(self, ranges: _Ranges) -> None:
        ranges.pop(self)  # The previous range is still open if its closing event was skipped.
        ranges.push(self, self.msg, self.events[0])


class _EventHandler:
    """The base class of the handlers that take one event and a name."""

    def __init__(self, event: Any, msg: str | None = None) -> None:
        self.event = _resolve_event(event)
        self.msg = self.event.name if msg is None else msg


class RangePushHandler(_EventHandler):
    """Opens a range at an event, for a `RangePopHandler` to close.

    Args:
        event: A member of Ignite's `Events`, or its name in any letter case.
        msg: The range's name. The default is the event's name.

    Raises:
        ValueError: If `event` is a string that names no Ignite event.

    Example:
        >>> from ignite.engine import Engine
        >>> from xprof_tags import testing
        >>> from xprof_tags.integrations.ignite import RangePopHandler, RangePushHandler
        >>> engine = Engine(lambda engine, batch: batch)
        >>> RangePushHandler("EPOCH_STARTED", "epoch").attach(engine)
        >>> RangePopHandler("EPOCH_COMPLETED").attach(engine)
        >>> with testing.capture() as records:
        ...     state = engine.run([1, 2])
        >>> [record.name for record in records]
        ['epoch']
    """

    def attach(self, engine: Any) -> None:
        """Add this handler to an engine.

        Args:
            engine: An Ignite `Engine`, or one of MONAI's trainers or evaluators.

        Example:
            >>> from ignite.engine import Engine
            >>> from xprof_tags.integrations.ignite import RangePushHandler
            >>> RangePushHandler("STARTED").attach(Engine(lambda engine, batch: batch))
        """
        ranges = _Ranges.for_engine(engine)
        _add_handler(engine, self.event, ranges.push, None, self.msg, self.event)


class RangePopHandler:
    """Closes, at an event, the newest range that a `RangePushHandler` opened on the same engine.

    Args:
        event: A member of Ignite's `Events`, or its name in any letter case.

    Raises:
        ValueError: If `event` is a string that names no Ignite event.

    Example:
        >>> from ignite.engine import Engine
        >>> from xprof_tags import testing
        >>> from xprof_tags.integrations.ignite import RangePopHandler, RangePushHandler
        >>> engine = Engine(lambda engine, batch: batch)
        >>> RangePushHandler("EPOCH_STARTED", "epoch").attach(engine)
        >>> RangePopHandler("EPOCH_COMPLETED").attach(engine)
        >>> with testing.capture() as records:
        ...     state = engine.run([1, 2])
        >>> [record.name for record in records]
        ['epoch']
    """

    def __init__(self, event: Any) -> None:
        self.event = _resolve_event(event)

    def attach(self, engine: Any) -> None:
        """Add this handler to an engine.

        Args:
            engine: An Ignite `Engine`, or one of MONAI's trainers or evaluators.

        Example:
            >>> from ignite.engine import Engine
            >>> from xprof_tags.integrations.ignite import RangePopHandler
            >>> RangePopHandler("COMPLETED").attach(Engine(lambda engine, batch: batch))
        """
        ranges = _Ranges.for_engine(engine)
        _add_handler(engine, self.event, ranges.pop, None)


class MarkHandler(_EventHandler):
    """Puts a mark on the timeline at an event.

    Args:
        event: A member of Ignite's `Events`, or its name in any letter case.
        msg: The mark's name. The default is the event's name.

    Raises:
        ValueError: If `event` is a string that names no Ignite event.

    Example:
        >>> from ignite.engine import Engine
        >>> from xprof_tags.integrations.ignite import MarkHandler
        >>> engine = Engine(lambda engine, batch: batch)
        >>> MarkHandler("EPOCH_COMPLETED", "epoch done").attach(engine)
        >>> state = engine.run([1, 2])
    """

    def attach(self, engine: Any) -> None:
        """Add this handler to an engine.

        Args:
            engine: An Ignite `Engine`, or one of MONAI's trainers or evaluators.

        Example:
            >>> from ignite.engine import Engine
            >>> from xprof_tags.integrations.ignite import MarkHandler
            >>> MarkHandler("EPOCH_STARTED").attach(Engine(lambda engine, batch: batch))
        """
        _add_handler(engine, self.event, xprof_tags.mark, self.msg)
