"""What automatic tagging adds to a training step of ResNet-18, before and after the window.

    python benchmarks/auto.py

Needs torch. A real step's noise would hide the cost, and the cost doesn't depend on the work in
the layers. So the model has the layers of ResNet-18, but they only pass a tensor
on, apart from one weight at the end. The cases take turns in each round.
"""

import itertools
import logging
import statistics
import time

import torch
from torch import nn

from xprof_tags import Profiler

ROUNDS, STEPS = 41, 200


def hollow(count):
    return [nn.Identity() for _ in range(count)]


class Block(nn.Module):
    def __init__(self, downsamples):
        super().__init__()
        self.conv1, self.bn1, self.conv2, self.bn2, self.relu = hollow(5)
        self.downsample = nn.Sequential(*hollow(2)) if downsamples else None

    def forward(self, x):
        if self.downsample is not None:
            self.downsample(x)
        return self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))


stages = [nn.Sequential(Block(downsamples=index > 0), Block(False)) for index in range(4)]
net = nn.Sequential(*hollow(4), *stages, *hollow(1), nn.Linear(1, 1))
optimizer = torch.optim.SGD(net.parameters(), 0.0)
loader = torch.utils.data.DataLoader(torch.ones(STEPS, 1), batch_size=None)


def median_step_ns(**settings):
    with Profiler(record="none", **settings):
        times = []
        for batch in loader:
            net(batch).backward()
            optimizer.step()
            times.append(time.perf_counter_ns())
    return statistics.median(end - start for start, end in itertools.pairwise(times))


def count_layer_calls():
    calls = []
    with nn.modules.module.register_module_forward_hook(lambda *_: calls.append(1)):
        net(torch.ones(1))
    return len(calls)


CASES = {
    "no profiler": {"enabled": False},
    "before the window": {"enabled": True, "auto_tag": True, "start_step": 10**6},
    "waiting for start()": {"enabled": True, "auto_tag": True, "start_step": "manual"},
    "after the window": {"enabled": True, "auto_tag": True, "stop_step": 1},
}
torch.set_num_threads(1)
logging.getLogger("xprof_tags").setLevel(logging.ERROR)  # Two windows never open.
rounds = [{name: median_step_ns(**case) for name, case in CASES.items()} for _ in range(ROUNDS)]
print(f"{count_layer_calls()} layer calls a step (target: at most 50 us before, and 0 after)")
print(f"{'':<20} {'median step':>14} {'added':>10} {'ratio':>7} {'added, in the best rounds':>27}")
best_plain = min(each["no profiler"] for each in rounds)
for name in CASES:
    step_us = statistics.median(each[name] for each in rounds) / 1000
    added_us = statistics.median(each[name] - each["no profiler"] for each in rounds) / 1000
    ratio = statistics.median(each[name] / each["no profiler"] for each in rounds)
    best_us = (min(each[name] for each in rounds) - best_plain) / 1000
    print(f"{name:<20} {step_us:11.1f} us {added_us:+7.1f} us {ratio:7.3f} {best_us:+24.1f} us")
