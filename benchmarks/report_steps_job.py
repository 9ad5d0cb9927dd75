"""Records many short steps, each with new names, for `report.py`.

Usage: STEPS plain|memory
"""

import sys

import xprof_tags

prof = xprof_tags.Profiler(memory=sys.argv[2] == "memory")
for step in range(int(sys.argv[1])):
    prof.profile_setup(step)
    for phase in ("data", "forward", "backward", "optimizer"):
        with prof.profile_tag(step, phase):
            pass
