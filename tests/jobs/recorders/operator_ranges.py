"""Runs a small net through two windows with operators=True. Usage: FRAMEWORK"""

import sys

import kits
import xprof_tags

kit = kits.KITS[sys.argv[1]]()
net, prof = kit.net(), xprof_tags.Profiler(operators=True, start_step=1, stop_step=2)
for step in (0, 1, 2, 0, 1, 2):
    prof.profile_setup(step)
    with prof.range("forward"):
        kit.array(net(kit.tensor()))
