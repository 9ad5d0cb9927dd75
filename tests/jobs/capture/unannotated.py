"""Trains until a file named `stop` appears, and knows nothing of xprof_tags."""

import os

import torch

net = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
loader = torch.utils.data.DataLoader(torch.ones(14, 4), 2)
while not os.path.exists("stop"):
    for batch in loader:
        net(batch).sum().backward()
        optimizer.step()
