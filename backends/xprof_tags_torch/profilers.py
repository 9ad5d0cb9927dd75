"""`torch.profiler`, and operator ranges. They share one state, and nesting crashes the process."""

from __future__ import annotations

import gc
from collections.abc import Callable
from functools import partial

import torch
from torch.autograd import profiler as autograd_profiler

from xprof_tags.backend import Unavailable
from xprof_tags_torch import device

ENTRY_POINTS = (
    (autograd_profiler.profile, "_prepare_trace"),
    (autograd_profiler.emit_nvtx, "__enter__"),
)
#: torch adds this key to its step counters when any `torch.profiler.profile` is made.
_STEP_COUNTER = "ProfilerStep"


def _check_that_none_is_running() -> None:
    # The first is true on a profiler's own thread, and the second on every thread.
    is_running = torch.autograd._profiler_enabled() or autograd_profiler._is_profiler_enabled
    if is_running or (_program_has_made_a_profiler() and _any_is_warming_up()):
        raise Unavailable("another of torch's profilers is running")


def _program_has_made_a_profiler() -> bool:
    return _STEP_COUNTER in autograd_profiler.KinetoStepTracker._step_dict


def _any_is_warming_up() -> bool:
    """A profiler on a schedule holds the shared state while it warms up, but sets no flag.

    Only its own object shows that, and finding it takes a scan of the heap.
    """
    return any(
        type(each) is autograd_profiler.profile
        and getattr(each, "entered", False)
        and getattr(each, "kineto_results", True) is None
        for each in gc.get_referrers(autograd_profiler.profile)
    )


class TorchProfiler:
    def __init__(self, with_gpu: bool) -> None:
        _check_that_none_is_running()
        activities = [torch.profiler.ProfilerActivity.CPU]
        if with_gpu:
            activities.append(torch.profiler.ProfilerActivity.CUDA)
        is_first = not _program_has_made_a_profiler()
        self._profile = torch.profiler.profile(activities=activities)
        if is_first:
            autograd_profiler.KinetoStepTracker.erase_step_count(_STEP_COUNTER)
        try:
            self._profile.start()
        except BaseException:  # Starting takes long enough for Ctrl-C to land in it.
            _disable_profiler()  # Exiting with it on would crash.
            raise

    def begin_range(self, name: str) -> Callable[[], object]:
        block = torch.profiler.record_function(name)
        block.__enter__()
        return partial(block.__exit__, None, None, None)

    def stop(self, path: str | None) -> None:
        was_taken_over = not autograd_profiler._is_profiler_enabled
        if was_taken_over:
            # Another thread's profiler has ended the shared session. Stopping would crash without
            # a new one.
            self._profile.profiler._prepare_trace()
        with device.one_in_use():  # It waits for the current device.
            self._profile.stop()
        if was_taken_over:
            raise Unavailable("a profiler on another thread has taken its events")
        if path is not None:
            self._profile.export_chrome_trace(path)

    def stop_in_forked_child(self) -> None:
        _discard_profiler()


def start_operator_ranges() -> Callable[[], None]:
    """Do what `emit_nvtx` does, without its wait for the GPU, which raises if there is none."""
    _check_that_none_is_running()
    low_level = torch._C._profiler
    # The flags are for shapes, memory, stacks, FLOPs and modules.
    flags = (False, False, False, False, False)
    config = low_level.ProfilerConfig(
        low_level.ProfilerState.NVTX, *flags, low_level._ExperimentalConfig()
    )
    torch.autograd._enable_profiler(config, set())
    autograd_profiler._run_on_profiler_start()
    return _disable_profiler


def _disable_profiler() -> None:
    if torch.autograd._profiler_enabled():
        torch.autograd._disable_profiler()
    autograd_profiler._run_on_profiler_stop()


def _discard_profiler() -> None:
    """Take the profiler off this thread, without stopping it in the usual way.

    That would first process every event so far, and would call CUDA, which a forked child must not.
    """
    if torch.autograd._profiler_enabled():  # It isn't if another thread has forked.
        options = torch._C._autograd._ProfilerDisableOptions(True, False)  # Clean up, gather none.
        torch.autograd._disable_profiler_legacy(options)
    autograd_profiler._run_on_profiler_stop()
