"""Every tenth step skips its range_pop. Usage: missing_pop.py STEPS"""

import sys

from xprof_tags import Profiler

prof = Profiler()
for step in range(int(sys.argv[1])):
    prof.profile_setup(step)
    prof.range_push("batch")
    with prof.range("forward"):
        sum(range(2000))
    if step % 10 != 9:
        prof.range_pop()
