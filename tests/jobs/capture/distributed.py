"""Trains on gloo, with a DataLoader's workers, until rank 0 finds a file named `stop`."""

import os
import time

import torch
from torch import distributed

import xprof_tags


class Items(torch.utils.data.Dataset):
    def __len__(self):
        return 40

    @xprof_tags.range("decode")
    def __getitem__(self, index):
        return torch.ones(4)


distributed.init_process_group("gloo")
prof = xprof_tags.Profiler()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
loader = torch.utils.data.DataLoader(Items(), 4, num_workers=1, multiprocessing_context="fork")
must_stop = torch.zeros(1)
while not must_stop:
    for _, batch in prof.steps(loader, start=0):
        with prof.range("forward"):
            loss = model(batch).sum()
            time.sleep(0.002 + 0.05 * distributed.get_rank())
        with prof.range("backward"):
            loss.backward()
    must_stop[0] = os.path.exists("stop")
    distributed.broadcast(must_stop, 0)
# DDP keeps Gloo's threads alive, and they can abort the process while Python shuts down.
del model
distributed.destroy_process_group()
