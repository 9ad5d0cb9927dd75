"""A long loop whose host runs ahead of the device, with one step that is slow on the device."""

import time

import device

from long_runs import shrink_limits
from xprof_tags import Profiler

shrink_limits(setattr)
device.initialize()
with Profiler(enabled=True) as prof:
    for step in range(700):
        prof.profile_setup(step)
        with prof.range("forward"):
            device.work(500 if step == 333 else 3)
        with prof.range("log"):
            time.sleep(0.0002)
            if step % 10 == 9:
                device.wait()
