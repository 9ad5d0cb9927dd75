"""Lightning's work gets the right tag or none."""

import pickle
import time

import pytest

import xprof_tags
from support import depth, rows
from trainer_support import (
    in_both_orders,
    need,
    places,
    probe,
    probing_hooks,
    steps_of,
    tags,
    wrapped_methods,
)
from xprof_tags import Profiler, analysis

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore")]

HOOKS = [
    *("on_train_epoch_start", "on_train_batch_start", "on_before_zero_grad", "on_before_backward"),
    *("on_after_backward", "on_before_optimizer_step", "on_train_batch_end", "on_train_epoch_end"),
]
TRAINING = {
    "load": {"data"},
    "model": {"forward"},
    "gradient": {"backward"},
    "update": {"optimizer"},
}


class Items:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        import torch

        probe("load")
        return torch.ones(2)


def make_module():
    lightning = need("lightning")
    import torch

    class SGD(torch.optim.SGD):
        def step(self, closure=None):
            loss = super().step(closure)
            probe("update")
            return loss

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.nets = torch.nn.ModuleList(torch.nn.Linear(2, 1) for _ in range(2))

        def loss(self, batch, net=0):
            probe("model")
            loss = self.nets[net](batch).square().sum()
            loss.register_hook(lambda gradient: probe("gradient"))
            return loss

        def training_step(self, batch, index):
            self.log("index", float(index))
            return self.loss(batch)

        def validation_step(self, batch, index):
            probe("validate")

        test_step = validation_step

        def on_save_checkpoint(self, checkpoint):
            probe("save")

        def configure_optimizers(self):
            count = 1 if self.automatic_optimization else 2
            return [SGD(net.parameters(), 0.1) for net in self.nets[:count]]

    for hook in HOOKS:
        setattr(Module, hook, lambda self, *args: probe("module hook"))
    return Module


def fit(module, *others, order=list, profiler=None, validate=False, data=None, **options):
    lightning = need("lightning")
    import torch

    from xprof_tags.integrations.lightning import ProfilerCallback

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    callbacks = [ProfilerCallback(profiler), probing_hooks(lightning.Callback, HOOKS), *others]
    saves = any(isinstance(each, lightning.pytorch.callbacks.Checkpoint) for each in others)
    options = {"max_epochs": 2, "accelerator": "cpu", **quiet, **options}
    trainer = lightning.Trainer(callbacks=order(callbacks), enable_checkpointing=saves, **options)
    loader = torch.utils.data.DataLoader(Items()) if data is None else data
    trainer.fit(module, loader, torch.utils.data.DataLoader(torch.ones(2)) if validate else None)
    epoch_loop = trainer.fit_loop.epoch_loop
    assert not wrapped_methods(trainer, trainer.strategy, epoch_loop, *trainer.optimizers)
    return trainer


@in_both_orders
def test_hooks_logging_validation_and_checkpoints(ranges, said, order):
    lightning = need("lightning")

    class Logger(lightning.pytorch.loggers.CSVLogger):
        def log_metrics(self, metrics, step=None):
            probe("logger" if "index" in metrics else "other logging")

    savers = [
        lightning.pytorch.callbacks.ModelCheckpoint("a", every_n_train_steps=3),
        lightning.pytorch.callbacks.ModelCheckpoint("b", save_on_train_epoch_end=False),
    ]
    options = {"val_check_interval": 2, "logger": Logger("logs"), "log_every_n_steps": 1}
    module = make_module()()
    trainer = fit(module, *savers, order=order, validate=True, gradient_clip_val=1, **options)
    found = places(ranges)
    found.pop("other logging", None)
    assert found == {
        **TRAINING,
        **{name: {""} for name in ("callback", "module hook", "logger")},
        "validate": {"evaluate"},
        "save": {"checkpoint"},
    }
    phases = dict.fromkeys(["data", "forward", "backward", "optimizer"], 8)
    assert tags(ranges) == {**phases, "evaluate": 1 + 4, "checkpoint": 2 + 4}
    assert steps_of(ranges, "evaluate", "checkpoint") == {None}
    assert steps_of(ranges, *phases) == set(range(8))

    ranges.clear()
    trainer.test(module, trainer.val_dataloaders, verbose=False)
    assert places(ranges) == {"validate": {"evaluate"}}
    assert not said()


