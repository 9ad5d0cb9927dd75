"""What `annotate_layers` adds to a training step of ResNet-18, outside the window.

    python benchmarks/layers.py

Needs torch. A whole step's noise hides the cost, so it is also timed on the same layers with
almost no work in them.
"""

import copy

import torch
from torch import nn

from xprof_tags import Profiler
from xprof_tags.bench import compare


def convolution(inputs, outputs, size, stride):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.first = convolution(inputs, outputs, 3, stride)
        self.second = convolution(outputs, outputs, 3, 1)
        self.skip = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        return self.relu(self.second(self.relu(self.first(x))) + self.skip(x))


def resnet18(width):
    widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    stem = convolution(3, width, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 1000)
    return nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)


def timings(width, images, rounds):
    def step_of(net):
        optimizer = torch.optim.SGD(net.parameters(), 0.0)

        def step():
            optimizer.zero_grad()
            net(images).sum().backward()
            optimizer.step()

        return step

    plain = resnet18(width)
    tagged = copy.deepcopy(plain)
    prof.annotate_layers(tagged, backward=True)
    return compare({"plain": step_of(plain), "tagged": step_of(tagged)}, rounds=rounds)


prof = Profiler(enabled=True, stop_step=1, record="none")
for step in (0, 1):
    prof.profile_setup(step)
real = timings(64, torch.randn(8, 3, 224, 224), 21)
print(f"ResNet-18, a batch of 8 at 224 x 224 (target: under 1.01)\n{real}")
hollow = timings(1, torch.randn(2, 3, 8, 8), 301)
added = hollow["tagged"].median_ns - hollow["plain"].median_ns
print(
    f"The tags add {added / 1e6:.2f} ms a step: {added / real['plain'].median_ns:.2%} of that one."
)
