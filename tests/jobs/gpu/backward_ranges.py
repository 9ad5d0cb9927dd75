"""Runs three backward passes on torch with layer ranges. With `fail`, the second one raises.

Prints the threads' ids, and how many ranges were open on autograd's thread after each pass.
"""

import contextlib
import json
import sys
import threading
import time

import torch

import xprof_tags
from xprof_tags._base import stack


class Probe(torch.nn.Module):
    """A layer that calls a function during its backward pass."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, batch):
        output = batch * 2
        output.register_hook(lambda gradient: self.function())
        return output


def look_at_autograd_thread():
    """Gives its id and its open ranges, from a pass that has no annotated layer."""
    seen = []
    probe = Probe(lambda: seen.extend([threading.get_native_id(), len(stack.thread.stack)]))
    probe(torch.ones(1, device="cuda", requires_grad=True)).sum().backward()
    return seen


def fail_in_second_step():
    if "fail" in sys.argv and step == 1:
        raise ValueError("an error in backward")


def linear():
    return torch.nn.Linear(8, 8)


model = torch.nn.Sequential(
    linear(), torch.nn.Sequential(linear(), Probe(fail_in_second_step), linear())
).cuda()
batch = torch.ones(4, 8, device="cuda")
left_open = []
with xprof_tags.Profiler(enabled=True) as prof:
    xprof_tags.annotate_layers(model, backward=True)
    for step in range(3):
        prof.profile_setup(step)
        loss = model(batch).sum()
        with prof.range("backward"), contextlib.suppress(ValueError):
            loss.backward()
        autograd_thread, depth = look_at_autograd_thread()
        left_open.append(depth)
threads = {"training": threading.get_native_id(), "autograd": autograd_thread}
print(json.dumps({**threads, "left_open": left_open}))
# torch can abort if Python exits while autograd's thread is still releasing a Python hook. That
# happens without this library too.
time.sleep(0.5)
