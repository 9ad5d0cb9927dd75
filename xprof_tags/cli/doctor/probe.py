"""Tries one backend's hooks. It runs in a process of its own, so that a crash is only a finding."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator

from xprof_tags._base import log
from xprof_tags._nvtx import fallbacks
from xprof_tags._settings import registry
from xprof_tags.backend import Backend, _reason

_KNOWN_WAIT_S = 0.1


def try_hooks(name: str) -> Iterator[str]:
    try:
        backend = registry.load(name)
    except Exception as error:
        yield f"{name}: installed, but won't import ({log.cause(error)})"
        return
    trials: dict[str, Callable[[], object]]
    if name == registry.NO_FRAMEWORK:
        yield f"{name}: the backend without a framework, and the others' fallback"
        trials = {"nvtx package": _try_package, "CUDA profiler": _try_cuda}
    else:
        yield f"{name}: {getattr(sys.modules.get(name), '__version__', 'a plug-in')}"
        color = backend.default_color
        trials = {
            "range": _one_then_other(
                lambda: backend.range_push("doctor", color), backend.range_pop
            ),
            "start/end range": lambda: backend.range_end(backend.range_start("doctor", color)),
            "mark": lambda: backend.mark("doctor", color),
            "CUDA profiler": _one_then_other(backend.profiler_start, backend.profiler_stop),
        }
    for kind, trial in trials.items():
        try:
            trial()
            yield f"  {kind}: live"
        except NotImplementedError:
            yield f"  {kind}: not offered, so the fallback serves it"
        except Exception as error:
            yield f"  {kind}: not live ({_reason(error)})"
    if name != registry.NO_FRAMEWORK:
        try:
            yield f"  device time: {_check_timer(backend)}"
        except Exception as error:
            yield f"  device time: not live ({log.cause(error)})"


def _check_timer(backend: Backend) -> str:
    """Compare the device's timer with a wait that the host's clock has measured."""
    timer = backend.device_timer(initialize=True)
    if timer is None or (place := timer.current_stream()) is None:
        return "not available, as there is no GPU or this framework can't time one"
    device, stream = place
    start, end = timer.new_event(device), timer.new_event(device)
    # Each event happens between the two host readings around it.
    readings = []
    for event, wait_s in ((start, 0.0), (start, 0.0), (end, _KNOWN_WAIT_S)):  # The first warms up.
        time.sleep(wait_s)
        before = time.perf_counter_ns()
        timer.record(event, stream)
        backend.synchronize()
        readings.append((before, time.perf_counter_ns()))
    _, (start_earliest, start_latest), (end_earliest, end_latest) = readings
    least, most = end_earliest - start_latest, end_latest - start_earliest
    measured = timer.elapsed_ns(start, end) or 0
    figures = f"a wait of {least / 1e6:.1f} ms measured {measured / 1e6:.1f} ms on GPU {device}"
    if 0.98 * least <= measured <= 1.02 * most:
        return f"live ({figures})"
    return f"WRONG ({figures}). Set XPROF_TAGS_DEVICE_TIME=0, and use `sync`"


def _one_then_other(
    first: Callable[[], object], second: Callable[[], object]
) -> Callable[[], object]:
    return lambda: (first(), second())


def _try_package() -> None:
    import nvtx

    nvtx.push_range("doctor")
    nvtx.pop_range()


def _try_cuda() -> None:
    fallbacks.cuda_profiler("Start")
    fallbacks.cuda_profiler("Stop")
