"""Runs three steps with a red range, and exits with an NVTX range still open."""

import nvtx

import xprof_tags

for _ in xprof_tags.Profiler().steps("abc"):
    with xprof_tags.range("work", "red"):
        pass
nvtx.push_range("never ends")
