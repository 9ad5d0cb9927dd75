"""The work of `paddle.Model` gets the right tag or none."""

import numpy as np
import pytest

from support import depth
from trainer_support import (
    in_both_orders,
    places,
    probe,
    probing_hooks,
    steps_of,
    tags,
    wrapped_methods,
)
from xprof_tags import Profiler

pytestmark = [pytest.mark.paddle, pytest.mark.filterwarnings("ignore")]

HOOKS = ["on_epoch_begin", "on_train_batch_begin", "on_train_batch_end", "on_epoch_end"]
BATCH = [np.ones((2, 2), "float32"), np.ones((2, 1), "float32")]


def make(fail=None):
    """A model, its loader and a callback, each of which can be made to raise."""
    import paddle

    def work(name):
        probe(name)
        if name == fail:
            raise KeyError(name)

    class Net(paddle.nn.Linear):
        def forward(self, x):
            work("model" if self.training else "validate")
            return super().forward(x)

        def state_dict(self, *args, **kwargs):
            work("save")
            return super().state_dict(*args, **kwargs)

    class Loader:
        def __len__(self):
            return 4

        def __iter__(self):
            for _ in range(4):
                work("load")
                yield BATCH

    class Logging(paddle.callbacks.Callback):
        def on_train_batch_end(self, step, logs=None):
            work("logging")

    model = paddle.Model(net := Net(2, 1))
    model.prepare(paddle.optimizer.SGD(0.1, net.parameters()), paddle.nn.MSELoss())
    return model, Loader(), Logging()


@in_both_orders
def test_callbacks_evaluation_and_checkpoints(ranges, said, order):
    import paddle

    from xprof_tags.integrations.paddle import ProfilerCallback

    model, loader, logging = make()
    ours = ProfilerCallback()
    callbacks = order([ours, probing_hooks(paddle.callbacks.Callback, HOOKS), logging])
    model.fit(
        loader, [BATCH], epochs=2, save_dir="saved", callbacks=callbacks, accumulate_grad_batches=2
    )
    assert places(ranges) == {
        "load": {"data"},
        "model": {"iteration"},
        "callback": {""},
        "logging": {""},
        "validate": {"evaluate"},
        "save": {"checkpoint"},
    }
    assert tags(ranges) == {"data": 8, "iteration": 8, "evaluate": 2, "checkpoint": 3}
    assert steps_of(ranges, "evaluate", "checkpoint") == {None}
    assert not wrapped_methods(model)

    ranges.clear()
    model.evaluate([BATCH], callbacks=[ours])
    assert places(ranges) == {"validate": {"evaluate"}}
    assert not wrapped_methods(model)
    assert not said()


def test_the_evaluation_after_the_windows_last_step_is_in_it(ranges):
    from xprof_tags.integrations.paddle import ProfilerCallback

    model, loader, _ = make()
    model.fit(loader, [BATCH], epochs=2, callbacks=[ProfilerCallback(Profiler(stop_step=4))])
    assert tags(ranges) == {"data": 4, "iteration": 4, "evaluate": 1}


@pytest.mark.parametrize("fail", ["load", "model", "logging", "validate", "save"])
def test_an_exception_leaves_nothing_open(ranges, fail):
    from xprof_tags.integrations.paddle import ProfilerCallback

    model, loader, logging = make(fail)
    with pytest.raises(KeyError):
        model.fit(loader, [BATCH], save_dir="saved", callbacks=[ProfilerCallback(), logging])
    probe("afterwards")
    assert (depth(), steps_of(ranges, "afterwards")) == (0, {None})

    if fail != "model":  # A later fit without the callback isn't profiled.
        ranges.clear()
        model.fit([BATCH])
        assert not tags(ranges)
