"""Imports its framework after making a Profiler, and prints the backend. Usage: BACKEND"""

import importlib
import sys

import xprof_tags

early = xprof_tags.range("decorated at import")(lambda: None)
prof = xprof_tags.Profiler(enabled=True)
with prof.range("imports"):
    assert prof.backend == "nvtx"
    if sys.argv[1] != "nvtx":
        importlib.import_module(sys.argv[1])
prof.profile_setup(0)
early()
print(prof.backend)
