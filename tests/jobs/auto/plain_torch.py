"""Two epochs of four batches, in a script that knows nothing of xprof_tags."""

import os

import torch
from torch import nn

net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
if "WORLD_SIZE" in os.environ:
    torch.distributed.init_process_group("gloo")
    net = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
loader = torch.utils.data.DataLoader(torch.ones(8, 4), 2)
for _ in range(2):
    for batch in loader:
        optimizer.zero_grad()
        nn.MSELoss()(net(batch), batch[:, :1]).backward()
        optimizer.step()
    scheduler.step()
if "WORLD_SIZE" in os.environ:
    # DDP keeps Gloo's threads alive, and they can abort the process while Python shuts down.
    del net
    torch.distributed.destroy_process_group()
