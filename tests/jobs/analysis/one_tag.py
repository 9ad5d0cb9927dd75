"""Eight steps with one tag, whose name is the argument."""

import sys

from xprof_tags import Profiler

prof = Profiler()
for _ in prof.steps(range(8)):
    with prof.range(sys.argv[1]):
        pass
