"""Opens the window twice, with a new Profiler for each epoch. Usage: epochs.py [--pause]"""

import sys
import time

import xprof_tags

for epoch in range(2):
    if epoch and "--pause" in sys.argv:
        time.sleep(2)  # nsys takes up to a second to end its capture.
    prof = xprof_tags.Profiler()
    for _ in prof.steps(range(4)):
        with prof.range("work"):
            time.sleep(0.005)
