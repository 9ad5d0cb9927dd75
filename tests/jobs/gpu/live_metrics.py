"""Prints the figures of a loop whose host runs ahead, and how often the library waited."""

import json
import time

import device

from xprof_tags import Profiler

device.initialize()
prof, rows = Profiler(), []
prof.on_metrics(rows.append, every=5)
waits = sum(device.counters().waits) if device.IS_SIMULATED else 0
for _ in prof.steps(range(30)):
    with prof.range("forward"):
        device.work(20)
    with prof.range("log"):
        time.sleep(0.012)
print(json.dumps([rows, sum(device.counters().waits) - waits if device.IS_SIMULATED else 0]))
