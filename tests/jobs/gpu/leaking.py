"""Frees its activations but leaks in `log`, until memory runs out. Usage: STEPS [LIMIT_MB]"""

import sys

import device
import torch

import xprof_tags

MB = 2**20
if sys.argv[2:]:
    device.limit_memory(int(sys.argv[2]) * MB)
device.initialize()


def allocate(megabytes):
    return torch.empty(megabytes * MB, dtype=torch.uint8, device="cuda")


leaked = []
prof = xprof_tags.Profiler()
for _ in prof.steps(range(int(sys.argv[1]))):
    with prof.range("forward"), prof.range("attention"):
        activations = allocate(100)
    with prof.range("backward"):
        del activations
    with prof.range("log"):
        leaked.append(allocate(20))
print(torch.cuda.max_memory_allocated() // MB)
