"""Emits nested ranges for `report.py`. Usage: COUNT"""

import sys

import xprof_tags

prof = xprof_tags.Profiler()
for step in range(int(sys.argv[1]) // 100):
    prof.profile_setup(step)
    for phase in ("data", "forward", "backward", "optimizer"):
        with prof.range(phase):
            for layer in range(24):
                with prof.range(f"layer {layer}"):
                    pass
