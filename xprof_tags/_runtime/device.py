"""What a session does to the device: it starts the CUDA profiler, and it waits.

Neither may create a CUDA context. One on the wrong GPU takes memory from the rank that owns it.
"""

from __future__ import annotations

import enum
import time
from collections.abc import Iterable

from xprof_tags._base import graph_captures, log
from xprof_tags._nvtx import fallbacks
from xprof_tags._nvtx.emitter import Call
from xprof_tags._nvtx.emitters import Emitters
from xprof_tags.backend import Backend

_WAIT_AT_EXIT_S = 2.0


class StartRule(enum.Enum):
    """When the CUDA profiler starts."""

    NOT_YET = "the script may have its own start"
    ONCE_CUDA_IS_UP = "when the framework has initialised CUDA itself"
    AT_ONCE = "a tool may be waiting for it"


def has_context(backend: Backend) -> bool:
    """Whether a CUDA call on this thread would find a context, and so would create none."""
    try:
        known = backend.has_device_context()
        return fallbacks.has_cuda_context() if known is None else known
    except Exception:
        return False


def is_in_use(backend: Backend) -> bool:
    """Whether the framework has work queues on a GPU. MXNet has queues on a CPU too."""
    try:
        if not backend.queues_work():
            return False
        # Of the built-in backends only MXNet answers None, and only it queues work on a CPU.
        return backend.has_device_context() is not None or fallbacks.any_cuda_context()
    except Exception:
        return False


def uses_gpu(backend: Backend) -> bool:
    return has_context(backend) or is_in_use(backend)


def watch_graph_captures(backends: Iterable[Backend]) -> None:
    for backend in backends:
        try:
            for functions in backend.graph_capture_functions():
                graph_captures.watch(*functions)
        except Exception as error:
            log.warn_once(
                "graph captures",
                f"The graph captures of {backend.name} can't be watched ({log.cause(error)}). "
                "Keep ranges off other threads during a capture.",
            )


class CudaProfiler:
    """The CUDA profiler, for one opening of the window."""

    def __init__(self) -> None:
        self.rule = StartRule.NOT_YET
        self._tried_with: Emitters | None = None
        self._stop: Call | None = None

    def start_if_due(self, emitters: Emitters) -> None:
        if self.rule is StartRule.NOT_YET or self._stop or self._tried_with is emitters:
            return
        backend = emitters.backend
        if self.rule is StartRule.AT_ONCE or emitters.starts_at_once or has_context(backend):
            with graph_captures.Guard() as is_safe:
                if is_safe:
                    self._tried_with = emitters
                    self._stop = emitters.start_cuda_profiler()

    def stop(self) -> None:
        self.rule = StartRule.NOT_YET
        if self._stop is not None:
            with graph_captures.between_captures():
                self._stop()


def wait(backend: Backend, consequence: str, *, only_stream: bool = False) -> bool:
    """Wait for the queued work. Returns False, after a warning, if the backend can't."""
    try:
        with graph_captures.Guard() as is_safe:
            if is_safe and only_stream:
                backend.wait_for_stream()
            elif is_safe:
                backend.synchronize()
    except backend.deferred_errors:
        raise
    except Exception as error:
        log.warn_once(
            "sync", f"Waiting for {backend.name} failed ({log.cause(error)}), so {consequence}."
        )
        return False
    return True


def wait_briefly(backend: Backend) -> bool:
    """Wait a limited time for this thread's stream. Returns False if the backend has no events."""
    try:
        timer = backend.device_timer()
        if timer is None or (place := timer.current_stream()) is None:
            return False
        with graph_captures.Guard() as is_safe:
            if is_safe and not timer.is_capturing():
                timer.record(event := timer.new_event(place[0]), place[1])
                deadline = time.monotonic() + _WAIT_AT_EXIT_S
                while timer.elapsed_ns(event, event) is None and time.monotonic() < deadline:
                    time.sleep(0.001)
    except Exception as error:
        log.info(f"Waiting for the device at exit failed ({log.cause(error)}).")
    return True
