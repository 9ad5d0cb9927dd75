"""Data-parallel PyTorch training in which rank 1 reads from a slow disk. It needs no GPU.

xprof-tags run --auto --steps 5:20 -- torchrun --nproc-per-node 2 examples/straggler.py
"""

import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset


class Samples(Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        time.sleep(0.02 if dist.get_rank() == 1 else 0.001)  # The planted fault.
        return torch.rand(64)


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for batch in DataLoader(Samples(), batch_size=4):
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
dist.barrier()
dist.destroy_process_group()
