"""Twelve updates, whose batches come from plain functions. No annotations."""

import pickle
import time
from colorsys import rgb_to_hsv

import cloudpickle
import torch


class Net(torch.nn.Linear):
    def loss(self, batch):
        return self(batch).sum()


def get_batch():
    time.sleep(0.02)
    return torch.tensor([rgb_to_hsv(0.1, 0.2, 0.3)])


net = Net(3, 2)
optimizer = torch.optim.SGD(net.parameters(), 0.01)
for _ in range(12):
    net.loss(get_batch()).backward()
    optimizer.step()
assert pickle.loads(pickle.dumps(get_batch)) is get_batch
assert b"xprof_tags" not in cloudpickle.dumps((get_batch, Net))
