"""Chooses the hook for each event, and falls back when one fails.

A hook's first real call is its probe. A trial start would use up a tool's capture, and a trial
push would show in it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from xprof_tags import _fallbacks
from xprof_tags._base import environment, log, names
from xprof_tags.backend import Backend, _overrides

Call = Callable[[], Any]
_NO_TOOL = "not needed, as no NVTX tool is attached"


class Tag(Protocol):
    """What hooks and recorders know of a range or a mark."""

    label: str  # "Iter-12-forward"
    stem: str  # "forward"
    step: int | None  # 12
    rgb: int | None


class Hook:
    """One way to emit one kind of event, and how it has fared."""

    __slots__ = ("end", "outcome", "prepare", "problem", "title", "used")

    def __init__(
        self,
        title: str,
        prepare: Callable[[Any], Call],
        end: Callable[..., object],
        outcome: str = "",
        problem: str | None = None,
    ) -> None:
        self.title = title
        self.prepare = prepare
        self.end = end
        self.outcome = outcome  # what its failure means to the user; empty if nothing
        self.problem = problem
        self.used = False

    def fail(self, error: Exception) -> None:
        why = str(error) if isinstance(error, _fallbacks.Unavailable) else log.cause(error)
        self.problem = f"failed: {why}"
        if self.outcome:
            log.warn_once(self.title, f"{self.title} can't be used ({why}). {self.outcome}")

    def status(self) -> str:
        return self.problem or ("live" if self.used else "untried")


_ignore = "".format  # takes any arguments, and costs no Python frame
#: Where events go when no hook will take them.
NOWHERE = Hook("nowhere", lambda tag: tuple, _ignore)


class Hooks:
    """One backend's hooks, each followed by its fallbacks."""

    def __init__(self, backend: Backend, *, worker: bool = False) -> None:
        self.backend = backend
        self.rank = 0
        self._worker = worker
        self._idle = None if environment.tool_attached() else _NO_TOOL
        self._chains = {
            "range": self._nvtx_chain("range_push", "range_pop", "push_range", "pop_range"),
            "start/end range": self._nvtx_chain(
                "range_start", "range_end", "start_range", "end_range"
            ),
            "mark": self._nvtx_chain("mark", "mark", "mark", "mark"),
            "window and steps": [self._domain_hook()],
            "CUDA profiler": self._profiler_chain(),
        }
        self._can_sync = True
        #: Whether every hook for ranges has turned out to be of no use, as on a CPU build.
        self.no_ranges = False

    def _nvtx_chain(self, begin: str, end: str, package_begin: str, package_end: str) -> list[Hook]:
        """The framework's hook, the `nvtx` package and NVTX's own library, for one kind."""
        backend = self.backend

        def color(tag: Tag) -> int | None:
            return backend.default_color if tag.rgb is None else tag.rgb

        outcome = "A CUDA build has it. " + (
            "With no NVTX tool attached, nothing is lost."
            if self._idle
            else "The nvtx package stands in."
        )
        native = Hook(
            f"{backend.name}'s NVTX hook",
            lambda tag: backend._bind(begin, tag.label, color(tag)),
            getattr(backend, end),
            "" if self._worker else outcome,  # each worker would repeat its parent's words
            None if _overrides(backend, begin) else "not offered",
        )
        package = Hook(
            "the nvtx package",
            lambda tag: _fallbacks.package_call(
                package_begin, tag.label, color(tag), tag.stem, tag.step
            ),
            _ignore,
            "Ranges lose their colours, and reach the tool only if this build has NVTX hooks.",
            self._idle,
        )

        def first_end(*handle: object) -> None:
            package.end = getattr(_fallbacks.domain(), package_end)
            package.end(*handle)

        package.end = first_end
        functions = {
            "range_push": ("nvtxRangePushA", "nvtxRangePop"),
            "range_start": ("nvtxRangeStartA", "nvtxRangeEnd"),
            "mark": ("nvtxMarkA", "nvtxMarkA"),
        }[begin]
        library = Hook(
            "libnvToolsExt",
            lambda tag: _fallbacks.library_call(functions[0], tag.label),
            lambda *handle: getattr(_fallbacks.nvtx_library(), functions[1])(*handle),
            "No hook is left for some events, so the tool misses them; record=trace keeps them.",
            self._idle,
        )
        return [native, package, library]

    def _domain_hook(self) -> Hook:
        def prepare(event: tuple[str, str, int | None]) -> Call:
            method, name, payload = event
            call = getattr(_fallbacks.domain(names.DOMAIN), method)
            # Each event tells its rank, since a capture may miss a rank's first ones.
            rank = self.rank % 2**31 + 1
            return partial(call, message=name, color=0xFF93A1A1, category=rank, payload=payload)

        return Hook(
            "the nvtx package",
            prepare,
            lambda handle: _fallbacks.domain(names.DOMAIN).end_range(handle),
            "The tool won't see the window, the steps or colours that the framework can't draw.",
            self._idle,
        )

    def _profiler_chain(self) -> list[Hook]:
        backend = self.backend
        return [
            Hook(
                f"{backend.name}'s CUDA profiler",
                lambda _: backend.profiler_start,
                backend.profiler_stop,
                "It needs a CUDA build and a GPU. Without them, have nsys capture the window by "
                "`--capture-range=nvtx --nvtx-capture=window@xprof_tags`.",
                None if _overrides(backend, "profiler_start") else "not offered",
            ),
            Hook(
                "the CUDA runtime or driver",
                lambda _: partial(_fallbacks.cuda_profiler, "Start"),
                partial(_fallbacks.cuda_profiler, "Stop"),
            ),
        ]

    def emit(self, kind: str, tag: Tag) -> tuple[Hook, Call, Any]:
        """Emit a user's event. Returns the hook that took it, the call, and the call's result."""
        chain = self._chains[kind]
        native, package, library = chain
        if (
            tag.rgb is not None
            and not self.backend.has_color
            and package.problem is None
            and _fallbacks.admits(tag.label)
        ):
            chain = [package, native, library]
        return _first_that_works(chain, tag)

    def pop_failed(self, hook: Hook, error: Exception) -> None:
        """Keep NVTX's stack level after a pop has raised: all hooks share that stack."""
        hook.fail(error)
        for other in self._chains["range"]:
            if other.problem is None:
                try:
                    other.end()
                    return
                except Exception as next_error:
                    other.fail(next_error)

    def start_own(self, name: str, payload: int) -> Call:
        """Start a range in the library's own domain. Returns what ends it."""
        event = ("start_range", name, payload)
        hook, _, handle = _first_that_works(self._chains["window and steps"], event)
        return partial(finish, hook, handle)

    def mark_own(self, name: str) -> None:
        _first_that_works(self._chains["window and steps"], ("mark", name, None))

    def start_profiler(self) -> Call | None:
        """Start the CUDA profiler. Returns what stops it, or None if it didn't start."""
        hook = _first_that_works(self._chains["CUDA profiler"], None)[0]
        return None if hook is NOWHERE else partial(finish, hook)

    def synchronize(self) -> None:
        try:
            if self._can_sync:
                self.backend.synchronize()
        except self.backend.deferred_errors:
            raise
        except Exception as error:
            self._can_sync = False
            log.warn_once(
                "sync",
                f"Waiting for {self.backend.name} failed ({log.cause(error)}), so `sync` is off "
                "and ranges show only the time to queue their work.",
            )

    def statuses(self) -> list[tuple[str, str, str]]:
        """Each kind of event, hook and status, down to the first hook that should work."""
        rows = []
        for kind, chain in self._chains.items():
            served = False
            for hook in chain:
                if hook.problem != "not offered" and (not served or hook.used):
                    rows.append((kind, hook.title, hook.status()))
                    served = served or hook.problem in (None, _NO_TOOL)
        return rows


def _first_that_works(chain: list[Hook], event: object) -> tuple[Hook, Call, Any]:
    for hook in chain:
        if hook.problem is None:
            try:
                call = hook.prepare(event)
                result = call()
            except Exception as error:
                hook.fail(error)
            else:
                hook.used = True
                return hook, call, result
    return NOWHERE, tuple, None


def finish(hook: Hook, *handle: object) -> None:
    """End what `hook` began."""
    try:
        hook.end(*handle)
    except Exception as error:
        hook.fail(error)