@in_both_orders
def test_a_range_that_another_callback_pushes_for_the_validation_nests(ranges, said, order):
    class Pushing(need("lightning").Callback):
        def on_validation_start(self, *args):
            xprof_tags.range_push("theirs")

        def on_validation_end(self, *args):
            xprof_tags.range_pop()

    module = make_module()()
    trainer = fit(module, Pushing(), order=order, validate=True, max_epochs=1)
    trainer.validate(module, trainer.val_dataloaders, verbose=False)
    assert places(ranges)["validate"] == {"evaluate/theirs"}
    assert tags(ranges)["evaluate"] == 3
    assert not wrapped_methods(trainer.validate_loop)
    assert not said()


def test_accumulation_with_a_loader_of_unknown_length(ranges, said):
    import torch

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            probe("start workers")
            return (Items()[index] for index in range(4))

    fit(make_module()(), data=torch.utils.data.DataLoader(Stream()), accumulate_grad_batches=2)
    found = places(ranges)
    # Lightning makes the first epoch's iterator, and fetches from it, before training starts.
    assert found["start workers"] | found["load"] <= {"", "data"}
    assert "data" in found["start workers"]
    assert found["callback"] == found["module hook"] == {""}
    assert tags(ranges) == {"data": 8, "forward": 8, "backward": 8, "optimizer": 4}
    assert steps_of(ranges, "forward") == {0, 1, 2, 3}
    assert not said()


@pytest.mark.parametrize("style", ["plain", "closure", "torch's optimizers", "compiled"])
def test_manual_optimization_with_two_optimizers(ranges, said, style):
    import torch

    class Module(make_module()):
        def training_step(self, batch, index):
            optimizers = self.optimizers(use_pl_optimizer=style != "torch's optimizers")
            for net, optimizer in enumerate(optimizers):

                def closure(net=net):
                    for _ in range(2):
                        self.manual_backward(self.loss(batch, net))

                if style == "closure":
                    optimizer.step(closure=closure)
                else:
                    closure()
                    optimizer.step()

    module = Module()
    module.automatic_optimization = False
    if style == "compiled":
        module.training_step = torch.compile(module.training_step, backend="eager")
    fit(module, max_epochs=1)
    found, counted = places(ranges), tags(ranges)
    assert (counted["backward"], counted["optimizer"]) == (16, 8)
    expected = {**TRAINING, "callback": {""}, "module hook": {""}}
    assert found == expected or (style == "compiled" and found.items() <= expected.items())
    assert steps_of(ranges, "backward") == {0, 2, 4, 6}
    assert not said()


@pytest.mark.parametrize("by_keyword", [False, True])
def test_manual_optimization_with_torchs_own_calls(ranges, said, by_keyword):
    import torch

    from xprof_tags_torch.loop_hooks import TorchLoopHooks

    class Module(make_module()):
        def training_step(self, batch, index):
            def closure():
                penalty = self.nets[1](batch).sum()
                penalty.register_hook(lambda gradient: probe("penalty"))
                torch.autograd.grad(penalty, self.nets[1].weight)
                self.loss(batch).backward()

            step = self.optimizers(use_pl_optimizer=False)[0].step
            step(closure=closure) if by_keyword else step(closure)

    module = Module()
    module.automatic_optimization = False
    engine = torch.autograd.Variable._execution_engine
    fit(module, max_epochs=1)
    untagged = {"callback": {""}, "module hook": {""}}
    assert places(ranges) == {**TRAINING, **untagged, "penalty": {"forward"}}
    assert steps_of(ranges, "backward") == {0, 1, 2, 3}
    has_compiled = TorchLoopHooks().has_compiled_code()  # in an earlier test
    assert has_compiled or torch.autograd.Variable._execution_engine is engine
    assert not said()


