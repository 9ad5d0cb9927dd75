"""Real trainers under automatic tagging, unedited and with their integrations."""

import numpy as np
import pytest

from loops import LOOPS, STEP, Samples, steps
from support import REQUIRED

pytestmark = pytest.mark.filterwarnings("ignore")
PHASES = ["backward", "data", "forward", "optimizer"]


def need(module):
    return __import__(module) if "torch" in REQUIRED else pytest.importorskip(module)


def merged(lines):
    """An outline in which several `evaluate` ranges in a row are one."""
    pairs = zip(["", *lines], lines, strict=False)
    return [line for before, line in pairs if (before, line) != ("evaluate", "evaluate")]


def phases_of_steps(lines):
    """For each step, the phases in its ranges' paths. None may be there twice."""
    found = []
    for line in lines:
        paths = [word.split("/") for word in line.split()]
        assert all(len(set(path)) == len(path) for path in paths), line
        if line[0].isdigit():
            found.append(sorted(path[-1] for path in paths if path[-1] in PHASES))
    return found


def lightning_fit(*callbacks, **options):
    lightning, kit = need("lightning"), LOOPS["torch"]()

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = kit.net()

        def training_step(self, batch):
            return self.net(batch).sum()

        def validation_step(self, batch):
            self.net(batch)

        def configure_optimizers(self):
            return kit.optimizer(self)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(callbacks=list(callbacks), max_epochs=2, **quiet, **options)
    trainer.fit(Module(), kit.loader(4), kit.loader(3))


def transformers_fit(*callbacks, prepare=lambda model: model, gpus=0, **options):
    transformers, kit = need("transformers"), LOOPS["torch"]()

    class Model(kit.torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = kit.net()

        def forward(self, x, labels):
            return {"loss": self.net(x).sum()}

    arguments = transformers.TrainingArguments(
        "hf", per_device_train_batch_size=1, use_cpu=True, num_train_epochs=2, **options
    )
    if gpus:
        arguments._n_gpu = gpus  # The Trainer then wraps the model in DataParallel.
    data = [{"x": kit.tensor()[0], "labels": 0}] * 4
    transformers.Trainer(
        prepare(Model()),
        arguments,
        train_dataset=data,
        eval_dataset=data * 5,
        callbacks=[*callbacks],
    ).train()


@pytest.mark.torch
class TestUnedited:
    def test_lightning(self, start):
        run = start()
        lightning_fit(accumulate_grad_batches=2)
        step = "data forward backward " + STEP
        expected = ["evaluate", *steps(step, 2), "evaluate", *steps(step, 2, 4), "evaluate"]
        assert merged(run.outline()) == expected

    def test_transformers(self, start):
        run = start()
        transformers_fit(eval_strategy="epoch", gradient_accumulation_steps=2)
        step = "data data forward backward forward backward optimizer"
        expected = [*steps(step, 2), "evaluate", *steps(step, 2, 4), "evaluate"]
        assert merged(run.outline()) == expected


class TestWithIntegrations:
    @pytest.mark.torch
    def test_lightning(self, start):
        need("lightning")
        from xprof_tags.integrations.lightning import ProfilerCallback

        run = start()
        lightning_fit(ProfilerCallback(run.profiler))
        lines = run.outline()
        assert phases_of_steps(lines) == [PHASES] * 8
        assert merged(lines).count("evaluate") >= 2

    @pytest.mark.torch
    @pytest.mark.parametrize("case", ["plain", "parallel", "compiled"])
    def test_transformers(self, start, case):
        need("transformers")
        from xprof_tags.integrations.transformers import ProfilerCallback

        def prepare(model):
            if case == "compiled":
                model.compile(backend="eager")
            return model

        run = start()
        callback = ProfilerCallback(run.profiler)
        transformers_fit(callback, prepare=prepare, gpus=2 * (case == "parallel"))
        assert phases_of_steps(run.outline()) == [PHASES] * (4 if case == "parallel" else 8)

    @pytest.mark.torch
    def test_ignite(self, start):
        need("ignite")
        from ignite.engine import Engine

        from xprof_tags.integrations.ignite import ProfilerHandler

        run, kit = start(), LOOPS["torch"]()
        net = kit.net()
        optimizer = kit.optimizer(net)
        engine = Engine(lambda engine, batch: kit.train(net, optimizer, batch))
        ProfilerHandler(run.profiler).attach(engine)
        engine.run(kit.loader(3), max_epochs=2)
        inside = "iteration iteration/forward iteration/backward iteration/optimizer"
        assert run.outline() == steps(f"data {inside}", 6)

    @pytest.mark.paddle
    def test_paddle(self, start):
        from xprof_tags.integrations.paddle import ProfilerCallback

        run, kit = start(), LOOPS["paddle"]()
        net, paddle = kit.net(), kit.paddle
        model = paddle.Model(net)
        model.prepare(kit.optimizer(net), paddle.nn.MSELoss())
        data = paddle.io.TensorDataset([paddle.ones([3, 4]), paddle.ones([3, 2])])
        model.fit(data, data, epochs=2, verbose=0, callbacks=[ProfilerCallback(run.profiler)])
        lines = run.outline()
        assert phases_of_steps(lines) == [PHASES] * 6
        assert "iteration/forward iteration/backward iteration/optimizer" in lines[0]
        assert merged(lines).count("evaluate") == 2

    @pytest.mark.mxnet
    def test_gluon(self, start):
        from mxnet.gluon.contrib.estimator import Estimator

        from xprof_tags.integrations.gluon import profiler_handlers

        run, kit = start(), LOOPS["mxnet"]()
        net, gluon = kit.net(), kit.mxnet.gluon
        data = gluon.data.ArrayDataset(Samples(3), np.ones((3, 2), "float32"))
        metric = getattr(gluon, "metric", None) or kit.mxnet.metric
        estimator = Estimator(
            net, gluon.loss.L2Loss(), train_metrics=metric.MSE(), trainer=kit.optimizer(net)
        )
        handlers = profiler_handlers(run.profiler)
        estimator.fit(gluon.data.DataLoader(data, 1), epochs=2, event_handlers=handlers)
        lines = run.outline()
        assert phases_of_steps(lines) == [PHASES] * 6
        assert "iteration/forward iteration/backward" in lines[0]
