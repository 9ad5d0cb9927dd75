"""The GPU as a job sees it, whether real or simulated. Run such jobs with the `gpu` fixture.

Importing this module imports the framework, but doesn't initialise CUDA.
"""

import ctypes
import functools
import importlib
import math
import os
import time
from typing import NamedTuple

FRAMEWORK = os.environ["XPROF_TAGS_TEST_FRAMEWORK"]
framework = importlib.import_module(FRAMEWORK)

_simulator = ctypes.CDLL(None)
IS_SIMULATED = hasattr(_simulator, "sim_read_counters")


def initialize():
    """Initialises CUDA on the current device, so that later calls of `work` don't block."""
    work(1)
    wait()


def work(ms):
    """Queues about `ms` of device time on the current stream, and returns without waiting.

    The simulated time is exact. On a real GPU the first call blocks to measure the device's speed.
    MXNet has no current device, and uses GPU 0.
    """
    if not IS_SIMULATED:
        _queue_real_work(ms / _ms_per_unit())
    elif FRAMEWORK == "torch":
        _simulator.sim_set_next_kernel_ms(ctypes.c_double(ms))
        framework.cuda._sleep(1)
    else:  # The simulator does 1e8 multiply-adds in a millisecond.
        matrix = framework.nd.empty((1000, max(1, round(100 * ms))), framework.gpu())
        framework.nd.dot(matrix, matrix, transpose_b=True)


def wait():
    """Blocks until the current device has finished its work."""
    if FRAMEWORK == "torch":
        framework.cuda.synchronize()
    elif FRAMEWORK == "paddle":
        framework.device.synchronize()
    else:
        framework.nd.waitall()


def _queue_real_work(units):
    """A unit is a million clock cycles on torch, and one matrix product on the others."""
    if FRAMEWORK == "torch":
        framework.cuda._sleep(round(units * 1e6))
        return
    multiply = framework.matmul if FRAMEWORK == "paddle" else framework.nd.dot
    for _ in range(math.ceil(units)):
        multiply(_matrix(), _matrix())


@functools.cache
def _matrix():
    if FRAMEWORK == "paddle":
        return framework.ones([4096, 4096])
    return framework.nd.ones((4096, 4096), framework.gpu())


@functools.cache
def _ms_per_unit():
    """The best of several rounds, since a slow one would make `work` queue too little."""
    units, seconds = 50, []
    for _ in range(4):
        began = time.perf_counter()
        _queue_real_work(units)
        wait()
        seconds.append(time.perf_counter() - began)
    return min(seconds) * 1000 / units


# The rest works only on the simulated GPU.


class Counters(NamedTuple):
    """What this process has asked of CUDA so far, on any thread. Pairs are by device."""

    #: 1 for a device that has a context, and otherwise 0.
    contexts: tuple[int, int]
    #: Calls that wait for a device, stream or event, even if that had nothing left to do. They
    #: include blocking copies, and the wait of MXNet's engine after each operator.
    waits: tuple[int, int]
    profiler_starts: int
    profiler_stops: int
    #: Events that were created and not yet destroyed.
    live_events: int
    #: Calls that record, query or wait for an event, or read an elapsed time.
    event_calls: int
    #: Those of them that came while any stream was capturing a graph.
    event_calls_in_capture: int


def counters():
    values = (ctypes.c_int * 9)()
    _simulator.sim_read_counters(values)
    return Counters(tuple(values[:2]), tuple(values[2:4]), *values[4:])


def fail_events(on=True):
    """From now on, creating an event and all that `event_calls` counts give a CUDA error."""
    _simulator.sim_fail_events(ctypes.c_bool(on))


def limit_memory(size):
    """Gives each device `size` bytes in all, instead of 8 GiB."""
    _simulator.sim_limit_memory(ctypes.c_size_t(size))
