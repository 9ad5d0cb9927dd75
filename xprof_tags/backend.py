"""The contract between the facade and a framework."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from xprof_tags._fallbacks import Unavailable

if TYPE_CHECKING:
    from xprof_tags._layers import Tagger
    from xprof_tags.recorders.framework import NativeProfiler


class Backend:
    """All that the facade asks of one framework. Subclass it and override what yours can do.

    A hook may raise. The facade then says so once, and sends that event and the later ones
    through its fallback. Hooks that aren't overridden go to the fallback without a word.
    Names arrive as clean text, and colours as 0xRRGGBB or None.
    """

    #: What `Profiler.backend` and the trace call this backend.
    name: str = "nvtx"
    #: Whether the hooks draw colours. If not, coloured events go through the `nvtx` package.
    has_color: bool = False
    #: The colour of ranges that were given none.
    default_color: int | None = None
    #: Errors of the user's own queued work, which `synchronize` consumes and so must pass on.
    deferred_errors: tuple[type[Exception], ...] = ()

    def has_hooks(self) -> bool:
        """Whether this build should have working NVTX hooks, judged without calling one."""
        return True

    def range_push(self, name: str, color: int | None) -> None:
        """Open a range on this thread's NVTX stack."""
        raise NotImplementedError

    def range_pop(self) -> None:
        """Close this thread's innermost range."""
        raise NotImplementedError

    def range_start(self, name: str, color: int | None) -> object:
        """Open a range that may overlap others, and return what `range_end` needs."""
        raise NotImplementedError

    def range_end(self, handle: object) -> None:
        """Close a range from `range_start`, on any thread."""
        raise NotImplementedError

    def mark(self, name: str, color: int | None) -> None:
        """Emit an instant."""
        raise NotImplementedError

    def profiler_start(self) -> None:
        """Call the framework's `cudaProfilerStart`."""
        raise NotImplementedError

    def profiler_stop(self) -> None:
        """Call the framework's `cudaProfilerStop`."""
        raise NotImplementedError

    def synchronize(self) -> None:
        """Wait for the work that the device or engine has queued."""

    def is_tracing(self) -> bool:
        """Whether this thread is running Python once to build a graph, not to compute."""
        return False

    def rank(self) -> int | None:
        """This process's rank, if the framework knows it better than the environment."""
        return None

    def children(self, layer: Any) -> Mapping[str, object] | None:
        """A layer's own sub-layers by name, or None if it is no layer of this framework."""
        return None

    def _profiler(self, make_way: Callable[[], None]) -> NativeProfiler:
        """Start the framework's own profiler. It calls `make_way` if the user starts another."""
        raise Unavailable(f"the {self.name} backend has no profiler of its own")

    def _operator_ranges(self, make_way: Callable[[], None]) -> Callable[[], None]:
        """Turn on NVTX ranges for operators. Returns what turns them off."""
        raise Unavailable(f"the {self.name} backend has no switch for operator ranges")

    def _owns_its_class(self, layer: Any) -> bool:
        """Whether the framework rewrites this layer's class, so that it can't take a subclass."""
        return False

    def _tagger(self, backward: bool) -> Tagger:
        from xprof_tags._layers import Tagger

        return Tagger(backward)

    def _bind(self, hook: str, name: str, color: int | None) -> Callable[[], Any]:
        """A hook with its arguments made ready. The call is kept, and used for every range."""
        return partial(getattr(self, hook), name, color)


def _overrides(backend: Backend, method: str) -> bool:
    """Whether `backend` has a `method` of its own."""
    found = getattr(backend, method)
    return getattr(found, "__func__", found) is not getattr(Backend, method)
