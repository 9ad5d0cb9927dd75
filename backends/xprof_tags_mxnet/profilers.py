"""`mxnet.profiler`."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

import mxnet
from mxnet import profiler

from xprof_tags.backend import Unavailable

ENTRY_POINTS = ((profiler, "set_config"), (profiler, "set_state"))
_DEFAULT_FILE = "profile.json"

# MXNet has no call that gives its profiler's state. It is an int in the object that
# `Profiler::Get` returns, behind a vtable and a mutex. That layout was tested on these releases.
_TESTED_RELEASES = ("1.9.1", "2.0.0beta1")
_GET_PROFILER = "_ZN5mxnet8profiler8Profiler3GetEPSt10shared_ptrIS1_E"
_STATE_OFFSET = 48


def _is_known_to_be_running() -> bool:
    get_profiler = getattr(mxnet.base._LIB, _GET_PROFILER, None)
    if mxnet.__version__ not in _TESTED_RELEASES or get_profiler is None:
        return False
    get_profiler.restype = ctypes.c_void_p
    return ctypes.c_int.from_address(get_profiler(None) + _STATE_OFFSET).value == 1


def _configure(path: str) -> None:
    profiler.set_config(
        filename=path,
        profile_symbolic=True,
        profile_imperative=True,
        profile_memory=False,
        profile_api=False,
        continuous_dump=False,  # With it, a second window writes nothing.
    )


class MXNetProfiler:
    def __init__(self) -> None:
        if _is_known_to_be_running():
            raise Unavailable("MXNet's profiler is running already")
        self._domain = profiler.Domain("tags")
        _configure(_DEFAULT_FILE)
        profiler.set_state("run")

    def begin_range(self, name: str) -> Callable[[], object]:
        task = profiler.Task(self._domain, name)
        task.start()
        end: Callable[[], object] = task.stop
        return end

    def stop(self, path: str | None) -> None:
        profiler.set_state("stop")
        if path is not None:
            _configure(path)
            profiler.dump()
            _configure(_DEFAULT_FILE)

    def stop_in_forked_child(self) -> None:
        self.stop(None)
