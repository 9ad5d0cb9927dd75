"""Trains through a `to_static` function. Usage: paddle_static_function.py loss|gradients|step"""

import json
import sys

import paddle

from loops import Paddle, outline
from xprof_tags import Profiler

kit, part = Paddle(), sys.argv[1]
net = kit.net()


def update():
    optimizer.step()


@paddle.jit.to_static(full_graph=False)
def loss(batch):
    return net(batch).sum()


@paddle.jit.to_static(full_graph=False)
def gradients(batch):
    net(batch).sum().backward()


@paddle.jit.to_static(full_graph=False)
def step(batch):
    net(batch).sum().backward()
    update()


with Profiler(enabled=True, auto_tag=True):
    optimizer = kit.optimizer(net)
    for batch in kit.loader(3):
        result = globals()[part](batch)
        if part == "loss":
            result.backward()
        if part != "step":
            update()
print(json.dumps(outline()))
