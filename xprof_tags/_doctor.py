"""Tries each backend's hooks, in a process of its own so that a crash is only a finding."""

from __future__ import annotations

import json
import platform
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator

from xprof_tags import __version__, _config, _fallbacks, _registry
from xprof_tags._base import log, nsys_program

_PREFIX = "xprof_tags doctor: "  # sets our lines apart from what a framework prints
_TIMEOUT_S = 180


def examine() -> Iterator[str]:
    yield f"xprof-tags {__version__}, Python {platform.python_version()}"
    try:
        settings, origins = _config.resolve({})
        given = [f"{key}={getattr(settings, key)} ({origin})" for key, origin in origins.items()]
        yield "settings: " + (", ".join(given) or "the defaults")
    except _config.ConfigError as error:
        yield f"settings: {error}"
    if (nsys := nsys_program.find()) is None:
        yield "nsys: not found on PATH. The built-in trace works without it."
    elif (version := nsys_program.version(nsys)) is None:
        yield f"nsys: {nsys} won't run or won't give its version"
    else:
        yield f"nsys: {version[0]}.{version[1]}, at {nsys}"
    for name in (*_registry.FRAMEWORKS, *_registry.plugins(), _registry.NO_FRAMEWORK):
        if name in _registry.FRAMEWORKS and not _registry.is_installed(name):
            yield f"{name}: not installed"
        else:
            yield from _examine_backend(name)


def _examine_backend(name: str) -> Iterator[str]:
    command = [sys.executable, "-m", __name__, name]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        yield f"{name}: no answer in {_TIMEOUT_S} s"
        return
    said = done.stdout.decode(errors="replace").splitlines()
    lines = [json.loads(line[len(_PREFIX) :]) for line in said if line.startswith(_PREFIX)]
    yield from filter(None, lines)
    if "" not in lines:  # the probe's last word
        code = done.returncode
        how = f"{signal.strsignal(-code)}" if code < 0 else f"exit code {code}"
        yield (
            f"  crashed in the next hook ({how})" if lines else f"{name}: crashed on import ({how})"
        )


def _probe(name: str) -> Iterator[str]:
    try:
        backend = _registry.load(name)
    except Exception as error:
        yield f"{name}: installed, but won't import ({log.cause(error)})"
        return
    trials: dict[str, Callable[[], object]]
    if name == _registry.NO_FRAMEWORK:
        yield f"{name}: the backend without a framework, and the others' fallback"
        trials = {"nvtx package": _try_package, "CUDA profiler": _try_cuda}
    else:
        yield f"{name}: {getattr(sys.modules.get(name), '__version__', 'a plug-in')}"
        color = backend.default_color
        trials = {
            "range": _both(lambda: backend.range_push("doctor", color), backend.range_pop),
            "start/end range": lambda: backend.range_end(backend.range_start("doctor", color)),
            "mark": lambda: backend.mark("doctor", color),
            "CUDA profiler": _both(backend.profiler_start, backend.profiler_stop),
        }
    for kind, trial in trials.items():
        try:
            trial()
            yield f"  {kind}: live"
        except NotImplementedError:
            yield f"  {kind}: not offered, so the fallback serves it"
        except _fallbacks.Unavailable as error:
            yield f"  {kind}: not live ({error})"
        except Exception as error:
            yield f"  {kind}: not live ({log.cause(error)})"


def _both(first: Callable[[], object], second: Callable[[], object]) -> Callable[[], object]:
    return lambda: (first(), second())


def _try_package() -> None:
    import nvtx

    nvtx.push_range("doctor")
    nvtx.pop_range()


def _try_cuda() -> None:
    _fallbacks.cuda_profiler("Start")
    _fallbacks.cuda_profiler("Stop")


if __name__ == "__main__":
    for _line in _probe(sys.argv[1]):
        print(f"\n{_PREFIX}{json.dumps(_line)}", flush=True)
    print(f'{_PREFIX}""', flush=True)
