"""Plain training loops in each framework, and what automatic tagging made of them."""

import contextlib

import numpy as np

from kits import DATA, KITS
from support import trace_events

STEP = "data forward backward optimizer"


class Samples:
    """A dataset that calls `on_sample` for each of its samples."""

    def __init__(self, count, on_sample=None):
        self.count, self.on_sample = count, on_sample

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if self.on_sample is not None:
            self.on_sample()
        return DATA[0] * np.float32(index + 1)


class Torch(KITS["torch"]):
    def loader(self, batches, on_sample=None, **options):
        return self.torch.utils.data.DataLoader(Samples(batches, on_sample), 1, **options)

    def recording(self):
        return contextlib.nullcontext()

    def without_gradients(self):
        return self.torch.no_grad()

    @contextlib.contextmanager
    def eval_mode(self, net):
        net.eval()
        yield
        net.train()

    def loss(self, output):
        return self.torch.nn.MSELoss()(output, output.detach() * 0)

    def layer_class(self):
        return self.torch.nn.Module

    def assign(self, weight, other):
        weight.copy_(other)

    def backward(self, net, batch):
        with self.recording():
            loss = self.loss(net(batch))
        loss.backward()

    def train(self, net, optimizer, batch):
        self.backward(net, batch)
        self.step(optimizer)

    def evaluate(self, net, loader):
        with self.eval_mode(net), self.without_gradients():
            for batch in loader:
                net(batch)


class Paddle(KITS["paddle"]):
    recording, eval_mode = Torch.recording, Torch.eval_mode
    backward, train, evaluate = Torch.backward, Torch.train, Torch.evaluate

    def loader(self, batches, on_sample=None, **options):
        return self.paddle.io.DataLoader(Samples(batches, on_sample), batch_size=1, **options)

    def without_gradients(self):
        return self.paddle.no_grad()

    def loss(self, output):
        return self.paddle.nn.MSELoss()(output, output.detach() * 0)

    def layer_class(self):
        return self.paddle.nn.Layer

    def assign(self, weight, other):
        weight.set_value(other)


class MXNet(KITS["mxnet"]):
    without_gradients = Torch.recording
    backward, train, evaluate = Torch.backward, Torch.train, Torch.evaluate

    def loader(self, batches, on_sample=None, **options):
        return self.mxnet.gluon.data.DataLoader(Samples(batches, on_sample), 1, **options)

    def recording(self):
        return self.mxnet.autograd.record()

    def eval_mode(self, net):
        return contextlib.nullcontext()

    def loss(self, output):
        return self.mxnet.gluon.loss.L2Loss()(output, output.detach() * 0)

    def layer_class(self):
        return self.mxnet.gluon.Block

    def assign(self, weight, other):
        weight.set_data(other.data())


LOOPS = {"torch": Torch, "paddle": Paddle, "mxnet": MXNet}


def outline(folder="xprof_out"):
    """A line for each step, such as `3: data forward`, and one for each range between steps.

    Like a report, it leaves out the steps that were discarded, with their ranges.
    """
    events = trace_events(folder)
    discarded_at = [event.start for event in events if event.name == "empty fetch"]
    steps = [event for event in events if (event.kind, event.name) == ("own", "step")]
    lines = {step: [f"{step.payload}:"] for step in steps}
    ranges = [event for event in events if event.kind == "range"]
    for event in ranges:
        around = [each.name for each in ranges if each.thread == event.thread and _in(event, each)]
        step = next((step for step in steps if step.start <= event.start <= step.end), event)
        lines.setdefault(step, []).append("/".join(around))
    for step in steps:
        if any(step.start <= time <= step.end for time in discarded_at):
            del lines[step]
    return [" ".join(words) for _, words in sorted(lines.items(), key=lambda item: item[0].start)]


def _in(inner, outer):
    return outer.start <= inner.start and inner.end <= outer.end


def steps(content, first, stop=None):
    """The lines of `outline` for a run of equal steps. The bounds are as for `range`."""
    numbers = range(first) if stop is None else range(first, stop)
    return [f"{number}: {content}" for number in numbers]
