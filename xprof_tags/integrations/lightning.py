"""Profiles PyTorch Lightning's `Trainer`. It needs Lightning 2.0 or later."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

from xprof_tags import Profiler
from xprof_tags._annotate.patches import Function
from xprof_tags.integrations._framework_calls import FrameworkCalls
from xprof_tags.integrations._loop import Loop
from xprof_tags.integrations._requirements import check_version, requires_package

_OLDEST = "2.0"

with requires_package("lightning", _OLDEST):
    import torch

    # Lightning ships as two packages, and each one's Trainer accepts only its own Callback. Prefer
    # the package that is already imported, and then the one that is installed.
    if "lightning" not in sys.modules and (
        "pytorch_lightning" in sys.modules
        or (find_spec("pytorch_lightning") and not find_spec("lightning"))
    ):
        from pytorch_lightning import Callback, __version__

        _PACKAGE = "pytorch-lightning"
    else:
        from lightning import __version__
        from lightning.pytorch import Callback

        _PACKAGE = "lightning"

check_version(_PACKAGE, __version__, _OLDEST)

__all__ = ["ProfilerCallback"]


class ProfilerCallback(Callback):  # type: ignore[misc]
    """Reports a Lightning `Trainer`'s steps and phases to a profiler.

    Steps are numbered by `trainer.global_step`. Each has the phases `data`, `forward`, `backward`
    and `optimizer`. Validation is tagged `evaluate`, and saving `checkpoint`; both are outside the
    steps. Other callbacks and loggers get no tag, wherever this callback is in the list.

    Both `lightning` and `pytorch_lightning` work; import yours before this module. `forward` is
    your `training_step`. `data` includes the move to the device, and `optimizer` includes gradient
    clipping. Sanity checks, `validate` and `test` are `evaluate` too. The first epoch's workers
    start before the first step, with no tag.

    With manual optimization, `forward` pauses for each backward pass and each optimizer's `step()`.
    All else in `training_step` stays in it, including `torch.autograd.grad`. A range of your own
    that spans such a pause gives a warning. The step's number rises by one for each optimizer that
    steps, so with two, `--steps 4:24` holds ten batches.

    Updates of `self.optimizers(use_pl_optimizer=False)` count too, though Lightning leaves them
    out.

    Args:
        profiler: The profiler to report to. The default is a new `Profiler()`, which takes its
            settings from the environment and the config file.

    Example:
        >>> from xprof_tags import Profiler
        >>> from xprof_tags.integrations.lightning import ProfilerCallback
        >>> callback = ProfilerCallback(Profiler(start_step=10, stop_step=20))
        >>> lightning.Trainer(callbacks=[callback]).fit(model, loader)  # doctest: +SKIP
    """

    def __init__(self, profiler: Profiler | None = None) -> None:
        self._loop = Loop(profiler)

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        """Wrap the loops of `trainer.validate` and `trainer.test`."""
        if stage in ("validate", "test") and self._loop.is_on:
            loop = self._loop
            evaluation = trainer.validate_loop if stage == "validate" else trainer.test_loop
            loop.begin_run().around(evaluation, "run", lambda: loop.between_steps("evaluate"))

    def on_train_start(self, trainer: Any, module: Any) -> None:
        """Wrap the trainer's methods. The tuner's trial runs are over by now."""
        if self._loop.is_on:
            _TrainerWrappers(self._loop, trainer).install()

    on_sanity_check_start = on_train_start

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        """Wrap the trainer's methods, in case a subclass has replaced `on_train_start`."""
        if self._loop.patches is None and self._loop.is_on:
            _TrainerWrappers(self._loop, trainer).install()

    def on_train_epoch_end(self, *args: Any) -> None:
        """End the step. This also runs when training ends."""
        self._loop.end_step()

    on_train_end = on_train_epoch_end

    def teardown(self, *args: Any, **kwargs: Any) -> None:
        """Take the wrappers off, after the last checkpoint."""
        self._loop.end_run()

    def on_exception(self, *args: Any) -> None:
        """Close what is open, and take the wrappers off."""
        self._loop.end_run(next((arg for arg in args if isinstance(arg, BaseException)), None))