def test_an_optimizer_that_calls_its_closure_many_times(ranges):
    import torch

    class Module(make_module()):
        def configure_optimizers(self):
            return torch.optim.LBFGS(self.parameters(), 0.01, max_iter=3)

    fit(Module(), max_epochs=1)
    found = places(ranges)
    assert (found["model"], found["gradient"], found["callback"]) == (
        {"forward"},
        {"backward"},
        {""},
    )
    assert tags(ranges)["forward"] == tags(ranges)["optimizer"] > 4


def test_a_training_step_that_fetches_and_saves_for_itself(ranges, said):
    class Module(make_module()):
        def training_step(self, dataloader_iter):
            batch = next(dataloader_iter)[0]
            self.trainer.save_checkpoint("now.ckpt")
            return self.loss(batch)

    fit(Module(), max_epochs=1)
    untagged = {"callback": {""}, "module hook": {""}}
    assert places(ranges) == {**TRAINING, **untagged, "save": {"checkpoint"}}
    assert steps_of(ranges, "model", "update") == {0, 1, 2, 3}
    assert not said()


def test_the_trainer_can_be_copied_during_training_as_a_spawned_worker_needs(ranges, said):
    lightning = need("lightning")
    import torch
    from lightning.pytorch.demos.boring_classes import BoringModel

    from xprof_tags.integrations.lightning import ProfilerCallback

    copies = []

    def copy_trainer(module, inputs):
        if not copies:
            hook.remove()
            copies.append(pickle.loads(pickle.dumps(trainer)))

    model = BoringModel()
    hook = model.layer.register_forward_pre_hook(copy_trainer)
    options = {"logger": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    trainer = lightning.Trainer(callbacks=[ProfilerCallback()], max_steps=1, **options)
    trainer.fit(model, torch.ones(4, 2, 32))  # A DataLoader's iterator can't be pickled.
    (twin,) = copies
    val_loop = twin.fit_loop.epoch_loop.val_loop
    assert not wrapped_methods(twin, twin.strategy, val_loop)
    assert (twin.save_checkpoint.__self__, val_loop.run.__self__) == (twin, val_loop)
    twin.callbacks[0].on_exception()  # It has nothing of the original's to close.
    assert not said()


def test_a_failure_is_placed_in_its_phase():
    class Module(make_module()):
        def loss(self, batch):
            assert self.global_step < 2
            return super().loss(batch)

    with pytest.raises(AssertionError), Profiler(enabled=True) as profiler:
        fit(Module(), profiler=profiler)
    assert depth() == 0
    error = analysis.load("xprof_out")["errors"][0]
    assert (error["step"], error["path"]) == (2, ["forward"])


def report_of(module, *callbacks):
    """Steps 4 to 23 of 30."""
    import torch

    with Profiler(enabled=True, start_step=4, stop_step=24) as profiler:
        data = torch.utils.data.DataLoader(torch.ones(400, 2), batch_size=4)
        fit(module, *callbacks, profiler=profiler, data=data, max_steps=30)
    return rows(analysis.load("xprof_out"))


def test_a_slow_checkpoint_is_named_in_the_report():
    class Module(make_module()):
        def on_save_checkpoint(self, checkpoint):
            time.sleep(0.2)
            probe("slept")

    saver = need("lightning").pytorch.callbacks.ModelCheckpoint("saved", every_n_train_steps=5)
    found = report_of(Module(), saver)
    assert [path for path in found if path.endswith("slept")] == ["checkpoint/?slept"]
    assert found["checkpoint"]["count"] == 4
    assert found["checkpoint"]["total_ns"] >= 4 * 0.2e9


def test_the_second_networks_forward_pass_is_forward_in_the_report():
    class Module(make_module()):
        def training_step(self, batch, index):
            for net, optimizer in enumerate(self.optimizers()):
                time.sleep(0.02)
                self.manual_backward(self.loss(batch, net))
                optimizer.step()

    module = Module()
    module.automatic_optimization = False
    found = report_of(module)
    assert [path for path in found if path.endswith("model")] == ["forward/?model"]
    assert found["forward"]["total_ns"] >= 20 * 0.02e9
