"""Trains on a GPU, where autograd's own thread runs a checkpointed layer again."""

import torch
from torch.utils.checkpoint import checkpoint

import xprof_tags  # noqa: F401

net = torch.nn.PReLU().cuda()
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for batch in torch.utils.data.DataLoader(torch.ones(8, 4, device="cuda")):
    checkpoint(net, batch.requires_grad_(), use_reentrant=True).sum().backward()
    optimizer.step()
