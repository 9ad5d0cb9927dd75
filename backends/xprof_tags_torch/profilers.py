"""`torch.profiler` and `emit_nvtx`. They share one state, and nesting them crashes the process."""

from __future__ import annotations

import gc
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from unittest import mock

import torch
from torch.autograd import profiler as autograd_profiler

from xprof_tags._fallbacks import Unavailable
from xprof_tags.recorders.framework import ahead_of


def _check_free() -> None:
    # One on a schedule isn't enabled while it warms up, but holds the state already.
    prepared = (
        o
        for o in gc.get_referrers(autograd_profiler.profile)
        if type(o) is autograd_profiler.profile
    )
    if torch.autograd._profiler_enabled() or any(
        getattr(each, "entered", False) and getattr(each, "kineto_results", True) is None
        for each in prepared
    ):
        raise Unavailable("another of torch's profilers is running")


def _watch(make_way: Callable[[], None]) -> ExitStack:
    undo = ExitStack()
    undo.callback(ahead_of(autograd_profiler.profile, "_prepare_trace", make_way))
    undo.callback(ahead_of(autograd_profiler.emit_nvtx, "__enter__", make_way))
    return undo


class TorchProfiler:
    def __init__(self, make_way: Callable[[], None]) -> None:
        _check_free()
        activities = [torch.profiler.ProfilerActivity.CPU]
        activities += [torch.profiler.ProfilerActivity.CUDA] * torch.cuda.is_available()
        self._profile = torch.profiler.profile(activities=activities)
        self._profile.start()
        self._watching = _watch(make_way)

    def begin(self, name: str) -> Callable[[], object]:
        block = torch.profiler.record_function(name)
        block.__enter__()
        return partial(block.__exit__, None, None, None)

    def stop(self, path: str) -> None:
        self._watching.close()
        self._profile.stop()
        self._profile.export_chrome_trace(path)


def operator_ranges(make_way: Callable[[], None]) -> Callable[[], None]:
    _check_free()
    ranges = autograd_profiler.emit_nvtx()

    def without_a_gpu() -> ExitStack:
        """`emit_nvtx` waits for the GPU at both ends, which raises where there is none."""
        patch = ExitStack()
        if not torch.cuda.is_available():
            patch.enter_context(mock.patch.object(torch.cuda, "synchronize"))
        return patch

    with without_a_gpu():
        ranges.__enter__()
    watching = _watch(make_way)

    def turn_off() -> None:
        watching.close()
        with without_a_gpu():
            ranges.__exit__(None, None, None)

    return turn_off
