"""Prints the true time of some GPU work, then tags it without `sync` and with. Usage: FRAMEWORK"""

import sys
import time

from workloads import warmed_up

import xprof_tags

work, wait = warmed_up(sys.argv[1])
began = time.perf_counter_ns()
work()
wait()
print(time.perf_counter_ns() - began)

for sync in (False, True):
    with xprof_tags.Profiler(enabled=True, sync=sync) as prof:
        prof.start()
        with prof.range(f"sync={sync}"):
            work()
    wait()
