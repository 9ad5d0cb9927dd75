"""What `range()` returns: a context manager that is also a decorator.

There are three classes with one interface. `Range` records nothing, `LiveRange` records in an open
window, and `DeferredRange` opens the window when it is first entered. None holds the state of a
single use, so threads and tasks can share them.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, cast

from xprof_tags import colors
from xprof_tags._annotate import objects
from xprof_tags._annotate.sources import Color, OpensRange, RangeSource
from xprof_tags._base import log, names, stack
from xprof_tags._base.names import Tag
from xprof_tags._base.pickling import stored_in_pickles
from xprof_tags._base.stack import thread
from xprof_tags._nvtx.emitter import Emitter, Push, do_nothing
from xprof_tags._runtime import closing
from xprof_tags._runtime.session import Handle, Session

T = TypeVar("T")

#: Each task's open `async with` ranges, and their handles.
_async_ranges: ContextVar[tuple[tuple[Range, Handle | None], ...]]
_async_ranges = ContextVar("xprof_tags ranges", default=())
_NOT_CHOSEN = Emitter("", lambda: do_nothing, do_nothing, problem="no emitter has been chosen yet")


#: The router that made a range, and the name and colour as the user gave them.
Origin = tuple[RangeSource, object, Color]


class Range:
    """A range that records nothing as a `with` block. As a decorator, it decides at each call."""

    __slots__ = ("__weakref__", "origin")

    def __init__(self, origin: Origin) -> None:
        self.origin = origin

    if TYPE_CHECKING:

        def __enter__(self) -> None: ...
        def __exit__(self, kind: Any, error: object, traceback: object) -> None: ...

    else:
        # Two empty Python methods would add half to the cost of a block when profiling is off.
        __enter__ = __exit__ = do_nothing

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        pass

    def __call__(self, obj: T) -> T:
        return cast(T, objects.annotate(obj, *self.origin))

    def __reduce__(self) -> tuple[Any, ...]:
        return DeferredRange, self.origin

    def push(self, owner: object) -> None:
        """Open the range on this thread, until `closing.close_range(owner)`."""
        stack.push_placeholder(owner)

    def start(self) -> Handle | None:
        """Open the range so that it may overlap others, until its handle is ended."""
        return None

    def mark(self) -> None:
        pass


class _RecordingRange(Range):
    """Gives `async with` a start/end range, so that tasks which interleave get true durations."""

    __slots__ = ()

    async def __aenter__(self) -> None:
        _async_ranges.set((*_async_ranges.get(), (self, self.start())))

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        entries = _async_ranges.get()
        for index in reversed(range(len(entries))):
            owner, handle = entries[index]
            if owner is self:
                _async_ranges.set(entries[:index] + entries[index + 1 :])
                if handle is not None:
                    handle.end()
                return
        log.warn_once(
            "task",
            "An `async with` range ended in another task than it began in, so it stays open "
            "until the window closes. Use range_start() and range_end() to cross tasks.",
        )

    __exit__ = closing.close_range


@stored_in_pickles
class DeferredRange(_RecordingRange):
    """A range whose first use opens the window.

    `range()` itself must not open it, as it may be decorating a function before the framework has
    been imported.
    """

    __slots__ = ()

    def __init__(self, router: RangeSource, name: object, color: Color) -> None:
        super().__init__((router, name, color))

    def _resolve(self) -> OpensRange:
        router, name, color = self.origin
        return router.range_now(name, color)

    def __enter__(self) -> None:
        self.push(self)

    def push(self, owner: object) -> None:
        self._resolve().push(owner)

    def start(self) -> Handle | None:
        return self._resolve().start()

    def mark(self) -> None:
        self._resolve().mark()


class LiveTag(Tag):
    """A name and colour in an open window, with the emitter that was chosen for it."""

    __slots__ = ("emit", "emitter", "origin", "session")

    def __init__(self, session: Session, origin: Origin) -> None:
        _, name, color = self.origin = origin
        text = "(unnamed)" if name is None else names.text(name)
        parsed = colors._parse(color)
        if parsed is None and session.settings.auto_color:
            parsed = colors.for_name(text)
        super().__init__(text, parsed)
        self.session = session
        self.emitter = _NOT_CHOSEN
        self.emit: Push = do_nothing

    def choose_emitter(self, step: int | None) -> tuple[Emitter, Push]:
        emitter, emit = self.session.emitters.prepare_push(self, step)
        if step is None or not emitter.binds_name:
            self.emit, self.emitter = emit, emitter
        return emitter, emit


class LiveRange(_RecordingRange):
    """A range in an open window. `step` is the step in a `profile_tag`'s name, or None."""

    __slots__ = ("label", "step", "tag")

    def __init__(self, tag: LiveTag, step: int | None, label: str) -> None:
        self.origin = tag.origin
        self.tag = tag
        self.step = step
        self.label = label

    def push(self, owner: object = None) -> None:
        tag = self.tag
        session, emitter, emit = tag.session, tag.emitter, tag.emit
        step = self.step
        if session.needs_checks and not session.admit(tag, step):
            stack.push_placeholder(owner or self)
            return
        if emitter.problem is not None:
            emitter, emit = tag.choose_emitter(step)
        token = None if session.recorder is None else session.recorder.begin(tag, step)
        # The entry comes first, so that a KeyboardInterrupt can't leave a push without one.
        thread.stack.append((owner or self, tag, step, emitter, token))
        try:
            emit(self.label)
        except Exception as error:
            emitter.fail(error)
            emitter = session.emitters.push_with_fallback(tag, step)
            thread.stack[-1] = (owner or self, tag, step, emitter, token)

    __enter__ = push

    def start(self) -> Handle | None:
        return self.tag.session.start_range(self.tag, self.step)

    def mark(self) -> None:
        self.tag.session.mark(self.tag, self.step)
