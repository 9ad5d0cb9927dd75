"""Prints the backend that `auto` picks, before and after it imports a module. Usage: MODULE"""

import importlib
import sys

import xprof_tags

prof = xprof_tags.Profiler(enabled=True)
prof.profile_setup(0)
print(prof.backend, "toy_plugin" in sys.modules)
importlib.import_module(sys.argv[1])
prof.profile_setup(1)
print(prof.backend)
