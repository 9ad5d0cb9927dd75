"""A loop that the GPU limits. Usage: LOADER_SECONDS FORWARD_MS"""

import sys
import time

import device
import torch

import xprof_tags

loader_seconds, forward_ms = map(float, sys.argv[1:])
device.initialize()
weight = torch.ones(8, device="cuda", requires_grad=True)
optimizer = torch.optim.SGD([weight], 0.1)

prof = xprof_tags.Profiler()
for step in range(14):
    prof.profile_setup(step)
    with prof.range("data"):
        time.sleep(loader_seconds)
        batch = torch.ones(8).to("cuda")  # This copy waits for the step before.
    with prof.range("forward"):
        loss = (weight * batch).sum()
        device.work(forward_ms)
    with prof.range("backward"):
        loss.backward()
        device.work(40)
    with prof.range("optimizer"):
        optimizer.step()
        optimizer.zero_grad()
