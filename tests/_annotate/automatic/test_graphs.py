"""Loops that run whole graphs: Paddle's static programs and functions, and MXNet's modules."""

import itertools
import json
import time

import numpy as np
import pytest

from loops import STEP, Paddle, steps
from support import OTHER_BACKEND, counts, job


def printed_outline(*arguments):
    lines = json.loads(job(*arguments).stdout.splitlines()[-1])
    return [line for line, _ in itertools.groupby(lines)]


@pytest.mark.paddle
@pytest.mark.parametrize("way", ["loader", "plain", "model"])
def test_paddles_static_graph(way):
    step = "iteration" if way == "plain" else "data iteration"
    expected = [*steps(step, 3), "evaluate", *steps(step, 3, 6), "evaluate"]
    assert printed_outline("auto/paddle_static", way) == expected


@pytest.mark.paddle
@pytest.mark.parametrize(
    ("part", "step"),
    [("loss", STEP), ("gradients", "data iteration optimizer"), ("step", "data iteration")],
)
def test_a_function_under_to_static(part, step):
    if part != "loss" and Paddle().paddle.__version__.startswith("2."):
        pytest.skip(OTHER_BACKEND)  # It raises for a backward pass in such a function.
    assert printed_outline("auto/paddle_static_function", part) == steps(step, 3)


@pytest.mark.paddle
def test_an_optimizer_that_wraps_one_of_paddles(start):
    run, kit = start(), Paddle()
    net = kit.net()
    inner = kit.optimizer(net)
    for batch in kit.loader(3):
        kit.backward(net, batch)
        gradients = [(weight, weight.grad) for weight in net.parameters()]
        inner._apply_optimize(loss=None, startup_program=None, params_grads=gradients)
    assert run.outline() == steps(STEP, 3)


@pytest.mark.mxnet
def test_mxnets_module(start):
    import mxnet

    if not hasattr(mxnet, "module"):
        pytest.skip(OTHER_BACKEND)  # MXNet 2 has none.

    class Slow(mxnet.io.NDArrayIter):
        def getdata(self):
            time.sleep(0.02)
            return super().getdata()

    run = start()
    net = mxnet.sym.FullyConnected(mxnet.sym.var("data"), num_hidden=2)
    module = mxnet.mod.Module(mxnet.sym.SoftmaxOutput(net, name="softmax"))
    train, validation = (Slow(np.ones((size, 4)), np.zeros(size)) for size in (10, 2))
    module.fit(train, validation, num_epoch=2)
    report = run.report()
    calls = counts(report)
    assert [calls[tag] for tag in ("forward", "backward", "optimizer")] == [20] * 3
    assert (report["steps"]["count"], report["findings"][0]["id"]) == (20, "data-bound")
    assert "evaluate" in calls


@pytest.mark.paddle
def test_inference_with_a_profiler_that_is_made_after_paddles_import():
    assert printed_outline("auto/paddle_inference") == steps("data forward", 3)
