"""Checks the simulated GPU itself, through torch.

Work that must still be running takes an hour, so that a slow machine can't change a result.
"""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import device
import pytest
import torch

HOUR_MS = 3_600_000
INVALID_HANDLE = 400
cuda = ctypes.CDLL(None)


def recorded_event():
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def on_another_thread(function):
    with ThreadPoolExecutor() as pool:
        return pool.submit(function).result()


def contexts():
    assert device.counters().contexts == (0, 0)
    torch.cuda.set_device(1)
    device.initialize()
    assert device.counters().contexts == (0, 1)
    assert device.counters().waits == (0, 1)
    assert on_another_thread(torch.cuda.current_device) == 0
    torch.cuda.set_device(0)


def waits():
    side, began = torch.cuda.Stream(), time.monotonic()
    with torch.cuda.stream(side):
        start = recorded_event()
        device.work(50)
        device.work(50)
        end = recorded_event()
    device.wait()
    assert side.query()
    assert time.monotonic() - began >= 0.1
    assert start.elapsed_time(end) >= 99.99


def events():
    def new_event(index):
        event = ctypes.c_void_p()
        with torch.cuda.device(index):
            torch.cuda.synchronize()
            assert cuda.cudaEventCreate(ctypes.byref(event)) == 0
            assert cuda.cudaEventRecord(event, None) == 0
        return event

    # torch would refuse these calls before they reach CUDA.
    before = device.counters().live_events
    first, second, ms = new_event(0), new_event(1), ctypes.byref(ctypes.c_float())
    assert device.counters().live_events == before + 2
    assert cuda.cudaEventRecord(second, None) == INVALID_HANDLE
    assert cuda.cudaEventElapsedTime(ms, first, second) == INVALID_HANDLE
    assert cuda.cudaGetLastError() == INVALID_HANDLE
    assert cuda.cudaEventDestroy(first) == cuda.cudaEventDestroy(second) == 0
    assert device.counters().live_events == before


def failures():
    event = recorded_event()
    device.fail_events()
    for call in (event.query, event.record, recorded_event):
        with pytest.raises(RuntimeError, match="CUDA error"):
            call()
    device.initialize()  # Kernels and waits still work.
    device.fail_events(False)
    assert event.query()


def graphs():
    graph, earlier = torch.cuda.CUDAGraph(), recorded_event()
    with torch.cuda.graph(graph):
        device.work(50)
        assert torch.cuda.is_current_stream_capturing()
        assert not on_another_thread(torch.cuda.is_current_stream_capturing)
        assert device.counters().event_calls_in_capture == 0
        on_another_thread(earlier.query)
    start = recorded_event()
    graph.replay()
    graph.replay()
    end = recorded_event()
    end.synchronize()
    assert start.elapsed_time(end) >= 99.99
    assert device.counters().event_calls_in_capture == 1


def memory():
    device.limit_memory(100 << 20)
    held = torch.empty(60 << 20, dtype=torch.uint8, device="cuda")
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty_like(held)
    del held
    assert torch.empty(80 << 20, dtype=torch.uint8, device="cuda").is_cuda


def streams():
    busy, waiting = torch.cuda.Stream(), torch.cuda.Stream()
    with torch.cuda.stream(busy):
        device.work(HOUR_MS)
        end = recorded_event()
    device.work(1)
    torch.cuda.current_stream().synchronize()
    torch.cuda.synchronize(1)
    assert waiting.query()
    waiting.wait_event(end)
    assert (busy.query(), end.query(), waiting.query()) == (False, False, False)


# The first needs a new process, and the last leaves device 0 busy.
for check in (contexts, waits, events, failures, graphs, memory, streams):
    check()
    print(check.__name__)
