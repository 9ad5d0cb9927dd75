"""Uses a Profiler that is off, and checks that this imports nothing."""

import sys

import xprof_tags

loaded = set(sys.modules)
heavy = {"torch", "paddle", "mxnet", "numpy", "nvtx", "cProfile", "xprof_tags.analysis"}
assert not loaded & heavy
with xprof_tags.Profiler(stop_step=1) as prof:
    for step, _ in prof.steps(range(3)):
        assert not prof.profile_setup(step)
        with prof.profile_tag(step, "a"), xprof_tags.range("b", "red"):
            prof.mark(prof.backend)
    assert not prof.active
    assert "off" in prof.describe()
assert set(sys.modules) == loaded, set(sys.modules) - loaded
