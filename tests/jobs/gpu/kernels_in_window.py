"""Runs the same GPU work in each of six steps, profiled from step 2. Usage: STOP_STEP"""

import sys

import device

import xprof_tags

device.initialize()
prof = xprof_tags.Profiler(start_step=2, stop_step=int(sys.argv[1]))
for step in range(6):
    prof.profile_setup(step)
    device.work(20)
    device.wait()
