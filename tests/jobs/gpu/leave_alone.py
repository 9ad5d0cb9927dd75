"""Programs whose devices the library must leave alone. Usage: CASE. Prints the counters as JSON."""

import json
import sys
import threading

import device

import xprof_tags
from xprof_tags import Profiler, bench

framework = device.framework


def on_gpu_1():
    if device.FRAMEWORK == "torch":
        return framework.ones(1, device="cuda:1")
    array = framework.nd.ones(1, framework.gpu(1))
    array.wait_to_read()
    return array


def cpu_job():
    record = "trace,framework" if device.FRAMEWORK == "torch" else "trace"
    with Profiler(enabled=True, record=record, sync=True, memory=True) as prof:
        for _ in prof.steps(range(2)):
            prof.start()
    bench.compare({"nothing": int}, rounds=2, round_seconds=0.001)


def range_before_set_device():
    with Profiler(enabled=True) as prof:
        with prof.range("read the config"):
            pass
        framework.cuda.set_device(1)
        on_gpu_1()
        for _ in prof.steps(range(2)):
            pass


def no_set_device():
    """The current device stays 0, on this thread and on a new one."""

    def load():
        with prof.range("load"):
            pass

    on_gpu_1()
    with Profiler(enabled=True, sync=True, memory=True) as prof:
        for _ in prof.steps(range(2)):
            (loader := threading.Thread(target=load)).start()
            loader.join()
    bench.compare({"allocate": on_gpu_1}, rounds=2, round_seconds=0.001)


def profilers_with_no_set_device():
    on_gpu_1()
    with Profiler(enabled=True, record="framework") as prof:
        for _ in prof.steps(range(2)):
            pass


def one_wait_at_the_end():
    device.initialize()
    before = sum(device.counters().waits)
    with Profiler(enabled=True, stop_step=5) as prof:
        for step in range(7):
            prof.profile_setup(step)
            assert sum(device.counters().waits) - before == (step >= 5)
            with prof.range("work"):
                device.work(5)


def exit_with_a_stuck_device():
    device.initialize()
    Profiler(enabled=True).profile_setup(0)
    device.work(3_600_000)


def closed_by_another_thread():
    device.initialize()
    prof = Profiler(enabled=True)
    prof.profile_setup(0)
    before = device.counters().waits
    (other := threading.Thread(target=prof.close)).start()
    other.join()
    assert device.counters().waits == before


def ranges_under_a_tool():
    """The test sets the tool's variable, and so profiling is on only because of the tool."""
    device.initialize()
    with xprof_tags.range("the script has its own start"):
        device.work(1)
    with xprof_tags.range("later"):
        pass


def step_under_a_tool():
    Profiler().profile_setup(0)


globals()[sys.argv[1]]()
print(json.dumps(device.counters()._asdict()))
