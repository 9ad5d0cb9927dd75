"""`mxnet.profiler`."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from contextlib import ExitStack

import mxnet
from mxnet import profiler

from xprof_tags._fallbacks import Unavailable
from xprof_tags.recorders.framework import ahead_of

# MXNet has no call that gives the state. In 1.9.1 and 2.0.0b1, its last releases, it is an int
# in what `Profiler::Get` returns, behind a vtable and a mutex.
_GET_PROFILER, _STATE_OFFSET = "_ZN5mxnet8profiler8Profiler3GetEPSt10shared_ptrIS1_E", 48


def _is_running() -> bool:
    get = getattr(mxnet.base._LIB, _GET_PROFILER, None)
    if get is None:
        return False
    get.restype = ctypes.c_void_p
    return ctypes.c_int.from_address(get(None) + _STATE_OFFSET).value == 1


class MXNetProfiler:
    def __init__(self, make_way: Callable[[], None]) -> None:
        if _is_running():
            raise Unavailable("MXNet's profiler is running already")
        self._domain = profiler.Domain("tags")
        self._configure("profile.json")
        profiler.set_state("run")
        self._watching = ExitStack()
        for name in ("set_config", "set_state"):
            self._watching.callback(ahead_of(profiler, name, make_way))

    def _configure(self, path: str) -> None:
        # With `continuous_dump`, a second window writes nothing.
        off = dict.fromkeys(("profile_memory", "profile_api", "continuous_dump"), False)
        profiler.set_config(filename=path, profile_symbolic=True, profile_imperative=True, **off)

    def begin(self, name: str) -> Callable[[], object]:
        task = profiler.Task(self._domain, name)
        task.start()
        end: Callable[[], object] = task.stop
        return end

    def stop(self, path: str) -> None:
        self._watching.close()
        profiler.set_state("stop")
        self._configure(path)
        profiler.dump()
        self._configure("profile.json")  # MXNet's own default
