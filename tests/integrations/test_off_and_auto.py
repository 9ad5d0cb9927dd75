"""With profiling off, a trainer is left alone. With it on, it has the steps that `--auto` finds."""

import gc

import pytest

from loops import LOOPS
from support import counts
from trainer_support import need, wrapped_methods
from xprof_tags import Profiler, analysis, testing

pytestmark = pytest.mark.filterwarnings("ignore")


def lightning(profiler, look, stop_at=None, **options):
    package, kit = need("lightning"), LOOPS["torch"]()
    from xprof_tags.integrations.lightning import ProfilerCallback

    class Module(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = kit.net()

        def on_train_batch_start(self, batch, index):
            return -1 if index == stop_at else None

        def training_step(self, batch):
            look(trainer, trainer.strategy, trainer.fit_loop.epoch_loop)
            return self.net(batch).sum()

        def validation_step(self, batch):
            self.net(batch)

        def configure_optimizers(self):
            return kit.optimizer(self)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    callbacks = [ProfilerCallback(profiler)] if profiler else []
    trainer = package.Trainer(callbacks=callbacks, max_epochs=2, **quiet, **options)
    trainer.fit(Module(), kit.loader(8), kit.loader(1))
    return trainer.global_step


def lightning_with_validation_in_each_step(profiler, look):
    return lightning(profiler, look, accumulate_grad_batches=4, val_check_interval=2)


def lightning_with_epochs_cut_short(profiler, look):
    return lightning(profiler, look, stop_at=5, limit_val_batches=0)


def transformers(profiler, look):
    package, kit = need("transformers"), LOOPS["torch"]()
    from xprof_tags.integrations.transformers import ProfilerCallback

    class Model(kit.torch.nn.Linear):
        def forward(self, x, labels):
            look(trainer, trainer.accelerator, trainer.callback_handler)
            return {"loss": super().forward(x).sum()}

    options = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2}
    trainer = package.Trainer(
        Model(4, 1),
        package.TrainingArguments("hf", use_cpu=True, disable_tqdm=True, **options),
        train_dataset=[{"x": kit.tensor()[0], "labels": 0}] * 5,
        callbacks=[ProfilerCallback(profiler)] if profiler else [],
    )
    trainer.train()
    return trainer.state.global_step


def ignite(profiler, look, accumulate=1):
    need("ignite")
    from ignite.engine import Engine

    from xprof_tags.integrations.ignite import ProfilerHandler

    kit = LOOPS["torch"]()
    net = kit.net()
    optimizer = kit.optimizer(net)
    scheduler = kit.torch.optim.lr_scheduler.StepLR(optimizer, 1)

    def train(engine, batch):
        look(engine)
        net(batch).sum().backward()
        if engine.state.iteration % accumulate == 0:
            optimizer.step()
            scheduler.step()

    engine = Engine(train)
    if profiler:
        ProfilerHandler(profiler).attach(engine)
    return engine.run(kit.loader(6), max_epochs=2).iteration // accumulate


def ignite_with_accumulation(profiler, look):
    return ignite(profiler, look, accumulate=3)


def ignite_with_accumulation_across_epochs(profiler, look):
    return ignite(profiler, look, accumulate=4)


def paddle(profiler, look):
    from xprof_tags.integrations.paddle import ProfilerCallback

    kit = LOOPS["paddle"]()
    model = kit.paddle.Model(net := kit.net())
    net.register_forward_pre_hook(lambda *args: look(model))
    model.prepare(kit.optimizer(net), kit.paddle.nn.MSELoss())
    data = kit.paddle.io.TensorDataset([kit.paddle.ones([4, 4]), kit.paddle.ones([4, 2])])
    callbacks = [ProfilerCallback(profiler)] if profiler else []
    model.fit(data, data, epochs=2, verbose=0, callbacks=callbacks, accumulate_grad_batches=2)
    return 4


def gluon(profiler, look):
    from mxnet.gluon.contrib.estimator import Estimator

    from xprof_tags.integrations.gluon import profiler_handlers

    kit = LOOPS["mxnet"]()
    net, package = kit.net(), kit.mxnet.gluon
    net.register_forward_pre_hook(lambda *args: look(estimator, estimator.trainer))
    metric = (getattr(package, "metric", None) or kit.mxnet.metric).MSE()
    estimator = Estimator(net, package.loss.L2Loss(), metric, trainer=kit.optimizer(net))
    samples = [(kit.tensor()[0], kit.tensor()[0][:2])] * 3
    handlers = profiler_handlers(profiler) if profiler else None
    estimator.fit(package.data.DataLoader(samples, 1), epochs=2, event_handlers=handlers)
    return estimator.trainer.optimizer.num_update


TORCH = (
    lightning_with_validation_in_each_step,
    lightning_with_epochs_cut_short,
    transformers,
    ignite,
    ignite_with_accumulation,
    ignite_with_accumulation_across_epochs,
)
with_each_trainer = pytest.mark.parametrize(
    "fit",
    [
        *(pytest.param(fit, marks=pytest.mark.torch) for fit in TORCH),
        pytest.param(paddle, marks=pytest.mark.paddle),
        pytest.param(gluon, marks=pytest.mark.mxnet),
    ],
)


@with_each_trainer
@pytest.mark.parametrize("enabled", [False, True])
def test_methods_are_wrapped_only_while_profiling_is_on(fit, enabled):
    wrapped = []
    fit(Profiler(enabled=enabled), lambda *objects: wrapped.extend(wrapped_methods(*objects)))
    assert bool(wrapped) == enabled


@with_each_trainer
@pytest.mark.parametrize("is_auto", [False, True], ids=["callback", "auto"])
def test_a_step_is_an_update(fit, is_auto):
    gc.collect()  # Earlier tests' optimizers would be found.
    with Profiler(enabled=True, auto_tag=is_auto) as profiler:
        updates = fit(None if is_auto else profiler, lambda *objects: None)
    report = analysis.load("xprof_out")
    assert report["steps"]["count"] == updates
    if fit is lightning_with_validation_in_each_step:
        assert counts(report)["backward"] == 4 * updates


@pytest.mark.torch
def test_ignites_handlers_wrap_nothing_until_profiling_is_on():
    need("ignite")
    from ignite.engine import Engine

    from xprof_tags.integrations.ignite import ProfilerHandler, RangeHandler

    engine = Engine(lambda engine, batch: batch)
    ProfilerHandler().attach(engine)
    RangeHandler("ENGINE", "whole").attach(engine)
    engine.run([1])
    assert not {"run", "_fire_event"} & vars(engine).keys()
    with testing.capture() as records:
        for _ in range(2):
            engine.run([1, 2])
    assert [record.name for record in records] == ["whole", *["data", "iteration"] * 2] * 2
