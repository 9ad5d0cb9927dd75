"""Runs the same GPU work in each of six steps, profiled from step 2. Usage: FRAMEWORK STOP_STEP"""

import sys

from workloads import warmed_up

import xprof_tags

work, wait = warmed_up(sys.argv[1])
prof = xprof_tags.Profiler(start_step=2, stop_step=int(sys.argv[2]))
for step in range(6):
    prof.profile_setup(step)
    work()
    wait()
