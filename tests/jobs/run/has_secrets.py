"""Fails in its third step, with its last argument as the exception's message."""

import sys

import xprof_tags

prof = xprof_tags.Profiler()
for step, _ in prof.steps(range(4)):
    with prof.range("work"):
        if step == 2:
            raise PermissionError(sys.argv[-1])
