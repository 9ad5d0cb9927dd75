"""What automatic tagging adds to a training step of 10 ms, while it waits and while it records.

    python benchmarks/auto.py torch|paddle|mxnet [warm]

A real step's noise would hide the cost. So the model has as many layers as ResNet-18, which only
pass a tensor on, and the step's 10 ms are spent copying memory, in a piece after each phase. That
leaves the processor's caches as cold as training does. With `warm`, the pieces only spin. They are
timed, and taken off. The cases take turns in each round.
"""

import contextlib
import importlib
import logging
import statistics
import sys
import tempfile
import time

import numpy

from xprof_tags import Profiler

ROUNDS, STEPS, LAYERS, STEP_NS = 60, 20, 75, 10_000_000
MEMORY = numpy.ones((2, 1 if "warm" in sys.argv else 1_000_000), numpy.uint8)
SAMPLES = list(numpy.ones((STEPS, 1), "float32"))


def torch_parts(torch):
    torch.set_num_threads(1)
    layers = [torch.nn.Identity() for _ in range(LAYERS)]
    net = torch.nn.Sequential(*layers, torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(net.parameters(), 0.0)
    loader = torch.utils.data.DataLoader(SAMPLES)
    return loader, net, contextlib.nullcontext, lambda: optimizer.step()


def paddle_parts(paddle):
    layers = [paddle.nn.Identity() for _ in range(LAYERS)]
    net = paddle.nn.Sequential(*layers, paddle.nn.Linear(1, 1))
    optimizer = paddle.optimizer.SGD(0.0, net.parameters())
    loader = paddle.io.DataLoader(SAMPLES, batch_size=1)
    return loader, net, contextlib.nullcontext, lambda: optimizer.step()


def mxnet_parts(mxnet):
    gluon = mxnet.gluon
    net = gluon.nn.Sequential()
    net.add(*[gluon.nn.Lambda(lambda x: x) for _ in range(LAYERS)], gluon.nn.Dense(1, in_units=1))
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.0})
    if hasattr(mxnet, "device"):  # MXNet 2's layers take NumPy-like arrays.
        mxnet.npx.set_np()
    return gluon.data.DataLoader(SAMPLES, 1), net, mxnet.autograd.record, lambda: trainer.step(1)


def work():
    """Spend a quarter of the step, and return exactly how long that took."""
    start = now = time.perf_counter_ns()
    while now - start < STEP_NS / 4:
        MEMORY[0] = MEMORY[1]
        now = time.perf_counter_ns()
    return now - start


def median_rest_ns(parts, **settings):
    """The median step without its work."""
    loader, net, recording, update = parts
    with tempfile.TemporaryDirectory() as folder, Profiler(output_dir=folder, **settings):
        rests, start = [], time.perf_counter_ns()
        for batch in loader:
            work_ns = work()
            with recording():
                loss = net(batch)
            work_ns += work()
            loss.backward()
            work_ns += work()
            update()
            work_ns += work()
            rests.append((end := time.perf_counter_ns()) - start - work_ns)
            start = end
    return statistics.median(rests[5:])


ON = {"enabled": True, "auto_tag": True}
#: The settings of each case, and its target as a share of the step.
CASES = {
    "no profiler": ({"enabled": False}, 0),
    "before the window": ({**ON, "start_step": 10**6}, 0.01),
    "waiting for a request": ({**ON, "start_step": "request"}, 0.01),
    "recording": ({**ON, "stop_step": 10**6}, 0.03),
    "after the window": ({**ON, "stop_step": 1}, 0.01),
}


def main(framework):
    make_parts = {"torch": torch_parts, "paddle": paddle_parts, "mxnet": mxnet_parts}[framework]
    parts = make_parts(importlib.import_module(framework))
    logging.getLogger("xprof_tags").setLevel(logging.ERROR)  # Two windows never open.
    rounds = [
        {name: median_rest_ns(parts, **settings) for name, (settings, _) in CASES.items()}
        for _ in range(ROUNDS)
    ]
    print(f"{framework:<24} {'added':>9} {'of 10 ms':>9} {'target':>7}")
    for name, (_, target) in list(CASES.items())[1:]:
        added_ns = statistics.median(each[name] - each["no profiler"] for each in rounds)
        print(f"{name:<24} {added_ns / 1000:6.0f} us {added_ns / STEP_NS:9.1%} {target:7.0%}")


if __name__ == "__main__":
    main(sys.argv[1])
