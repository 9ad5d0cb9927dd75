"""Keeps a core busy for long enough to be sampled, and prints its pid."""

import os
import time

import xprof_tags

prof = xprof_tags.Profiler()
for _ in prof.steps(range(4)):
    with prof.range("work"):
        until = time.process_time() + 0.05
        while time.process_time() < until:
            sum(range(1000))
print(os.getpid())
