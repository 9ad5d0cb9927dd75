"""Each real trainer fits a tiny model, with one line for the profiler."""

import contextlib

import numpy as np
import pytest

import xprof_tags
from kits import MXNet
from support import counts, depth, paths
from trainer_support import need
from xprof_tags import Profiler, analysis

PHASES = ["data", "forward", "backward", "optimizer"]


@pytest.fixture
def window(said):
    """Makes a profiler. Calling it again gives the first and last step and the tags' counts."""

    def make(**settings):
        prof = Profiler(enabled=True, **settings)

        def result():
            assert depth() == 0
            prof.close()
            assert not said("closed")
            report = analysis.load("xprof_out")
            steps = report["steps"]
            assert steps["count"] == steps["last"] - steps["first"] + 1
            return steps["first"], steps["last"], counts(report)

        return prof, result

    return make


def lightning_fit(prof, stop_at=None, fail_at=None, resume=None, **options):
    lightning = need("lightning")
    import torch

    from xprof_tags.integrations.lightning import ProfilerCallback

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = xprof_tags.annotate(torch.nn.Linear(2, 1), "net")

        def training_step(self, batch):
            self.trainer.should_stop = self.global_step == stop_at
            assert self.global_step != fail_at
            return self.net(batch).sum()

        def validation_step(self, batch):
            with xprof_tags.range("validate"):
                pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {"logger": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    trainer = lightning.Trainer(callbacks=[ProfilerCallback(prof)], **quiet, **options)
    loader = torch.utils.data.DataLoader(torch.ones(8, 2), 2)
    trainer.fit(Module(), loader, [[torch.ones(1)]], ckpt_path=resume)
    return trainer


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore")
class TestLightning:
    def test_a_window_across_epochs(self, window):
        prof, result = window(start_step=2, stop_step=7)
        assert lightning_fit(prof, max_epochs=3, val_check_interval=2).global_step == 12
        between = {"evaluate": 2, "evaluate/validate": 2, "checkpoint": 2}
        assert result() == (2, 6, {**dict.fromkeys([*PHASES, "forward/net"], 5), **between})

    def test_a_resume_and_an_early_stop(self, window):
        saved = lightning_fit(Profiler(), max_epochs=1).checkpoint_callback.best_model_path
        prof, result = window()
        lightning_fit(prof, stop_at=5, resume=saved, max_epochs=3, limit_val_batches=0)
        assert result() == (4, 5, {**dict.fromkeys([*PHASES, "forward/net"], 2), "checkpoint": 1})

    def test_accumulation_and_an_exception(self, window):
        prof, result = window()
        with pytest.raises(AssertionError):
            lightning_fit(prof, fail_at=1, accumulate_grad_batches=2, limit_val_batches=0)
        assert result() == (
            0,
            1,
            {"data": 3, "forward": 3, "forward/net": 2, "backward": 2, "optimizer": 1},
        )


def transformers_fit(prof, stop_at=None, resume=None, **options):
    transformers = need("transformers")
    import torch

    from xprof_tags.integrations.transformers import ProfilerCallback

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": super().forward(x).sum()}

    class Stop(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            control.should_training_stop |= state.global_step == stop_at

    arguments = transformers.TrainingArguments(
        "hf", per_device_train_batch_size=2, use_cpu=True, disable_tqdm=True, **options
    )
    data = [{"x": torch.ones(2), "labels": 0}] * 8
    trainer = transformers.Trainer(
        Model(2, 1),
        arguments,
        train_dataset=data,
        eval_dataset=data,
        callbacks=[ProfilerCallback(prof), Stop()],
    )
    trainer.train(resume_from_checkpoint=resume)
    assert not trainer.model._forward_hooks
    return trainer


@pytest.mark.torch
class TestTransformers:
    def test_a_window_across_epochs_with_logs_and_evaluation(self, window):
        prof, result = window(start_step=2, stop_step=7)
        options = {"eval_strategy": "steps", "eval_steps": 3, "logging_steps": 2}
        assert transformers_fit(prof, **options).state.global_step == 12
        assert result() == (2, 6, {**dict.fromkeys(PHASES, 5), "evaluate": 2})

    def test_a_resume_accumulation_and_an_early_stop(self, window):
        options = {"gradient_accumulation_steps": 2, "save_steps": 3}
        transformers_fit(Profiler(), stop_at=3, **options)
        prof, result = window()
        transformers_fit(prof, stop_at=5, resume=True, **options)
        assert result() == (3, 4, {"data": 2, "forward": 4, "backward": 4, "optimizer": 2})


def paddle_fit(callback, **options):
    import paddle

    net = xprof_tags.annotate(paddle.nn.Linear(2, 1), "net")
    model = paddle.Model(net)
    model.prepare(paddle.optimizer.SGD(0.1, net.parameters()), paddle.nn.MSELoss())
    data = paddle.io.TensorDataset([paddle.ones([8, 2]), paddle.ones([8, 1])])
    model.fit(data, batch_size=2, epochs=3, verbose=0, callbacks=[callback], **options)
    return data


@pytest.mark.paddle
class TestPaddle:
    def test_a_window_across_epochs(self, window):
        from xprof_tags.integrations.paddle import ProfilerCallback

        prof, result = window(start_step=2, stop_step=7)
        paddle_fit(callback := ProfilerCallback(prof))
        assert callback._step == 12
        assert result() == (2, 6, {"data": 5, "iteration": 5, "iteration/net": 5})

    def test_a_resume_and_an_early_stop(self, window):
        from xprof_tags.integrations.paddle import ProfilerCallback

        prof, result = window()
        callback = ProfilerCallback(prof, first_step=100)
        paddle_fit(callback, num_iters=2)
        paddle_fit(callback, num_iters=1)
        assert result() == (100, 102, {"data": 3, "iteration": 3, "iteration/net": 3})


def gluon_fit(prof, states=None, **options):
    from mxnet import gluon
    from mxnet.gluon.contrib.estimator import Estimator

    from xprof_tags.integrations.gluon import profiler_handlers

    kit = MXNet()
    net = xprof_tags.annotate(kit.net(), "net")
    estimator = Estimator(net, gluon.loss.L2Loss(), trainer=kit.optimizer(net))
    if states:
        estimator.trainer.load_states(states)
    data = gluon.data.ArrayDataset(np.ones((8, 4), "float32"), np.ones((8, 2), "float32"))
    loader = gluon.data.DataLoader(data, 2)
    with contextlib.ExitStack() as stack:
        if kit.mxnet.__version__ >= "2":
            stack.enter_context(kit.mxnet.util.np_shape())
            stack.enter_context(kit.mxnet.util.np_array())
        estimator.fit(loader, event_handlers=profiler_handlers(prof), **options)
    return estimator.trainer


GLUON = ["data", "iteration", "iteration/net", "optimizer"]


@pytest.mark.mxnet
@pytest.mark.filterwarnings("ignore")
class TestGluon:
    def test_a_window_across_epochs(self, window):
        prof, result = window(start_step=2, stop_step=7)
        assert gluon_fit(prof, epochs=3).optimizer.num_update == 12
        assert result() == (2, 6, dict.fromkeys(GLUON, 5))

    def test_a_resume_and_an_early_stop(self, window):
        gluon_fit(Profiler(), epochs=1).save_states("states")
        prof, result = window()
        gluon_fit(prof, "states", batches=2)
        assert result() == (4, 5, dict.fromkeys(GLUON, 2))


def ignite_engine(act=lambda engine: None):
    need("ignite")
    from ignite.engine import Engine

    return Engine(lambda engine, batch: act(engine))


@pytest.mark.torch
class TestIgnite:
    def test_a_window_across_epochs(self, window):
        engine = ignite_engine()
        from xprof_tags.integrations.ignite import ProfilerHandler

        prof, result = window(start_step=2, stop_step=7)
        ProfilerHandler(prof).attach(engine)
        assert engine.run(range(4), max_epochs=3).iteration == 12
        assert result() == (2, 6, {"data": 5, "iteration": 5})

    def test_a_resume_and_an_early_stop(self, window):
        engine = ignite_engine(lambda e: e.state.iteration == 7 and e.terminate())
        from xprof_tags.integrations.ignite import ProfilerHandler

        prof, result = window()
        ProfilerHandler(prof).attach(engine)
        engine.load_state_dict({"iteration": 5, "epoch_length": 4, "max_epochs": 3})
        engine.run(range(4))
        assert result() == (5, 6, {"data": 2, "iteration": 2})

    def test_monais_trainer_has_all_the_phases(self, window):
        monai = need("monai")
        import torch

        from xprof_tags.integrations.ignite import ProfilerHandler

        prof, result = window()
        net = xprof_tags.annotate(torch.nn.Linear(2, 1), "net")
        data = [{"image": torch.ones(2), "label": torch.ones(1)}] * 3
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        monai.engines.SupervisedTrainer(
            "cpu",
            2,
            torch.utils.data.DataLoader(data),
            net,
            optimizer,
            torch.nn.MSELoss(),
            train_handlers=[ProfilerHandler(prof)],
        ).run()
        assert result() == (0, 5, dict.fromkeys([*PHASES, "forward/net"], 6))

    @pytest.mark.parametrize("paired", [True, False], ids=["RangeHandler", "push and pop"])
    @pytest.mark.parametrize(
        ("trouble", "batches", "iterations"),
        [
            ("none", 4, 4),
            ("data runs out", 3, 2),
            ("terminate", 1, 1),
            ("terminate_epoch", 2, 2),
            ("exception", 1, 1),
            ("handled exception", 2, 2),
        ],
    )
    @pytest.mark.filterwarnings("ignore")
    def test_handlers_stay_balanced(self, ranges, said, paired, trouble, batches, iterations):
        def act(engine):
            if trouble.startswith("terminate"):
                getattr(engine, trouble)()
            if trouble.endswith("exception"):
                raise KeyError

        engine = ignite_engine(act)
        from ignite.engine import Events

        from xprof_tags.integrations import ignite

        for name, prefix in (
            ("Engine", ""),
            ("Epoch", "EPOCH_"),
            ("Batch", "GET_BATCH_"),
            ("Iteration", "ITERATION_"),
        ):
            if paired:
                ignite.RangeHandler(name).attach(engine)
            else:
                ignite.RangePushHandler(prefix + "started", name).attach(engine)
                ignite.RangePopHandler(prefix + "completed").attach(engine)
        if trouble == "handled exception":
            engine.add_event_handler(Events.EXCEPTION_RAISED, lambda engine, error: None)
        with pytest.raises(KeyError) if trouble == "exception" else contextlib.nullcontext():
            engine.run(iter("ab") if trouble == "data runs out" else "ab", max_epochs=2)
        found = paths(ranges)
        assert found.count("Engine/Epoch/Batch") >= batches
        assert found.count("Engine/Epoch/Iteration") == iterations
        assert {len(record.path) for record in ranges} == {1, 2, 3}
        assert {r.name for r in ranges if len(r.path) == 3} == {"Batch", "Iteration"}
        assert not said("closed")

    @pytest.mark.parametrize("events", ["lunch", ("STARTED", "LUNCH"), ("STARTED",) * 3])
    def test_bad_events_are_named(self, events):
        need("ignite")
        from xprof_tags.integrations.ignite import RangeHandler

        with pytest.raises(ValueError, match="EPOCH"):
            RangeHandler(events)
