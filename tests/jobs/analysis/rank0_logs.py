"""For two ranks. Only rank 0 logs, and rank 1 waits for it in the next backward pass."""

import time

import torch
import torch.distributed as dist

from xprof_tags import Profiler

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
prof = Profiler()
for _ in prof.steps(range(15)):
    with prof.range("forward"):
        loss = model(torch.ones(4, 16)).mean()
    with prof.range("backward"):
        loss.backward()
    if dist.get_rank() == 0:
        with prof.range("log_images"):
            time.sleep(0.06)
# DDP keeps Gloo's threads alive, and they can abort the process while Python shuts down.
del model
dist.destroy_process_group()
