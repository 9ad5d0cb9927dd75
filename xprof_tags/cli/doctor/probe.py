"""Tries one backend's hooks. It runs in a process of its own, so that a crash is only a finding."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator

from xprof_tags._base import log
from xprof_tags._nvtx import fallbacks
from xprof_tags._settings import registry
from xprof_tags.backend import Unavailable

#: Sets the probe's lines apart from what a framework prints. JSON follows it.
PREFIX = "xprof_tags doctor: "
#: The probe's last line, whose absence means that it crashed.
FINISHED = ""


def main(name: str) -> None:
    for line in _probe(name):
        print(f"\n{PREFIX}{json.dumps(line)}", flush=True)
    print(f"{PREFIX}{json.dumps(FINISHED)}", flush=True)


def _probe(name: str) -> Iterator[str]:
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
        except Unavailable as error:
            yield f"  {kind}: not live ({error})"
        except Exception as error:
            yield f"  {kind}: not live ({log.cause(error)})"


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
