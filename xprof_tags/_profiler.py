"""The `Profiler`, and the calls that it shares with the module."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex, TypeVar, cast

from xprof_tags import _compilers, _stack
from xprof_tags._base import environment, log
from xprof_tags._config import Settings, resolve
from xprof_tags._ranges import Color, Handle, Range
from xprof_tags._router import MUTE, ROUTER, Router, whole
from xprof_tags._stack import PUSHED, SKIPPED_PUSH, pop, thread
from xprof_tags._window import Window

if TYPE_CHECKING:
    from xprof_tags._layers import LayerTags

T = TypeVar("T")


class Annotations:
    """The calls that need no settings. Each asks the compile guard before it reads any state."""

    def __init__(self, router: Router) -> None:
        self._router = router

    def range(self, name: object = None, color: Color = None) -> Range:
        """A range, for `with`, for `async with` or as a decorator."""
        if _compilers.compiling():
            return _compilers.null(name)  # type: ignore[no-any-return]
        source = self._router.source
        try:
            found = source.plain.get(name) if color is None else source.colored.get((name, color))
        except Exception:  # unhashable
            found = None
        if found is not None:
            return found
        if type(name) is FunctionType:  # `@range` without its brackets
            return source.range(None, color)(name)  # type: ignore[return-value]
        return source.range(name, color)

    def range_push(self, name: object, color: Color = None) -> None:
        """Open a range on this thread, until `range_pop()`."""
        if not _compilers.compiling():
            source = self._router.source
            if source.idle:
                thread.stack.append(SKIPPED_PUSH)
            else:
                source.range(name, color).push()

    def range_pop(self) -> None:
        """Close this thread's newest pushed range."""
        if not _compilers.compiling():
            stack = thread.stack
            if stack and stack[-1] is SKIPPED_PUSH:
                del stack[-1]
            elif stack and stack[-1][0] is PUSHED and (live := stack[-1][1]) is not None:
                live.end(stack.pop())
            else:
                pop(PUSHED)

    def range_start(self, name: object, color: Color = None) -> object:
        """Open a range that may overlap others. Returns the handle for `range_end()`."""
        if _compilers.compiling():
            return None
        return self._router.source.range(name, color).start()

    def range_end(self, handle: object) -> None:
        """Close a range from `range_start()`, on any thread."""
        if _compilers.compiling() or handle is None:
            return
        if isinstance(handle, Handle):
            handle.end()
        else:
            log.warn_once("handle", "range_end() takes what range_start() returned.")

    def mark(self, name: object, color: Color = None) -> None:
        """Mark an instant."""
        if not _compilers.compiling():
            self._router.source.range(name, color).mark()

    def annotate(
        self,
        obj: T,
        name: object = None,
        *,
        color: Color = None,
        methods: str | Iterable[str] | None = None,
        recursive: bool = False,
    ) -> T:
        """`obj` with a range around each call. Always use the return value.

        That is a function's or a layer's call, an optimizer's `step`, a dataset's `__getitem__`,
        or else the `methods`. `recursive` goes into lists and Compose-like chains.
        """
        if _compilers.compiling():
            return obj
        from xprof_tags._objects import annotate

        return cast(T, annotate(obj, self._router, name, color, methods, recursive))

    def annotate_layers(
        self, model: object, *, depth: int | None = None, backward: bool = False
    ) -> LayerTags:
        """Tag each layer down to `depth` with its dotted name, until the result's `remove()`."""
        from xprof_tags._layers import LayerTags

        return LayerTags(model, self._router, depth, backward)


#: The module-level calls. They go to whichever profiler is current at each call.
current = Annotations(ROUTER)


