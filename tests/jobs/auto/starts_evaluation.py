"""Trains for 5 steps, and then evaluates 30 batches in a new Python."""

import subprocess
import sys

import torch

net = torch.nn.Linear(4, 4)
if "evaluate" in sys.argv:
    with torch.no_grad():
        for _ in range(30):
            net(torch.ones(4))
else:
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for _ in range(5):
        net(torch.ones(4)).sum().backward()
        optimizer.step()
    subprocess.run([sys.executable, __file__, "evaluate"], check=True)
