"""For each kind of event, a backend's own hook followed by its fallbacks."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from xprof_tags._base import environment, names
from xprof_tags._base.names import Tag
from xprof_tags._nvtx import fallbacks
from xprof_tags._nvtx.emitter import (
    NO_EMITTER,
    Call,
    Emitter,
    Push,
    emit_with_first,
    first_that_works,
)
from xprof_tags.backend import Backend, _overrides

_NO_TOOL = "not needed, as no NVTX tool is attached"
_NOT_OFFERED = "not offered"
_PACKAGE = "the nvtx package"
_GREY = 0xFF93A1A1


class _Functions(NamedTuple):
    """The names of the functions that begin and end one kind of event, in each place."""

    backend: tuple[str, str]
    package: tuple[str, str]
    library: tuple[str, str]


_RANGE = _Functions(
    ("range_push", "range_pop"), ("push_range", "pop_range"), ("nvtxRangePushA", "nvtxRangePop")
)
_START_END = _Functions(
    ("range_start", "range_end"), ("start_range", "end_range"), ("nvtxRangeStartA", "nvtxRangeEnd")
)
# A mark has no end, so its second names are never used.
_MARK = _Functions(("mark", "mark"), ("mark", "mark"), ("nvtxMarkA", "nvtxMarkA"))


class Emitters:
    """The emitters of one backend, and the choice among them for each event."""

    def __init__(self, backend: Backend, *, in_worker: bool = False) -> None:
        self.backend = backend
        self._in_worker = in_worker
        #: The fallbacks start out of use if nobody is listening.
        self._fallback_problem = None if environment.tool_attached() else _NO_TOOL
        self._ranges = self._make_chain(_RANGE)
        self._start_end_ranges = self._make_chain(_START_END)
        self._marks = self._make_chain(_MARK)
        self._own_events = [self._make_own_events_emitter()]
        self._cuda_profiler = self._make_cuda_profiler_chain()
        #: A plug-in that can't say whether it has a context gets its profiler started at once.
        self.starts_at_once = _overrides(backend, "profiler_start") and not _overrides(
            backend, "has_device_context"
        )

    # The user's events

    def prepare_push(self, tag: Tag, step: int | None) -> tuple[Emitter, Push]:
        """Choose the emitter for a range. Returns it, and the function that pushes the range."""
        chain = self._for_color(self._ranges, tag, step)
        return first_that_works(chain, lambda emitter: emitter.prepare(tag, step))

    def push_with_fallback(self, tag: Tag, step: int | None) -> Emitter:
        """Push a range whose emitter has just failed. Returns the one that took it."""
        return self._emit(self._ranges, tag, step)[0]

    def pop_with_fallback(self) -> None:
        """Pop after an emitter's pop has failed. All of them share NVTX's one stack."""
        for emitter in self._ranges:
            if emitter.problem is None:
                emitter.finish()
                if emitter.problem is None:
                    return

    def start_range(self, tag: Tag, step: int | None) -> Call:
        """Start a range that may overlap others. Returns the call that ends it."""
        emitter, handle = self._emit(self._start_end_ranges, tag, step)
        return partial(emitter.finish, handle)

    def mark(self, tag: Tag, step: int | None) -> None:
        self._emit(self._marks, tag, step)

    def _emit(self, chain: list[Emitter], tag: Tag, step: int | None) -> tuple[Emitter, Any]:
        return emit_with_first(self._for_color(chain, tag, step), tag.label(step), tag, step)

    def _for_color(self, chain: list[Emitter], tag: Tag, step: int | None) -> list[Emitter]:
        """Put the package first if the event has a colour that the framework can't draw."""
        native, package, library = chain
        needs_package = tag.color is not None and not self.backend.has_color
        if needs_package and package.problem is None and fallbacks.has_room_for(tag.label(step)):
            return [package, native, library]
        return chain

    # The library's own events

    def start_own_range(self, name: str, rank: int, payload: int) -> Call:
        """Start a range in the library's own domain. Returns the call that ends it."""
        emitter, handle = emit_with_first(self._own_events, name, "start_range", rank, payload)
        return partial(emitter.finish, handle)

    def own_mark(self, name: str, rank: int, payload: int | None = None) -> None:
        emit_with_first(self._own_events, name, "mark", rank, payload)

    def start_cuda_profiler(self) -> Call | None:
        """Start the CUDA profiler. Returns the call that stops it, or None if it didn't start."""
        emitter, _ = emit_with_first(self._cuda_profiler, "")
        return None if emitter is NO_EMITTER else emitter.finish

    def statuses(self) -> list[tuple[str, str, str]]:
        """Rows of a kind of event, an emitter and its status, down to the first that works."""
        chains = {
            "range": self._ranges,
            "start/end range": self._start_end_ranges,
            "mark": self._marks,
            "window and steps": self._own_events,
            "CUDA profiler": self._cuda_profiler,
        }
        rows = []
        for kind, chain in chains.items():
            is_served = False
            for emitter in chain:
                if emitter.problem != _NOT_OFFERED and (not is_served or emitter.used):
                    rows.append((kind, emitter.title, emitter.status()))
                    is_served = is_served or emitter.problem in (None, _NO_TOOL)
        return rows

    # Making the emitters

    def _color_of(self, tag: Tag) -> int | None:
        return self.backend.default_color if tag.color is None else tag.color

    def _make_chain(self, functions: _Functions) -> list[Emitter]:
        return [
            self._make_native_emitter(*functions.backend),
            self._make_package_emitter(*functions.package),
            self._make_library_emitter(*functions.library),
        ]

    def _make_native_emitter(self, begin: str, end: str) -> Emitter:
        backend = self.backend

        def prepare(tag: Tag, step: int | None) -> Push:
            color = self._color_of(tag)
            if begin == "range_push":
                return backend.prepare_push(color)
            return lambda name: getattr(backend, begin)(name, color)

        consequence = "It needs a CUDA build. The nvtx package is used instead."
        if self._fallback_problem or self._in_worker:
            consequence = ""  # With no tool nothing is lost, and a worker would repeat its parent.
        problem = None if _overrides(backend, begin) else _NOT_OFFERED
        title = f"{backend.name}'s NVTX hook"
        return Emitter(title, prepare, getattr(backend, end), consequence, problem)

    def _make_package_emitter(self, begin: str, end: str) -> Emitter:
        def prepare(tag: Tag, step: int | None) -> Push:
            return fallbacks.prepare_package_call(begin, tag, step, self._color_of(tag))

        def end_for_the_first_time(*handle: object) -> None:
            # The package is imported only when it is needed. Later calls go straight to it.
            emitter.end = getattr(fallbacks.domain(), end)
            emitter.end(*handle)

        emitter = Emitter(
            _PACKAGE,
            prepare,
            end_for_the_first_time,
            "Ranges lose their colours, and reach the tool only if this build has NVTX hooks.",
            self._fallback_problem,
            binds_name=True,
        )
        return emitter

    def _make_library_emitter(self, begin: str, end: str) -> Emitter:
        def function(name: str) -> Any:
            return getattr(fallbacks.nvtx_library(), name)

        return Emitter(
            "libnvToolsExt",
            lambda tag, step: lambda name: function(begin)(name.encode()),
            lambda *handle: function(end)(*handle),
            "Nothing else can emit some events, so the tool misses them. record=trace keeps them.",
            self._fallback_problem,
        )

    def _make_own_events_emitter(self) -> Emitter:
        def prepare(method: str, rank: int, payload: int | None) -> Push:
            call = getattr(fallbacks.domain(names.DOMAIN), method)
            # Every event carries its rank, because a capture may miss a rank's first events.
            category = rank % 2**31 + 1
            return lambda name: call(message=name, color=_GREY, category=category, payload=payload)

        return Emitter(
            _PACKAGE,
            prepare,
            lambda handle: fallbacks.domain(names.DOMAIN).end_range(handle),
            "The tool won't see the window, the steps or colours that the framework can't draw.",
            self._fallback_problem,
        )

    def _make_cuda_profiler_chain(self) -> list[Emitter]:
        backend = self.backend
        consequence = (
            "It needs a CUDA build and a GPU. That matters only if nsys waits for it, which it "
            "doesn't under `xprof-tags run`, or with "
            "`--capture-range=nvtx --nvtx-capture=window@xprof_tags`."
        )
        return [
            Emitter(
                f"{backend.name}'s CUDA profiler",
                lambda: lambda _: backend.profiler_start(),
                backend.profiler_stop,
                "" if self._fallback_problem else consequence,
                None if _overrides(backend, "profiler_start") else _NOT_OFFERED,
            ),
            Emitter(
                "the CUDA runtime or driver",
                lambda: lambda _: fallbacks.cuda_profiler("Start"),
                partial(fallbacks.cuda_profiler, "Stop"),
            ),
        ]
