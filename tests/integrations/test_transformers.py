"""The work of Transformers' Trainer gets the right tag or none."""

import pytest

from support import depth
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
from xprof_tags import Profiler

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore")]

HOOKS = [
    *("on_epoch_begin", "on_step_begin", "on_substep_end", "on_pre_optimizer_step"),
    *("on_optimizer_step", "on_step_end", "on_save", "on_epoch_end"),
]
PHASES = ["data", "forward", "backward", "optimizer"]


def make_trainer(*others, order=list, profiler=None, base=None, fail=None, **options):
    transformers = need("transformers")
    import torch

    from xprof_tags.integrations.transformers import ProfilerCallback

    def work(name):
        probe(name)
        if name == fail:
            raise KeyError(name)

    class Items(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            work("load")
            return {"x": torch.ones(2), "labels": 0}

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            work("model" if self.training else "validate")
            loss = super().forward(x).sum()
            if self.training and not torch.compiler.is_compiling():
                loss.register_hook(lambda gradient: work("gradient"))
            return {"loss": loss}

        def state_dict(self, *args, **kwargs):
            work("save")
            return super().state_dict(*args, **kwargs)

    class Logging(transformers.TrainerCallback):
        def on_log(self, args, state, control, logs, **kwargs):
            if "loss" in logs:
                work("logging")

    model = Model(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    optimizer.register_step_post_hook(lambda *args: work("update"))
    options = {"num_train_epochs": 2, "save_strategy": "no", "logging_steps": 1, **options}
    arguments = transformers.TrainingArguments(
        "hf", per_device_train_batch_size=1, use_cpu=True, report_to=[], **options
    )
    hooks = probing_hooks(transformers.TrainerCallback, HOOKS)
    return (base or transformers.Trainer)(
        model,
        arguments,
        train_dataset=Items(),
        eval_dataset=[{"x": torch.ones(2), "labels": 0}],
        optimizers=(optimizer, None),
        callbacks=order([ProfilerCallback(profiler), hooks, Logging(), *others]),
    )


@in_both_orders
@pytest.mark.parametrize("when", ["steps", "epoch"])
def test_callbacks_logging_evaluation_and_checkpoints(ranges, said, order, when):
    options = {"eval_strategy": when, "save_strategy": when, "eval_steps": 2, "save_steps": 2}
    trainer = make_trainer(
        order=order, gradient_accumulation_steps=2, eval_on_start=True, **options
    )
    ranges.clear()
    trainer.train()
    assert places(ranges) == {
        "load": {"data"},
        "model": {"forward"},
        "gradient": {"backward"},
        "update": {"optimizer"},
        "callback": {""},
        "logging": {""},
        "validate": {"evaluate"},
        "save": {"checkpoint"},
    }
    counted = {"data": 4, "forward": 8, "backward": 8, "optimizer": 4}
    assert tags(ranges) == {**counted, "evaluate": 3, "checkpoint": 2}
    assert steps_of(ranges, "evaluate", "checkpoint") == {None}
    assert steps_of(ranges, *PHASES) == {0, 1, 2, 3}
    assert not wrapped_methods(trainer, trainer.accelerator, trainer.optimizer)
    assert not said()


def test_an_evaluation_that_a_later_callback_asks_for_after_the_windows_last_step(ranges):
    class Asking(need("transformers").TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            control.should_evaluate = state.global_step == 3

    make_trainer(Asking(), profiler=Profiler(start_step=1, stop_step=3)).train()
    assert tags(ranges) == {**dict.fromkeys(PHASES, 2), "evaluate": 1}


@pytest.mark.parametrize("wrapper", ["compiled", "on other threads"])
def test_phases_dont_depend_on_how_the_model_is_called(ranges, said, wrapper):
    import torch
    from torch._dynamo.testing import CompileCounter

    counter = CompileCounter()

    class Threaded(torch.nn.DataParallel):
        """With no GPUs, DataParallel would call the model on this thread."""

        def forward(self, **inputs):
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(2) as pool:
                outputs = list(pool.map(lambda _: self.module(**inputs), range(2)))
            return {"loss": outputs[0]["loss"] + outputs[1]["loss"]}

    class Wrapping(need("transformers").Trainer):
        def _wrap_model(self, model, *args, **kwargs):
            if wrapper == "compiled":
                return torch.compile(model, backend=counter, fullgraph=True)
            return Threaded(model)

    make_trainer(base=Wrapping).train()
    assert tags(ranges) == dict.fromkeys(PHASES, 8)
    assert places(ranges)["callback"] == {""}
    assert counter.frame_count == (wrapper == "compiled")
    assert not said()


def test_a_training_step_of_the_users_own_is_an_iteration(ranges):
    class Custom(need("transformers").Trainer):
        def training_step(self, model, inputs, *args):
            loss = model(**inputs)["loss"]
            loss.backward()
            return loss.detach()

    make_trainer(base=Custom).train()
    assert tags(ranges) == {"data": 8, "iteration": 7, "optimizer": 8}
    assert places(ranges)["gradient"] == {"", "iteration"}


@pytest.mark.parametrize("fail", ["load", "model", "gradient", "update", "logging", "validate"])
def test_an_exception_leaves_nothing_open(ranges, fail):
    trainer = make_trainer(fail=fail, eval_strategy="epoch")
    with pytest.raises(KeyError):
        trainer.train()
    probe("afterwards")
    assert depth() == 0
    assert steps_of(ranges, "afterwards") == {None}


def test_events_from_something_other_than_a_trainer_still_give_steps(ranges, said):
    transformers = need("transformers")
    from xprof_tags.integrations.transformers import ProfilerCallback

    callback, state = ProfilerCallback(), transformers.TrainerState(global_step=7)
    callback.on_train_begin(None, state, None)
    callback.on_step_begin(None, state, None)
    probe("work")
    callback.on_train_end()
    assert steps_of(ranges, "work") == {7}
    assert said("no phases")
