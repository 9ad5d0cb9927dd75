"""Ranges that are hard to time on the device. Usage: CASE"""

import contextlib
import os
import signal
import sys
import threading

import device
import torch

from xprof_tags import Profiler
from xprof_tags.recorders import device_time


def work(prof, name, ms):
    with prof.range(name):
        device.work(ms)


def side_stream(prof):
    device.initialize()
    side = torch.cuda.Stream()
    for _ in prof.steps(range(3)):
        work(prof, "main", 30)
        with torch.cuda.stream(side):
            work(prof, "side", 10)


def no_steps_and_a_late_device(prof):
    with prof.range("on the host"):
        pass
    device.initialize()
    device.work(5)
    device.wait()
    work(prof, "work", 10)


def graph_capture(prof):
    device.initialize()
    graph = torch.cuda.CUDAGraph()
    for step, _ in prof.steps(range(3)):
        work(prof, "before", 5)
        if step == 1:
            with prof.range("around"), torch.cuda.graph(graph):
                work(prof, "captured", 5)
                (other := threading.Thread(target=many_ranges, args=(prof, 300))).start()
                other.join()
                many_ranges(prof, 300)
    assert not device.IS_SIMULATED or device.counters().event_calls_in_capture == 0


def refused_capture(prof):
    device.initialize()
    for _ in prof.steps(range(3)):
        with contextlib.suppress(RuntimeError):  # It isn't allowed on the default stream.
            torch.cuda.CUDAGraph().capture_begin()
        work(prof, "work", 1)


def no_steps_on_another_thread(prof):
    device_time.EVENT_LIMIT = 1000
    device.initialize()
    (other := threading.Thread(target=many_ranges, args=(prof, 2000))).start()
    other.join()


def many_ranges(prof, count):
    for _ in range(count):
        with prof.range("many"):
            pass


def device_far_behind(prof):
    device_time.EVENT_LIMIT = 100
    device.initialize()
    for step, _ in prof.steps(range(3)):
        device.work(1000 if step == 0 else 0)
        many_ranges(prof, 200 if step == 0 else 10)
        assert device.counters().live_events <= 100
        device.wait()
    prof.close()
    assert device.counters().live_events == 0


def failing_events(prof):
    device.initialize()
    for step, _ in prof.steps(range(4)):
        device.fail_events(step >= 2)
        work(prof, "work", 5)
        device.wait()


def killed(prof):
    device.initialize()
    for step, _ in prof.steps(range(9)):
        if step == 4:
            os.kill(os.getpid(), signal.SIGKILL)
        work(prof, "work", 5)
        device.wait()


def forked_worker(prof):
    device.initialize()
    for _ in prof.steps(range(2)):
        work(prof, "work", 5)
        before = device.counters()
        if os.fork() == 0:
            many_ranges(prof, 300)
            os._exit(device.counters() != before)
        assert os.wait()[1] == 0


def compiled(prof):
    device.initialize()

    @torch.compile(fullgraph=True, backend="eager")
    def double(tensor):
        with prof.range("compiled"):
            return tensor * 2

    for _ in prof.steps(range(2)):
        with prof.range("call"):
            double(torch.ones(2))


with Profiler(enabled=True) as profiler:
    globals()[sys.argv[1]](profiler)
