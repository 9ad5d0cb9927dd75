"""Opens the window twice, with a new Profiler for each epoch."""

import time

import xprof_tags

for _ in range(2):
    prof = xprof_tags.Profiler()
    for _ in prof.steps(range(4)):
        with prof.range("work"):
            time.sleep(0.005)
    time.sleep(2)  # nsys takes up to a second to end its capture.
