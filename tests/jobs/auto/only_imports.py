"""Runs a plain loop after `import xprof_tags`, with no Profiler. Usage: only_imports.py SCRIPT"""

import runpy
import sys

import xprof_tags  # noqa: F401

runpy.run_path(sys.argv[1])
