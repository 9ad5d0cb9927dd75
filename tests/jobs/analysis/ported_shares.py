"""The shape of the ported ResNet-50 loop. Training takes 60% of a step, and the fetch 40%."""

import time

from xprof_tags import Profiler

for _ in range(2):
    profiler, loader, idx = Profiler(), iter(range(10)), 0
    while not profiler.profile_setup(idx):
        idx += 1
        if next(loader, None) is None:
            break
        time.sleep(0.02)  # the fetch
        with profiler.profile_tag(idx, "Training"):
            time.sleep(0.03)
    time.sleep(0.5)  # the checkpoint
