"""What `range()` returns: a context manager that is also a decorator."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, cast

from xprof_tags import _stack, colors
from xprof_tags._base import log, names
from xprof_tags._hooks import NOWHERE, Call, Hook, finish
from xprof_tags._stack import Entry, thread

if TYPE_CHECKING:
    from xprof_tags._router import Router
    from xprof_tags._session import Session

T = TypeVar("T")
Color = int | str | None
_new = object.__new__

# One range object serves all tasks, so each task keeps its own handles.
_awaiting: ContextVar[tuple[tuple[Range, Handle | None], ...]] = ContextVar("ranges", default=())
_UNROUTED: tuple[Hook, Call] = (Hook("", NOWHERE.prepare, NOWHERE.end, problem="unrouted"), tuple)


class Range:
    """A range that records nothing as a `with` block. As a decorator it decides at each call."""

    __slots__ = ("color", "name", "router")

    def __init__(self, router: Router, name: object, color: Color) -> None:
        self.router = router
        self.name = name
        self.color = color

    if TYPE_CHECKING:

        def __enter__(self) -> None: ...
        def __exit__(self, kind: object, error: object, traceback: object) -> None: ...

    else:
        # C callables that take these arguments and return something false. They save two
        # Python frames, which is half the cost of an idle block.
        __enter__ = type(None)
        __exit__ = "".format

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        pass

    def __call__(self, obj: T) -> T:
        from xprof_tags._objects import annotate

        return cast(T, annotate(obj, self.router, self.name, self.color))

    def __reduce__(self) -> tuple[Any, ...]:
        return DeferredRange, (self.router, self.name, self.color)

    def push(self) -> None:
        _stack.skip(_stack.PUSHED)

    def start(self) -> Handle | None:
        return None

    def mark(self) -> None:
        pass


class _AsyncRange(Range):
    """Gives `async with` start/end ranges, so that tasks which interleave get true durations."""

    __slots__ = ()

    async def __aenter__(self) -> None:
        _awaiting.set((*_awaiting.get(), (self, self.start())))

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        entries = _awaiting.get()
        for index in reversed(range(len(entries))):
            owner, handle = entries[index]
            if owner is self:
                _awaiting.set(entries[:index] + entries[index + 1 :])
                if handle is not None:
                    handle.end()
                return
        log.warn_once(
            "task",
            "An `async with` range ended in another task than it began in, so it stays open "
            "until the window closes. Use range_start() and range_end() to cross tasks.",
        )


class DeferredRange(_AsyncRange):
    """A range whose first use opens the window.

    `range()` itself mustn't: it may be decorating a function before the framework is imported.
    """

    __slots__ = ()

    def _resolve(self) -> Range:
        session = self.router.source.wake()
        return (session or self.router.shut).range(self.name, self.color)

    def __enter__(self) -> None:
        found = self._resolve()
        if isinstance(found, LiveRange):
            found.begin(self)
        else:
            _stack.skip(self)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _stack.pop(self, unwinding=kind is not None)

    def push(self) -> None:
        self._resolve().push()

    def start(self) -> Handle | None:
        return self._resolve().start()

    def mark(self) -> None:
        self._resolve().mark()


class LiveRange(_AsyncRange):
    """A range in an open window. It holds nothing of one call, so threads can share it."""

    __slots__ = ("label", "rgb", "route", "session", "stem", "step")

    def __init__(self, session: Session, name: object, color: Color) -> None:
        self.router = session.router
        self.name = name
        self.color = color
        self.session = session
        self.step: int | None = None
        self.stem = self.label = "(unnamed)" if name is None else names.text(name)
        self.rgb = None if color is None else colors._parse(color)
        if self.rgb is None and session.settings.auto_color:
            self.rgb = colors.for_name(self.stem)
        self.route = _UNROUTED

    def at(self, step: int) -> LiveRange:
        """This range as the tag of a step."""
        tag = _new(LiveRange)
        tag.router, tag.name, tag.color = self.router, self.name, self.color
        tag.session, tag.stem, tag.rgb = self.session, self.stem, self.rgb
        tag.step, tag.label, tag.route = step, f"Iter-{step}-{self.stem}", _UNROUTED
        return tag

    def begin(self, owner: object = None) -> None:
        """Open the range on this thread, until `owner`, or else this object, closes it."""
        session = self.session
        if session.careful and not session.admit():
            _stack.skip(owner or self)
            return
        hook, push = self.route
        if hook.problem is None:
            try:
                push()
            except Exception as error:
                hook.fail(error)
                hook = self._reroute()
            if not session.careful:
                session.promote(self)
        elif session.hooks.no_ranges:
            hook, _ = self.route = NOWHERE, tuple
        else:
            hook = self._reroute()
        recorder = session.recorder
        token = None if recorder is None else recorder.begin(self)
        thread.stack.append((owner or self, self, hook, recorder, token))

    __enter__ = begin

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        stack = thread.stack
        if stack and stack[-1][1] is self is stack[-1][0]:
            self.end(stack.pop())
        else:
            _stack.pop(self, unwinding=kind is not None)

    def _reroute(self) -> Hook:
        hook, push, _ = self.session.hooks.emit("range", self)
        self.route = hook, push
        self.session.hooks.no_ranges = hook is NOWHERE
        return hook

    def push(self) -> None:
        self.begin(_stack.PUSHED)

    def end(self, entry: Entry) -> None:
        """Undo what made `entry`, which has left the stack."""
        _, _, hook, recorder, token = entry
        try:
            if self.session.careful:
                self.session.synchronize()
        finally:
            if recorder is not None:
                recorder.end(self, token)
            try:
                hook.end()
            except Exception as failure:
                self.session.hooks.pop_failed(hook, failure)

    def start(self) -> Handle | None:
        return Handle(self) if self.session.admit() else None

    def mark(self) -> None:
        session = self.session
        if session.admit():
            session.hooks.emit("mark", self)
            if (recorder := session.recorder) is not None:
                recorder.mark(self)


class QuickRange(LiveRange):
    """A range that is used again and again. It does what its base does, in less time.

    Its methods are closures over all that is known by now. When any of that changes, they hand
    over to the base's.
    """

    __slots__ = ("__enter__", "__exit__", "push")

    def __init__(self, live: LiveRange) -> None:
        for field in (*Range.__slots__, *LiveRange.__slots__):
            setattr(self, field, getattr(live, field))
        session, (hook, push) = live.session, live.route
        state, recorder, pop = session.state, session.recorder, hook.end
        begin, end = (None, None) if recorder is None else recorder.bound_to(self)

        def opener(owner: object) -> Call:
            unrecorded: Entry = (owner, self, hook, None, None)

            def enter() -> None:
                if session.state is not state or hook.problem is not None:
                    return self.begin(owner)
                try:
                    push()
                except Exception as error:
                    hook.fail(error)
                    return self.begin(owner)
                return thread.stack.append(
                    unrecorded if begin is None else (owner, self, hook, recorder, begin())
                )

            return enter

        def leave(kind: object, error: object, traceback: object) -> None:
            stack = thread.stack
            if not stack or session.state is not state or hook.problem is not None:
                return _stack.pop(self, unwinding=kind is not None)
            entry = stack[-1]
            if entry[0] is not self or entry[1] is None:
                return _stack.pop(self, unwinding=kind is not None)
            del stack[-1]
            if end is not None:
                end(entry[4])
            try:
                pop()
            except Exception as failure:
                session.hooks.pop_failed(hook, failure)
            return None

        methods = (opener(self), leave, opener(_stack.PUSHED))
        for field, method in zip(QuickRange.__slots__, methods, strict=True):
            setattr(self, field, method)


class Handle:
    """A started range, which any thread may end, once."""

    __slots__ = ("_hook", "_id", "_live", "_recorder", "_token")

    def __init__(self, live: LiveRange) -> None:
        self._live, session = live, live.session
        self._hook, _, self._id = session.hooks.emit("start/end range", live)
        self._recorder = recorder = session.recorder
        self._token = None if recorder is None else recorder.start(live)
        session.handles[self] = True

    def end(self) -> None:
        session = self._live.session
        if session.handles.pop(self, False):
            try:
                session.synchronize()
            finally:
                if self._recorder is not None:
                    self._recorder.finish(self._live, self._token)
                finish(self._hook, self._id)
