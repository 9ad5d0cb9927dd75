"""Prints the megabytes that a long loop adds, for footprint.py. Usage: traced|bare|tagged COUNT"""

import sys
from pathlib import Path

import xprof_tags


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


case, count = sys.argv[1], int(sys.argv[2])
if case == "traced":
    prof = xprof_tags.Profiler(enabled=True, record="trace")
else:
    from torch.cuda import nvtx

    prof = xprof_tags.Profiler()

before = megabytes("VmRSS")
for step in range(count):
    if case == "traced":
        with prof.range("x"):
            pass
    elif case == "bare":
        nvtx.range_push(f"Iter-{step}-x")
        nvtx.range_pop()
    else:
        with prof.profile_tag(step, "x", "red"):
            pass
print("is", megabytes("VmHWM") - before)
