"""The `Profiler`, and the calls that it shares with the package."""

from __future__ import annotations

import numbers
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType
from typing import Any, NoReturn, SupportsIndex, TypeVar, cast

from xprof_tags._annotate import automatic, layers, objects
from xprof_tags._annotate.layers import LayerTags
from xprof_tags._annotate.sources import Color
from xprof_tags._base import compile_guard, environment, log, stack
from xprof_tags._base.pickling import stored_in_pickles
from xprof_tags._base.stack import PUSHED, thread
from xprof_tags._routing.ranges import Range
from xprof_tags._routing.router import MUTE, ROUTER, Router
from xprof_tags._runtime import closing, failure
from xprof_tags._runtime.fast_paths import COLORED
from xprof_tags._runtime.session import Handle, Listener
from xprof_tags._runtime.window import State, Step, Window, parse_step
from xprof_tags._runtime.windows import WINDOWS
from xprof_tags._settings import config

T = TypeVar("T")
_LARGEST_AMOUNT = 1e12
_UNRECORDED_PUSH = stack.placeholder(PUSHED)


class Annotations:
    """The calls that need no settings. Each asks the compile guard before it reads any state."""

    def __init__(self, router: Router) -> None:
        self._router = router

    def range(self, name: object = None, color: Color = None) -> Range:
        """Make a range, for `with`, for `async with` or as a decorator.

        `help(xprof_tags.range)` says how ranges behave in coroutines and under exceptions.

        Args:
            name: Any object. A decorator's default is the name of what it decorates.
            color: An int as 0xRRGGBB, `"#RRGGBB"`, or a name from `xprof_tags.colors`.

        Returns:
            The range. A `with` block is recorded if the window was open at this call. A decorated
            function is recorded whenever the window is open.

        Example:
            >>> prof = xprof_tags.Profiler()
            >>> with prof.range("forward", "blue"):
            ...     pass
            >>> @prof.range("decode")
            ... def decode(sample): ...
        """
        if compile_guard.compiling():
            return compile_guard.null_range(name)  # type: ignore[no-any-return]
        paths = self._router.paths
        cache: dict[object, Range] = (
            paths.ready_ranges if paths.may_record[0] else paths.idle_ranges
        )
        try:
            return cache[name if color is None else (COLORED, name, color)]
        except Exception:  # It isn't cached, or can't be hashed.
            pass
        if type(name) is FunctionType:  # `@range` without its brackets
            return self._router.range(None, color)(name)  # type: ignore[return-value]
        return self._router.range(name, color)

    def range_push(self, name: object, color: Color = None) -> None:
        """Open a range on this thread, until `range_pop()`.

        Args:
            name: Any object.
            color: As for `range`.

        Example:
            >>> prof = xprof_tags.Profiler()
            >>> prof.range_push("forward")
            >>> prof.range_pop()
        """
        if compile_guard.compiling():
            return
        router = self._router
        if not router.paths.may_record[0]:
            thread.stack.append(_UNRECORDED_PUSH)
        else:
            router.range(name, color).push(PUSHED)

    def range_pop(self) -> None:
        """Close the newest range that `range_push` opened on this thread.

        With none open, it warns once and does nothing.

        Example:
            >>> prof = xprof_tags.Profiler()
            >>> prof.range_push("forward")
            >>> prof.range_pop()
        """
        if compile_guard.compiling():
            return
        entries = thread.stack
        if entries and entries[-1] is _UNRECORDED_PUSH:
            del entries[-1]
        else:
            closing.close_range(PUSHED)

    def range_start(self, name: object, color: Color = None) -> object:
        """Open a range that may overlap others, and may end on another thread.

        Args:
            name: Any object.
            color: As for `range`.

        Returns:
            The handle for `range_end`.

        Example:
            >>> prof = xprof_tags.Profiler()
            >>> handle = prof.range_start("upload")
            >>> prof.range_end(handle)
        """
        if compile_guard.compiling():
            return None
        return self._router.range(name, color).start()

    def range_end(self, handle: object) -> None:
        """Close a range from `range_start`, on any thread. A second call does nothing.

        Args:
            handle: What `range_start` returned.

        Example:
            >>> prof = xprof_tags.Profiler()
            >>> prof.range_end(prof.range_start("upload"))
        """
        if compile_guard.compiling() or handle is None:
            return
        if isinstance(handle, Handle):
            handle.end()
        else:
            log.warn_once("handle", "range_end() takes what range_start() returned.")

    def mark(self, name: object, color: Color = None) -> None:
        """Mark an instant.

        Args:
            name: Any object.
            color: As for `range`.

        Example:
            >>> xprof_tags.Profiler().mark("checkpoint saved")
        """
        if not compile_guard.compiling():
            self._router.range(name, color).mark()

    def annotate(
        self,
        obj: T,
        name: object = None,
        *,
        color: Color = None,
        methods: str | Iterable[str] | None = None,
        recursive: bool = False,
    ) -> T:
        """Put a range around each call of a function, a layer or another object.

        `help(xprof_tags.annotate)` says what each kind of object gets, and what its copies keep.

        Args:
            obj: What to annotate. The range goes around a function's or a layer's call, an
                optimizer's `step`, or a dataset's `__getitem__`.
            name: The range's name. The default is the name of the function or class.
            color: As for `range`.
            methods: The methods to annotate instead. Several are named `name.method`.
            recursive: Also annotate the members of a list, a Compose or a Sequential.

        Returns:
            The annotated object. Always use it: some objects are wrapped, and not changed in place.

        Raises:
            TypeError: `obj` has no such method, or its methods can't be replaced.

        Example:
            >>> prof = xprof_tags.Profiler()
            >>> sort = prof.annotate(sorted, "sort")
            >>> sort([2, 1])
            [1, 2]
        """
        if compile_guard.compiling():
            return obj
        return cast(T, objects.annotate(obj, self._router, name, color, methods, recursive))

    def annotate_layers(
        self,
        model: object,
        *,
        name: object = None,
        depth: int | None = None,
        backward: bool = False,
    ) -> LayerTags:
        """Tag a model, and each of its layers with its dotted name.

        Args:
            model: A torch Module, a Paddle Layer or a Gluon Block.
            name: The model's own tag. The default is the name of its class.
            depth: How many levels below the model to tag. The default is all.
            backward: Also give each layer a `name.backward` range. It works on PyTorch only.

        Returns:
            An object whose `remove()` takes the tags off again. It is also a context manager.

        Raises:
            TypeError: `model` isn't a layer of any framework.
            ValueError: `depth` is negative, or isn't a whole number.

        Example:
            >>> with prof.annotate_layers(model, depth=2):  # doctest: +SKIP
            ...     model(batch)
        """
        return layers.annotate_layers(model, self._router, name, depth, backward)


