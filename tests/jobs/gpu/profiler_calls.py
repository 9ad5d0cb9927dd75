"""Prints the CUDA profiler's starts and stops so far, in each of six steps and after them."""

import json

import device

import xprof_tags


def calls():
    counters = device.counters()
    return counters.profiler_starts, counters.profiler_stops


device.initialize()
seen = []
with xprof_tags.Profiler(enabled=True, start_step=2, stop_step=4) as prof:
    for step in range(6):
        prof.profile_setup(step)
        with prof.range("work"):
            device.work(1)
        seen.append(calls())
print(json.dumps([*seen, calls()]))