class _TrainerWrappers:
    """Opens each phase around the method of the trainer that does its work."""

    def __init__(self, loop: Loop, trainer: Any) -> None:
        self._loop = loop
        self._trainer = trainer
        self._in_training_step = False
        #: With manual optimization. It counts the updates that `global_step` doesn't.
        self._calls: FrameworkCalls | None = None

    def install(self) -> None:
        loop, trainer = self._loop, self._trainer
        patches, epoch_loop = loop.begin_run(), trainer.fit_loop.epoch_loop
        strategy, precision = trainer.strategy, trainer.precision_plugin
        patches.around(epoch_loop, "run", self._epoch)
        patches.before(epoch_loop, "_on_before_fetch", self._before_fetch)
        patches.before(epoch_loop, "_on_after_fetch", self._after_fetch)
        # This call follows the batch's move to the device, and comes before every callback.
        patches.before(trainer._logger_connector, "on_batch_start", self._batch_is_ready)
        patches.around(strategy, "training_step", self._training_step)
        patches.wrap(strategy, "backward", self._backward_with_its_hooks)
        patches.around(precision, "backward", lambda: loop.in_phase("backward"))
        patches.wrap(strategy, "optimizer_step", self._optimizer_step)
        # The optimizer's own work begins here: after its closure, and after the callbacks' hooks.
        patches.before(precision, "_clip_gradients", lambda: loop.set_phase("optimizer"))
        patches.around(epoch_loop.val_loop, "run", partial(self._between_steps, "evaluate"))
        patches.around(trainer, "save_checkpoint", partial(self._between_steps, "checkpoint"))
        if not trainer.lightning_module.automatic_optimization:
            # Then `training_step` calls these wrappers itself, and it may be compiled. Ranges do
            # nothing in compiled code, so a change of phase has to stay out of it.
            patches.wrap(loop, "set_phase", torch.compiler.disable(_call))
            patches.wrap(precision, "clip_gradients", self._manual_clipping)
            self._calls = loop.watch_framework("torch", trainer.optimizers, lambda: False)

    def _step(self) -> int:
        return int(self._trainer.global_step) + (self._calls.updates if self._calls else 0)

    def _awaits_update(self) -> bool:
        is_automatic = self._trainer.lightning_module.automatic_optimization
        return is_automatic and self._loop.step == self._step()

    def _between_steps(self, name: str) -> AbstractContextManager[None]:
        return self._loop.between_steps(name, awaits_update=self._awaits_update())

    @contextmanager
    def _epoch(self) -> Iterator[None]:
        # The epoch begins by making the loader's iterator, which starts its workers.
        self._loop.begin_fetch(self._step())
        with self._loop.ending_step_on_error():
            yield
        self._loop.end_step(discard=self._awaits_update())  # The epoch was cut short.

    def _before_fetch(self) -> None:
        if self._in_training_step:  # It takes `dataloader_iter`, and fetches its own batches.
            self._loop.set_phase("data")
        else:
            self._loop.begin_fetch(self._step())

    def _after_fetch(self) -> None:
        if self._in_training_step:
            self._loop.set_phase("forward")

    def _batch_is_ready(self) -> None:
        """Validation batches come here too. A training batch that was prefetched has no `data`."""
        if self._loop.phase == "data" or (self._loop.phase is None and self._trainer.training):
            self._loop.begin_batch(self._step(), None)

    @contextmanager
    def _training_step(self) -> Iterator[None]:
        self._loop.begin_batch(self._step(), None)
        self._in_training_step = True
        try:
            with self._loop.in_phase("forward"):
                yield
        finally:
            self._in_training_step = False

    def _backward_with_its_hooks(self, backward: Function, *args: Any, **kwargs: Any) -> Any:
        with self._loop.in_phase(None):
            return backward(*args, **kwargs)

    def _optimizer_step(
        self, step: Function, optimizer: Any, closure: Function, *args: Any, **kwargs: Any
    ) -> Any:
        """The closure has the forward and backward passes, and L-BFGS calls it many times."""
        loop = self._loop
        is_users_closure = self._in_training_step and not _is_lightnings_placeholder(closure)

        def run_closure(*args: Any, **kwargs: Any) -> Any:
            loop.set_phase("forward" if is_users_closure else None)
            result = closure(*args, **kwargs)
            loop.set_phase(None)
            return result

        with loop.in_phase(None):
            return step(optimizer, run_closure, *args, **kwargs)

    def _manual_clipping(self, clip: Function, *args: Any, **kwargs: Any) -> Any:
        with self._loop.in_phase("optimizer"):
            return clip(*args, **kwargs)


def _call(method: Function, *args: Any) -> Any:
    return method(*args)


def _is_lightnings_placeholder(closure: Function) -> bool:
    return getattr(closure, "__name__", None) == "do_nothing_closure"