class Profiler(Annotations):
    """Annotates a training loop, and captures a window of its steps.

    A setting that isn't given here comes from its environment variable, or else from the file
    `xprof_tags.toml`. A new Profiler closes the one before it. After the constructor, trouble with
    profiling is logged once on the `xprof_tags` logger, and is never raised.

    The window is open while `start_step <= step < stop_step`. A range that began before it isn't
    recorded, and one that is open when it closes is cut off there. Step numbers may jump, so a run
    that resumes inside the window opens it. A lower number begins a new pass, as when each epoch
    counts from 0. Unless that number is within the bounds, the window then opens again at
    `start_step`, with new files.

    A process has one window. An older Profiler's ranges go to the newest, and its steps are
    ignored. A Profiler that is off never replaces one that is on.

    Loader workers and other `multiprocessing` children follow their parent's window, write files of
    their own, and never touch CUDA. Make a spawned pool after the first Profiler. A child that
    reports steps is taken for a rank.

    The package's functions, such as `xprof_tags.range` and `xprof_tags.annotate`, are methods too.

    Args:
        enabled: Whether to profile (`XPROF_TAGS_ENABLED` or `ENABLE_PROFILE`). By default it is on
            only when an NVTX tool, such as nsys, is attached.
        start_step: The window's first step (`XPROF_TAGS_START_STEP` or `PROFILE_START_STEP`), or
            `"manual"` to wait for `start()`, or `"request"` to wait for `xprof-tags capture`. By
            default the window opens at the first range or step.
        stop_step: The first step after the window (`XPROF_TAGS_STOP_STEP` or `PROFILE_STOP_STEP`).
        backend: `"auto"`, `"torch"`, `"paddle"`, `"mxnet"`, `"nvtx"` or a plug-in's name
            (`XPROF_TAGS_BACKEND`).
        record: `"none"`, or any of `"trace"`, `"framework"` and `"cprofile"`
            (`XPROF_TAGS_RECORD`). The default is `"trace"`, unless a tool is attached.
        output_dir: The folder for the recorders' files (`XPROF_TAGS_OUTPUT_DIR`). The default is
            `xprof_out`.
        ranks: The ranks that record, such as `0` or `"0,4-7"` (`XPROF_TAGS_RANKS`). The default
            is all.
        auto_color: Give ranges that have no colour one from their name (`XPROF_TAGS_AUTO_COLOR`).
        operators: Turn on the framework's NVTX range for each operator (`XPROF_TAGS_OPERATORS`).
        sync: Wait for the device at both ends of each range (`XPROF_TAGS_SYNC`).
        device_time: Time each range on the GPU, with events (`XPROF_TAGS_DEVICE_TIME`). By default
            it is on with the built-in trace, unless an NVTX tool is attached.
        memory: Read memory use at both ends of each range (`XPROF_TAGS_MEMORY`).
        auto_tag: Find the steps, and tag `data`, `forward`, `backward`, `optimizer` and
            `evaluate`, with no annotations (`XPROF_TAGS_AUTO_TAG`). Steps and phases that the
            script reports itself take their place.
        lines: Sample which lines of code are running, for the built-in trace (`XPROF_TAGS_LINES`).
            It is on by default.

    Raises:
        ConfigError: A setting is unknown or invalid.

    Example:
        >>> from xprof_tags import Profiler
        >>> with Profiler(start_step=10, stop_step=20) as prof:
        ...     for step, batch in prof.steps(range(30)):
        ...         with prof.range("forward"):
        ...             pass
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
        device_time: bool | str | None = None,
        memory: bool | str | None = None,
        auto_tag: bool | str | None = None,
        lines: bool | str | None = None,
        **unknown: NoReturn,
    ) -> None:
        global _newest_installed
        settings, origins = config.resolve(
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
                "device_time": device_time,
                "memory": memory,
                "auto_tag": auto_tag,
                "lines": lines,
                **unknown,
            }
        )
        window = WINDOWS.make(settings, origins.get("backend", ""))
        is_current = WINDOWS.install(window)
        self._attach(ROUTER if is_current else MUTE, window)
        if is_current:
            _newest_installed = self
            ROUTER.follow_window()

    def _attach(self, router: Router, window: Window) -> None:
        self._router = router
        self._window = window
        self._last_setup_step: int | None = None
        self._next_step = 0
        #: An exception that the program is handling around this whole run, as when it retries.
        self._handled_error = _current_error_identity()

    def profile_setup(self, step: SupportsIndex) -> bool:
        """Begin a step, and open or close the window for it.

        Args:
            step: The step's number. A lower one than before begins a new pass.

        Returns:
            True if the script may stop. That is on the first step past the window, and only if
            `enabled` was set to true. Every rank gets the same answer, whatever `ranks` says,
            because a rank that left alone would hang the job.

        Example:
            >>> prof = xprof_tags.Profiler(start_step=10, stop_step=20)
            >>> for step in range(100):
            ...     if prof.profile_setup(step):
            ...         break
        """
        if compile_guard.compiling():
            return False
        settings = self._window.settings
        if settings.enabled is False or (number := parse_step(step)) is None:
            return False
        previous, self._last_setup_step = self._last_setup_step, number
        self._begin_step(number)
        if not settings.enabled or settings.stop_step is None or previous is None:
            return False
        return previous < settings.stop_step <= number

    def _begin_step(self, number: int) -> Step | None:
        window = self._window
        self._next_step = number + 1
        if (
            window.state is State.CLOSED
            and window.settings.enabled
            and WINDOWS.current is not window
        ):
            log.warn_once(
                "replaced",
                "A step was reported to a Profiler that a newer one has replaced, so it moves no "
                "window. Report steps to the newest Profiler.",
            )
        if automatic.installation is not None:
            automatic.installation.tagger.steps.leave_to_script(window)
        if (step := WINDOWS.begin_step(window, number)) is not None:
            ROUTER.follow_window()
        return step

    def end_step(self, *, discard: bool = False) -> None:
        """End the step now, so that what follows, such as validation, isn't a part of it.

        Otherwise a step lasts until the next one begins.

        Args:
            discard: Keep the step out of reports. This is for a step whose fetch found no batch.

        Example:
            >>> prof = xprof_tags.Profiler()
            >>> done = prof.profile_setup(0)
            >>> prof.end_step()
        """
        if not compile_guard.compiling():
            WINDOWS.end_step(self._window, self._window.step, discard=discard)

    def profile_tag(self, step: SupportsIndex, msg: object, color: Color = None) -> Range:
        """Make the range `Iter-{step}-{msg}`.

        It is recorded if the window is open and `step` is within its bounds. Until `profile_setup`
        or `steps` is used, the steps of tags move the window.

        Args:
            step: The step's number.
            msg: The tag's name, which may be any object.
            color: As for `range`.

        Returns:
            The range, as from `range`.

        Example:
            >>> prof = xprof_tags.Profiler()
            >>> with prof.profile_tag(12, "forward"):
            ...     pass
        """
        if compile_guard.compiling():
            return compile_guard.null_range(step)  # type: ignore[no-any-return]
        paths = self._router.paths
        if paths.may_record[0] or (paths.follows_tags and step is not paths.last_tag_step):
            return self._router.profile_tag(step, msg, color)
        try:
            return paths.idle_ranges[msg if color is None else (COLORED, msg, color)]  # type: ignore[no-any-return]
        except Exception:  # It isn't cached, or can't be hashed.
            return self._router.idle_range(msg, color)

    def profile_tag_push(self, step: SupportsIndex, msg: object, color: Color = None) -> None:
        """Open the range of `profile_tag`, until `profile_tag_pop()`.

        Args:
            step: The step's number.
            msg: The tag's name, which may be any object.
            color: As for `range`.

        Example:
            >>> prof = xprof_tags.Profiler()
            >>> prof.profile_tag_push(12, "forward")
            >>> prof.profile_tag_pop()
        """
        if not compile_guard.compiling():
            self.profile_tag(step, msg, color).push(PUSHED)

    def profile_tag_pop(self) -> None:
        """Close the newest range that `profile_tag_push` or `range_push` opened on this thread.

        Example:
            >>> prof = xprof_tags.Profiler()
            >>> prof.profile_tag_push(12, "forward")
            >>> prof.profile_tag_pop()
        """
        self.range_pop()

    def steps(self, iterable: Iterable[T], start: int | None = None) -> Iterator[tuple[int, T]]:
        """Loop over batches. A step begins before each fetch, and the fetch is tagged `data`.

        The loop is never cut short, even when the window has closed.

        Args:
            iterable: A data loader, or any other iterable.
            start: The first step's number. By default the count goes on from the last step, so
                that it runs across epochs.

        Yields:
            Pairs of the step's number and the item.

        Example:
            >>> list(xprof_tags.Profiler().steps("ab"))
            [(0, 'a'), (1, 'b')]
        """
        number = None if start is None else parse_step(start)
        number = self._next_step if number is None else number
        iterator = step = None
        try:
            while True:
                step = self._begin_step(number)
                try:
                    with self.range("data"):
                        # `iter` is inside the range, because a loader starts its workers there.
                        iterator = iter(iterable) if iterator is None else iterator
                        item = [next(iterator)]
                except StopIteration:
                    WINDOWS.end_step(self._window, step, discard=True)
                    self._next_step = number
                    return
                yield number, item.pop()  # Popped, so that no local variable keeps a batch alive.
                number += 1
        except GeneratorExit:
            # An exception in the loop's body ends the step before anything else learns of it.
            if (session := WINDOWS.sessions.current) is not None and (
                loop := sys._getframe().f_back
            ):
                session.failures.note_loop_left(number, loop)
            raise
        finally:
            WINDOWS.end_step(self._window, step)

    def count(self, **units: float) -> None:
        """Add to the work of the step that is running. The report then has each unit's rate.

        Args:
            **units: Amounts by the name of their unit. They must be plain numbers, since reading
                a tensor would wait for the device.

        Example:
            >>> prof = xprof_tags.Profiler()
            >>> for step, batch in prof.steps([[1, 2], [3]]):
            ...     prof.count(samples=len(batch))
        """
        if compile_guard.compiling() or (session := self._router.paths.session) is None:
            return
        for unit, amount in units.items():
            if isinstance(amount, numbers.Real) and 0 <= float(amount) < _LARGEST_AMOUNT:
                session.count(unit, float(amount))
            else:
                log.warn_once(
                    "count",
                    f"count({unit}=...) needs a plain number, 0 or more, and got a "
                    f"{type(amount).__name__} that isn't one. It is left out.",
                )

    def on_metrics(self, callback: Callable[[dict[str, float]], object], every: int = 50) -> None:
        """Have a function called with the figures of every so many steps of the built-in trace.

        It is called between two steps. If it raises, that is logged once.

        Args:
            callback: It gets one flat dictionary, with the last `step`, the mean `step_ms`, each
                phase's `<tag>_ms` and `<tag>_share`, and each `<unit>_per_s` of `count`.
            every: The number of steps for each call.

        Example:
            >>> xprof_tags.Profiler().on_metrics(print, every=100)
        """
        from xprof_tags.recorders.live_metrics import Subscription

        if callable(callback) and isinstance(every, numbers.Integral) and every >= 1:
            self._window.subscriptions.append(Subscription(callback, int(every)))
        else:
            log.warn_once(
                "on_metrics",
                "on_metrics needs a function, and a whole number of steps from 1 on. This call is "
                "ignored.",
            )

    def start(self) -> None:
        """Open the window now, until `stop()` or until the run reaches `stop_step`.

        Example:
            >>> prof = xprof_tags.Profiler(start_step="manual")
            >>> prof.start()
            >>> prof.stop()
        """
        if not compile_guard.compiling():
            WINDOWS.start(self._window)
            ROUTER.follow_window()

    def stop(self) -> None:
        """Close the window, until `start()` or until a lower step begins a new pass.

        Example:
            >>> prof = xprof_tags.Profiler(start_step="manual")
            >>> prof.start()
            >>> prof.stop()
        """
        if not compile_guard.compiling():
            WINDOWS.stop(self._window)
            ROUTER.follow_window()

    def close(self) -> None:
        """End the ranges that are open, and finish the files.

        A second call does nothing. Leaving a `with Profiler()` block calls it, and so does exiting.

        Example:
            >>> prof = xprof_tags.Profiler()
            >>> prof.close()
        """
        # In a `finally` or an `except`, the current exception is taken to be ending the run.
        error = sys.exc_info()[1]
        is_new = error is not None and failure.identity(error) != self._handled_error
        WINDOWS.close(self._window, error if is_new else None)
        ROUTER.follow_window()

    def __enter__(self) -> Profiler:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # `with` knows which exception is leaving the block, so `close` must ignore any other.
        self._handled_error = _current_error_identity() if error is None else None
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        # A dataset may hold a profiler, and so may the arguments of `mp.spawn`.
        return restore_profiler, (self._router, self._window.settings)

    def __deepcopy__(self, memo: object) -> Profiler:
        return self

    @property
    def active(self) -> bool:
        """Whether the window is open, or will be opened by the first range.

        Example:
            >>> xprof_tags.Profiler(enabled=False).active
            False
        """
        if WINDOWS.role.is_worker:
            return self._router.ensure_session() is not None
        return self._window.is_open_or_ready()

    @property
    def backend(self) -> str:
        """The backend's name. While `auto` is undecided, it is the one that would be picked now.

        Example:
            >>> xprof_tags.Profiler(backend="nvtx").backend
            'nvtx'
        """
        window = self._window
        if window.is_on or window.has_opened:
            return window.backend.preview().backend.name
        return window.backend.name_without_loading()

    @property
    def files(self) -> list[str]:
        """The paths of the files that this profiler and its workers have written so far.

        While the window is open, the built-in trace is among them, with all that has ended. The
        other recorders write their files when it closes. Other ranks have their own profilers.

        Example:
            >>> xprof_tags.Profiler(enabled=False).files
            []
        """
        return WINDOWS.sessions.files_of(self._window)

    def describe(self) -> str:
        """Describe the window, and which hooks are live, have failed or are untried.

        Returns:
            A few lines for people to read. Their form may change.

        Example:
            >>> print(xprof_tags.Profiler(enabled=False).describe())
            Profiling is off. Set XPROF_TAGS_ENABLED=1, or run under nsys, to turn it on.
        """
        window = self._window
        if not window.is_on and not window.has_opened:
            return "Profiling is off. Set XPROF_TAGS_ENABLED=1, or run under nsys, to turn it on."
        lines = [
            f"backend: {self.backend}",
            f"window: {window.describe()}, now {'open' if self.active else 'shut'}",
            f"NVTX tool: {'attached' if environment.tool_attached() else 'none'}",
        ]
        statuses = window.backend.preview().statuses()
        lines += [f"{kind}, by {emitter}: {status}" for kind, emitter, status in statuses]
        return "\n".join(lines)


def _current_error_identity() -> object:
    error = sys.exc_info()[1]
    return None if error is None else failure.identity(error)


_newest_installed: Profiler | None = None


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Tell `listener` of every range, except those of a Profiler that has `enabled=False`."""
    newest = _newest_installed
    with ExitStack() as undo:
        undo.callback(_remember_if_current, newest)
        is_current = newest is not None and newest._window is WINDOWS.current
        if newest is not None and is_current and newest._window.settings.enabled is False:
            undo.callback(setattr, newest, "_router", newest._router)
            newest._router = MUTE
        undo.callback(ROUTER.follow_window)
        undo.enter_context(WINDOWS.listening(listener))
        ROUTER.follow_window()
        yield


def _remember_if_current(profiler: Profiler | None) -> None:
    """A profiler that was made for the capture has given the window back."""
    global _newest_installed
    if profiler is not None and profiler._window is WINDOWS.current:
        _newest_installed = profiler


@stored_in_pickles
def restore_profiler(router: Router, settings: config.Settings) -> Profiler:
    """Unpickle a Profiler.

    The copy annotates for the current profiler. In a child process, it becomes the current one.
    """
    window = WINDOWS.current
    if window is None or window.settings != settings:
        if WINDOWS.role.is_worker and router is ROUTER:
            window = WINDOWS.make(settings, "a pickled Profiler")
            WINDOWS.install(window)
            ROUTER.follow_window()
        else:
            window = Window(settings, on=False)
    profiler = Profiler.__new__(Profiler)
    profiler._attach(router, window)
    return profiler


# Pickles from the first release use this name.
_unpickle = restore_profiler
