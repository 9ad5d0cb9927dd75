"""The work of Ignite's engines, and of MONAI's trainers, gets the right tag or none."""

import copy
import pickle

import pytest

from support import depth
from trainer_support import in_both_orders, need, places, probe, steps_of, tags

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore")]


class Loader:
    def __init__(self, item=0):
        self.item = item

    def __len__(self):
        return 4

    def __iter__(self):
        for _ in range(4):
            probe("load")
            yield self.item


class Saved:
    def state_dict(self):
        probe("save")
        return {}


class Probing:
    """Has a handler for every event of an engine."""

    def attach(self, engine):
        for event in engine._allowed_events:
            if event.name != "EXCEPTION_RAISED":
                engine.add_event_handler(event, lambda *args, **kwargs: probe("handler"))


@in_both_orders
def test_handlers_validation_and_checkpoints(ranges, said, order):
    need("ignite")
    from ignite.engine import Engine, Events
    from ignite.handlers import Checkpoint, DiskSaver

    from xprof_tags.integrations.ignite import ProfilerHandler

    trainer = Engine(lambda engine, batch: probe("train"))
    evaluator = Engine(lambda engine, batch: probe("validate"))
    ours, originals = ProfilerHandler(), (Engine._internal_run, Checkpoint.__call__)

    def attach_theirs():
        Probing().attach(trainer)
        when = Events.ITERATION_COMPLETED(every=3) | Events.EPOCH_COMPLETED
        trainer.add_event_handler(when, lambda: evaluator.run([1, 2]))
        for folder, engine, event in (
            ("a", trainer, Events.ITERATION_COMPLETED(every=5)),
            ("b", evaluator, Events.COMPLETED),
        ):
            engine.add_event_handler(event, Checkpoint({"x": Saved()}, DiskSaver(folder)))

    for attach in order([lambda: (ours.attach(trainer), ours.attach(evaluator)), attach_theirs]):
        attach()
    trainer.run(Loader(), max_epochs=2)
    assert places(ranges) == {
        "load": {"data"},
        "train": {"iteration"},
        "handler": {""},
        "validate": {"evaluate"},
        "save": {"checkpoint"},
    }
    # The handler for the loader's restart splits one `data` in two.
    assert tags(ranges) == {"data": 9, "iteration": 8, "evaluate": 4, "checkpoint": 5}
    assert steps_of(ranges, "evaluate", "checkpoint", "validate") == {None}
    assert steps_of(ranges, "iteration") == set(range(8))
    assert (Engine._internal_run, Checkpoint.__call__) == originals
    assert not said()


@in_both_orders
def test_range_handlers_go_around_the_phases(ranges, said, order):
    need("ignite")
    from ignite.engine import Engine

    from xprof_tags.integrations.ignite import ProfilerHandler, RangeHandler

    engine = Engine(lambda engine, batch: probe("train"))
    for handler in order([ProfilerHandler(), RangeHandler("Batch"), RangeHandler("Iteration")]):
        handler.attach(engine)
    engine.run(Loader(), max_epochs=2)
    assert places(ranges) == {"load": {"Batch/data"}, "train": {"Iteration/iteration"}}
    assert not said()


@in_both_orders
def test_a_deep_copy_of_an_engine_runs_by_itself(ranges, said, order):
    need("ignite")
    from ignite.engine import Engine

    from xprof_tags.integrations.ignite import ProfilerHandler, RangeHandler

    engine = Engine(lambda engine, batch: probe("train") or 1 / batch)
    for handler in order([ProfilerHandler(), RangeHandler("Iteration")]):
        handler.attach(engine)
    twin = copy.deepcopy(engine)
    with pytest.raises(ZeroDivisionError):
        twin.run([1, 0])
    assert (twin.state.iteration, engine.state.iteration) == (2, 0)
    assert (places(ranges), depth()) == ({"train": {"Iteration"}}, 0)
    assert not said()


def pass_on(engine, batch):
    return batch


def test_an_engine_with_the_nvtx_handlers_can_be_pickled(ranges):
    need("ignite")
    from ignite.engine import Engine

    from xprof_tags.integrations.ignite import MarkHandler, RangeHandler

    engine = Engine(pass_on)
    RangeHandler("Iteration").attach(engine)
    MarkHandler("EXCEPTION_RAISED").attach(engine)
    assert pickle.loads(pickle.dumps(engine)).run([1, 2]).output == 2
    assert [record.name for record in ranges] == ["Iteration"] * 2


