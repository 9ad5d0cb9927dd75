"""Reports no steps, and imports its framework after its first range."""

import importlib
import time

import xprof_tags

prof = xprof_tags.Profiler(enabled=True)
with prof.range("imports"):
    device = importlib.import_module("device")
    device.initialize()
time.sleep(0.01)
with prof.range("work"):
    device.work(5)
