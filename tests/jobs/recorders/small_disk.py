"""Traces a thousand steps while no file may grow past 5,000 bytes, and prints their sum."""

import resource

import xprof_tags

prof = xprof_tags.Profiler(enabled=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
print(sum(item for _, item in prof.steps(range(1000))))
