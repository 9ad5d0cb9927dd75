"""A loop that keeps each step's output, and so leaks memory. It needs no framework.

xprof-tags run --memory --steps 5:35 -- python examples/leak.py
"""

import numpy as np

import xprof_tags

prof = xprof_tags.Profiler()
history = []
for step, batch in prof.steps(range(40)):
    with prof.range("forward"):
        output = np.full(500_000, float(batch))
    with prof.range("log"):
        history.append((step, output))  # The planted fault: its mean would have done.
