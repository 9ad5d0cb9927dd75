"""Trains compiled models while a window opens and closes, and prints what Dynamo did."""

import json
import warnings

import torch
from torch._dynamo.utils import counters

from loops import Torch, outline
from xprof_tags import Profiler

kit = Torch()


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = kit.net()

    def __call__(self, batch):  # as in Transformers' layers
        return super().__call__(batch)

    def forward(self, batch):
        return self.layers(batch)


def compiled_model(net, optimizer, backend):
    model = torch.compile(net, backend=backend, fullgraph=True)
    return lambda batch: kit.train(model, optimizer, batch)


def compiled_in_place(net, optimizer, backend):
    net.compile(backend=backend, fullgraph=True)
    return lambda batch: kit.train(net, optimizer, batch)


def compiled_step(net, optimizer, backend):
    def train(batch):
        net(batch).sum().backward()
        optimizer.step()

    return torch.compile(train, backend=backend)


def run(make_step, *, is_auto):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch._dynamo.reset()
    counters.clear()
    torch.manual_seed(0)
    folder = make_step.__name__
    with Profiler(enabled=is_auto, auto_tag=True, start_step=2, stop_step=4, output_dir=folder):
        net = torch.nn.Sequential(Net())
        step = make_step(net, kit.optimizer(net), backend)
        for batch in kit.loader(7):
            step(batch)
    weights = [weight.tolist() for weight in net.parameters()]
    dynamo = [len(graphs), sum(counters["graph_break"].values()), counters["frames"]["total"]]
    return {"dynamo": dynamo, "weights": weights, "outline": outline(folder)}


warnings.filterwarnings("error", message=".*global hooks")
cases = (compiled_model, compiled_in_place, compiled_step)
plain, auto = ({case.__name__: run(case, is_auto=on) for case in cases} for on in (False, True))
print(json.dumps([plain, auto]))
