"""The work of Gluon's Estimator gets the right tag or none."""

import contextlib
import math

import numpy as np
import pytest

from kits import MXNet
from support import depth
from trainer_support import in_both_orders, places, probe, steps_of, tags, wrapped_methods
from xprof_tags import Profiler

pytestmark = [pytest.mark.mxnet, pytest.mark.filterwarnings("ignore")]


def fit(order=list, profiler=None, fail=None, batch_period=None):
    import mxnet
    from mxnet import gluon
    from mxnet.gluon.contrib import estimator as api

    from xprof_tags.integrations.gluon import profiler_handlers

    def work(name):
        probe(name)
        if name == fail:
            raise KeyError(name)

    class Items(gluon.data.Dataset):
        def __init__(self, name):
            self.name = name

        def __len__(self):
            return 4

        def __getitem__(self, index):
            work(self.name)
            return np.ones(4, "float32"), np.ones(2, "float32")

    class Trainer(gluon.Trainer):
        def step(self, *args):
            work("update")
            super().step(*args)

        def save_states(self, file):
            work("save")
            super().save_states(file)

    class Probing(api.EpochBegin, api.BatchBegin, api.BatchEnd, api.EpochEnd):
        def __init__(self, priority):
            self.priority = priority

        def batch_end(self, *args, **kwargs):
            work("handler")

        epoch_begin = batch_begin = epoch_end = batch_end

    net = MXNet().net()
    net.register_forward_pre_hook(
        lambda *_: work("model") if mxnet.autograd.is_training() else None
    )
    trainer = Trainer(net.collect_params(), "sgd")
    estimator = api.Estimator(net, gluon.loss.L2Loss(), trainer=trainer)
    loader, held_out = (gluon.data.DataLoader(Items(name), 1) for name in ("load", "validate"))
    theirs = [*map(Probing, (-math.inf, -2000, 0, math.inf)), api.CheckpointHandler("saved")]
    if batch_period:
        theirs.append(api.ValidationHandler(held_out, estimator.evaluate, 1, batch_period))
    with contextlib.ExitStack() as stack:
        if mxnet.__version__ >= "2":
            stack.enter_context(mxnet.util.np_shape())
            stack.enter_context(mxnet.util.np_array())
        handlers = order([*profiler_handlers(profiler), *theirs])
        estimator.fit(loader, held_out, epochs=2, event_handlers=handlers)
    assert type(loader) is gluon.data.DataLoader
    assert not wrapped_methods(estimator, trainer, estimator.batch_processor, *theirs)


@in_both_orders
@pytest.mark.parametrize("batch_period", [None, 3])
def test_handlers_validation_and_checkpoints(ranges, said, order, batch_period):
    fit(order, batch_period=batch_period)
    assert places(ranges) == {
        "load": {"data"},
        "model": {"iteration"},
        "update": {"optimizer"},
        "handler": {""},
        "validate": {"evaluate"},
        "save": {"checkpoint"},
    }
    phases = dict.fromkeys(["data", "iteration", "optimizer"], 8)
    assert tags(ranges) == {**phases, "evaluate": 4 if batch_period else 2, "checkpoint": 2}
    assert steps_of(ranges, "evaluate", "checkpoint") == {None}
    assert steps_of(ranges, *phases) == set(range(8))
    assert not said()


def test_the_validation_after_the_windows_last_step_is_in_it(ranges):
    fit(profiler=Profiler(stop_step=4))
    phases = dict.fromkeys(["data", "iteration", "optimizer"], 4)
    assert tags(ranges) == {**phases, "evaluate": 1, "checkpoint": 1}


@pytest.mark.parametrize("fail", ["load", "model", "update", "handler", "validate", "save"])
def test_an_exception_leaves_nothing_open(ranges, fail):
    with pytest.raises(KeyError):
        fit(fail=fail)
    probe("afterwards")
    assert (depth(), steps_of(ranges, "afterwards")) == (0, {None})
