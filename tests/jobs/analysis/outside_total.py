"""Evaluates before steps 0, 10 and 20. No annotations."""

import time

import torch

import xprof_tags  # noqa: F401


class Net(torch.nn.Linear):
    def forward(self, x):
        time.sleep(0.01)
        return super().forward(x)


net = Net(4, 2)
opt = torch.optim.SGD(net.parameters(), 0.01)
for i in range(30):
    if i % 10 == 0:
        net.eval()
        with torch.no_grad():
            for _ in range(10):
                net(torch.randn(8, 4))
        net.train()
    net(torch.randn(8, 4)).sum().backward()
    opt.step()
