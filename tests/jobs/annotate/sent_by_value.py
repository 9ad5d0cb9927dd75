"""Trains with classes of its own, and stores them as Ray, Dask and joblib would send them."""

import functools
from pathlib import Path

import cloudpickle
import torch
from torch import nn


class Net(nn.Linear):
    def __call__(self, x):
        return super().__call__(x)


class Mine(torch.optim.Optimizer):
    def step(self):
        return "stepped"


class Alias(torch.optim.SGD):
    step = torch.optim.SGD.step


class Whole(Mine):
    """It keeps all its attributes in a pickle, and `step` is one of them."""

    def __init__(self, parameters):
        self.step = functools.partial(Mine.step, self)
        super().__init__(parameters, {})

    def __getstate__(self):
        return vars(self)


net = Net(4, 4)
optimizers = [Mine(net.parameters(), {}), Alias(net.parameters(), 0.1), Whole(net.parameters())]
for _ in range(3):
    net(torch.ones(4)).sum().backward()
    for optimizer in optimizers:
        optimizer.step()
    Path("sent.pickle").write_bytes(cloudpickle.dumps((net.__call__, optimizers)))
