"""Runs the framework's profiler beside record=framework. Usage: FRAMEWORK theirs|ours (first)"""

# ruff: noqa: E402
import importlib
import sys

name, first = sys.argv[1:]
framework = importlib.import_module(name)  # The framework comes first, as in most scripts.

from their_profilers import PROFILERS

import xprof_tags

prof = xprof_tags.Profiler(enabled=True, record="framework,trace", stop_step=1)
if first == "ours":
    prof.profile_setup(0)
with PROFILERS[name](framework):
    if first == "theirs":
        prof.profile_setup(0)
    with prof.range("x"):
        prof.profile_setup(1)
