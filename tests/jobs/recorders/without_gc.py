"""Records two windows with the framework's profiler and no collector. Prints how many files."""

import gc
import os
import sys

import xprof_tags
from kits import KITS

KITS[sys.argv[1]]()
gc.disable()
gc.collect = gc.get_referrers = None
with xprof_tags.Profiler(enabled=True, record="framework", stop_step=1) as prof:
    for step in (0, 1, 0, 1):
        prof.profile_setup(step)
print(len(os.listdir("xprof_out")))