def test_an_engine_inside_an_iteration_isnt_an_evaluation_and_a_failure_closes_all(ranges):
    need("ignite")
    from ignite.engine import Engine

    from xprof_tags.integrations.ignite import ProfilerHandler

    inner = Engine(lambda engine, batch: probe("inner"))
    outer = Engine(lambda engine, batch: inner.run([0]) and 1 / batch)
    ProfilerHandler().attach(outer)
    with pytest.raises(ZeroDivisionError):
        outer.run([1, 0])
    probe("afterwards")
    assert places(ranges) == {"inner": {"iteration"}, "afterwards": {""}}
    assert (depth(), steps_of(ranges, "afterwards")) == (0, {None})


def monai_trainer(handlers, **options):
    monai = need("monai")
    import torch

    class Net(torch.nn.Linear):
        def forward(self, x):
            probe("model" if self.training else "validate")
            output = super().forward(x)
            if self.training:
                output.register_hook(lambda gradient: probe("gradient"))
            return output

    net, batch = Net(2, 1), {"image": torch.ones(1, 2), "label": torch.ones(1, 1)}
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    optimizer.register_step_post_hook(lambda *args: probe("update"))
    evaluator = monai.engines.SupervisedEvaluator("cpu", [batch], net)
    theirs = [
        monai.handlers.ValidationHandler(1, evaluator),
        monai.handlers.CheckpointSaver("saved", {"x": Saved()}, save_interval=3, epoch_level=False),
    ]
    arguments = ("cpu", 2, Loader(batch), net, optimizer, torch.nn.MSELoss())
    return monai.engines.SupervisedTrainer(*arguments, train_handlers=handlers(theirs), **options)


@in_both_orders
def test_monais_trainer_with_accumulation(ranges, said, order):
    need("ignite")
    from xprof_tags.integrations.ignite import ProfilerHandler

    ours = ProfilerHandler()
    monai_trainer(lambda theirs: order([ours, Probing(), *theirs]), accumulation_steps=2).run()
    assert places(ranges) == {
        "load": {"data"},
        "model": {"forward"},
        "gradient": {"backward"},
        "update": {"optimizer"},
        "handler": {""},
        "validate": {"evaluate"},
        "save": {"checkpoint"},
    }
    counted = tags(ranges)
    assert [counted[tag] for tag in ("backward", "optimizer", "evaluate")] == [8, 4, 2]
    assert steps_of(ranges, "evaluate", "checkpoint") == {None}
    assert not said()


@pytest.mark.parametrize("fires_events", [False, True])
def test_a_users_iteration_has_phases_only_once_it_has_fired_monais_events(ranges, fires_events):
    need("ignite")
    from xprof_tags.integrations.ignite import ProfilerHandler

    def iterate(engine, batch):
        if fires_events:
            return engine._iteration(engine, batch)
        image, _ = engine.prepare_batch(batch)
        engine.network.train()(image).sum().backward()
        engine.optimizer.step()
        return {}

    monai_trainer(lambda theirs: [ProfilerHandler()], iteration_update=iterate).run()
    phases = dict.fromkeys(["forward", "backward", "optimizer"], 7)
    expected = {"iteration": 1, **phases} if fires_events else {"iteration": 8}
    assert tags(ranges) == {"data": 8, **expected}


def test_iterations_are_steps_if_no_update_can_be_seen(ranges, said):
    need("ignite")
    import torch
    from ignite.engine import Engine

    from xprof_tags.integrations.ignite import ProfilerHandler

    weight = torch.ones(1, requires_grad=True)
    unused = torch.optim.SGD([weight], 0.1)
    engine = Engine(lambda engine, batch: (weight.sum().backward(), unused.zero_grad()))
    ProfilerHandler().attach(engine)
    engine.run(range(3), max_epochs=3)
    steps = [record.step for record in ranges if record.name == "iteration"]
    assert steps == [0, 0, 0, 1, 2, 3, 4, 5, 6]
    assert "first 3 iterations" in said()[0]