class Profiler(Annotations):
    """Annotates a training loop, and captures a window of its steps.

    A setting that isn't given here comes from the environment, then from `xprof_tags.toml`.
    A wrong one raises `ConfigError`. After that, nothing raises.
    """

    def __init__(
        self,
        *,
        enabled: bool | str | None = None,
        start_step: int | str | None = None,
        stop_step: int | str | None = None,
        backend: str | None = None,
        record: str | Iterable[str] | None = None,
        output_dir: str | os.PathLike[str] | None = None,
        ranks: int | str | Iterable[int] | None = None,
        auto_color: bool | str | None = None,
        operators: bool | str | None = None,
        sync: bool | str | None = None,
        **unknown: NoReturn,
    ) -> None:
        settings, origins = resolve(
            {
                "enabled": enabled,
                "start_step": start_step,
                "stop_step": stop_step,
                "backend": backend,
                "record": record,
                "output_dir": output_dir,
                "ranks": ranks,
                "auto_color": auto_color,
                "operators": operators,
                "sync": sync,
                **unknown,
            }
        )
        self._window = ROUTER.make_window(settings, origins.get("backend"))
        self._window.owner = self
        self._last_setup: int | None = None
        self._next_step = 0
        super().__init__(ROUTER if ROUTER.install(self._window) else MUTE)

    def profile_setup(self, step: SupportsIndex) -> bool:
        """Start `step` and move the window. True when the script may stop.

        That is on the first step past the window, and only if `enabled` was set to true. Neither
        `ranks` nor an attached tool changes the answer: a rank that left alone would hang the job.
        """
        if _compilers.compiling():
            return False
        window = self._window
        if window.settings.enabled is False or (number := whole(step)) is None:
            return False
        previous, self._last_setup = self._last_setup, number
        self._begin_step(number)
        stop = window.settings.stop_step
        if not window.settings.enabled or stop is None or previous is None:
            return False
        return previous < stop <= number

    def _begin_step(self, step: int) -> None:
        window = self._window
        self._next_step = step + 1
        if window.on:
            if window.follows_tags:
                window.follows_tags = False
                ROUTER.lead()
                ROUTER.refresh()
            window.move(step)
        elif window.closed and window.settings.enabled and ROUTER.window is not window:
            log.warn_once(
                "replaced",
                "A step was reported to a Profiler that a newer one has replaced, so it moves no "
                "window. Report steps to the newest Profiler.",
            )

    def end_step(self, *, discard: bool = False) -> None:
        """End the step now, so that what follows, such as validation, is no part of it.

        `discard` keeps it out of reports: it is for a step whose fetch found no batch.
        """
        if not _compilers.compiling():
            self._window.end_step(self._window.step, empty=discard)

    def profile_tag(self, step: SupportsIndex, msg: object, color: Color = None) -> Range:
        """The range `Iter-{step}-{msg}`, if the window is open and `step` is within its bounds."""
        if _compilers.compiling():
            return _compilers.null(step)  # type: ignore[no-any-return]
        router = self._router
        if not router.ignores_tags:
            return router.tag(step, msg, color)
        found = router.shut.plain.get(msg) if color is None and type(msg) is str else None
        return found or router.shut.range(msg, color)

    def profile_tag_push(self, step: SupportsIndex, msg: object, color: Color = None) -> None:
        """`profile_tag`, until `profile_tag_pop()`."""
        if not _compilers.compiling():
            self.profile_tag(step, msg, color).push()

    profile_tag_pop = Annotations.range_pop

    def steps(self, iterable: Iterable[T], start: int | None = None) -> Iterator[tuple[int, T]]:
        """Yield `(step, item)`, starting a step before each fetch and tagging the fetch `data`.

        With no `start`, the count goes on from the last step. The loop is never cut short.
        """
        step = None if start is None else whole(start)
        step = self._next_step if step is None else step
        iterator = None
        try:
            while True:
                self._begin_step(step)
                try:
                    with self.range("data"):
                        # In here, because a loader starts its workers in `iter`.
                        iterator = iter(iterable) if iterator is None else iterator
                        item = [next(iterator)]
                except StopIteration:
                    self._window.end_step(step, empty=True)
                    self._next_step = step
                    return
                yield step, item.pop()  # popped, so that no batch is kept alive here
                step += 1
        finally:
            self._window.end_step(step)

    def start(self) -> None:
        """Open the window now, until `stop()` or until the run reaches `stop_step`."""
        if not _compilers.compiling() and self._window.on:
            ROUTER.lead()
            self._window.start()

    def stop(self) -> None:
        """Close the window, until `start()` or a lower step."""
        if not _compilers.compiling() and self._window.on:
            self._window.stop()

    def close(self) -> None:
        """End what is open and finish the files. Harmless twice, and also done at exit."""
        window = self._window
        if window.on:
            _stack.end_early(lambda live: live.session.settings is window.settings)
            if ROUTER.follower is None:
                window.explain_if_empty()
            window.close()

    def __enter__(self) -> Profiler:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        # For a dataset that holds a profiler, and for the arguments of `mp.spawn`.
        return _unpickle, (self._router, self._window.settings)

    def __deepcopy__(self, memo: object) -> Profiler:
        return self

    @property
    def active(self) -> bool:
        """Whether the window is open, or will be for the first range."""
        if ROUTER.follower is not None:
            return self._router.source.wake() is not None
        window = self._window
        return window.session is not None or (window.waiting and window.rank_wanted())

    @property
    def backend(self) -> str:
        """The backend's name. While `auto` is undecided, the one that it would pick now."""
        return self._window.backend_name()

    def describe(self) -> str:
        """For people: the window, and which hooks are live, have failed or are untried."""
        window = self._window
        if not window.on and not window.has_opened:
            return "Profiling is off. Set ENABLE_PROFILE=1, or run under nsys, to turn it on."
        lines = [
            f"backend: {self.backend}",
            f"window: {window.describe()}, now {'open' if self.active else 'shut'}",
            f"NVTX tool: {'attached' if environment.tool_attached() else 'none'}",
        ]
        lines += [f"{kind}, by {hook}: {status}" for kind, hook, status in window.hooks.statuses()]
        return "\n".join(lines)


def _unpickle(router: Router, settings: Settings) -> Profiler:
    """A copy annotates for the current profiler. In a child process with none, it is that one."""
    profiler = Profiler.__new__(Profiler)
    profiler._router = router
    profiler._last_setup, profiler._next_step = None, 0
    current_window = ROUTER.window
    if current_window is not None and current_window.settings == settings:
        profiler._window = current_window
    elif ROUTER.follower is not None and router is ROUTER:
        profiler._window = ROUTER.make_window(settings)
        ROUTER.install(profiler._window)
    else:
        profiler._window = Window(ROUTER, settings, on=False)
    return profiler
