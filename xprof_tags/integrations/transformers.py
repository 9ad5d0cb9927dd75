"""Profiles the `Trainer` of Hugging Face Transformers. It needs Transformers 4.46 or later."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from xprof_tags import Profiler
from xprof_tags._base import log
from xprof_tags.integrations._loop import Loop, callers_variables
from xprof_tags.integrations._requirements import check_version, requires_package

#: This release brought `Trainer.get_batch_samples`.
_OLDEST = "4.46"

with requires_package("transformers[torch]", _OLDEST):
    from transformers import TrainerCallback, __version__

check_version("transformers", __version__, _OLDEST)

__all__ = ["ProfilerCallback"]


class ProfilerCallback(TrainerCallback):  # type: ignore[misc]
    """Reports a Transformers `Trainer`'s steps and phases to a profiler.

    Steps are numbered by `state.global_step`. Each has the phases `data`, `forward`, `backward`
    and `optimizer`, also under DataParallel and with a compiled model. Evaluation is tagged
    `evaluate`, and saving `checkpoint`; both are outside the steps. Logging and other callbacks
    get no tag, wherever this callback is in the list.

    `forward` is the trainer's `compute_loss`, and `backward` is `accelerator.backward`. A
    `training_step` that never calls `compute_loss` is tagged `iteration`, from the second batch on.
    With gradient accumulation, one `data` fetches all of a step's batches. The move to the device,
    gradient clipping and the scheduler get no tag, nor does what runs after `train()` returns.

    Under DeepSpeed, which is untested, expect `backward` to include the update.

    Args:
        profiler: The profiler to report to. The default is a new `Profiler()`, which takes its
            settings from the environment and the config file.

    Example:
        >>> from xprof_tags import Profiler
        >>> from xprof_tags.integrations.transformers import ProfilerCallback
        >>> callback = ProfilerCallback(Profiler(start_step=10, stop_step=20))
        >>> transformers.Trainer(model, args, callbacks=[callback]).train()  # doctest: +SKIP
    """

    def __init__(self, profiler: Profiler | None = None) -> None:
        self._loop = Loop(profiler)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Wrap the trainer's methods."""
        if not self._loop.is_on:
            return
        if (trainer := _find_trainer(state)) is not None:
            _TrainerWrappers(self._loop, trainer).install()
        else:
            self._loop.end_run()
            log.warn_once(
                "no trainer",
                "ProfilerCallback wasn't called by a Transformers Trainer, so its steps have no "
                "phases. Tag them with range().",
            )

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Note that the step has a batch."""
        self._loop.begin_batch(state.global_step, None)

    def on_epoch_end(self, *args: Any, **kwargs: Any) -> None:
        """End the step, and discard it if it received no batch."""
        self._loop.end_step()

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        """End the step, and take the wrappers off."""
        self._loop.end_run()


def _find_trainer(state: Any) -> Any:
    """Callbacks aren't given their trainer, but one of its methods is calling them."""
    for variables in callers_variables():
        owner = variables.get("self")
        if hasattr(type(owner), "training_step") and getattr(owner, "state", None) is state:
            return owner
    return None


class _TrainerWrappers:
    """Opens each phase around the method of the trainer that does its work.

    None of these methods is the model's, so it doesn't matter how that is wrapped or compiled.
    """

    def __init__(self, loop: Loop, trainer: Any) -> None:
        self._loop = loop
        self._trainer = trainer
        self._in_training_step = False
        #: Whether the last `training_step` called `compute_loss`. A subclass's may never do so.
        self._computes_loss = True

    def install(self) -> None:
        loop, trainer = self._loop, self._trainer
        patches = loop.begin_run()
        patches.around(trainer, "get_batch_samples", self._fetch)
        patches.around(trainer, "training_step", self._training_step)
        patches.around(trainer, "compute_loss", self._compute_loss)
        patches.around(trainer.accelerator, "backward", self._backward)
        loop.watch_framework("torch", [trainer.optimizer])
        for name in ("evaluate", "predict"):
            patches.around(trainer, name, lambda: loop.between_steps("evaluate"))
        for name in ("_save_checkpoint", "save_model"):
            patches.around(trainer, name, lambda: loop.between_steps("checkpoint"))
        patches.before(trainer.callback_handler, "on_epoch_end", loop.end_step)
        patches.around(trainer.callback_handler, "call_event", loop.ending_step_on_error)

    @contextmanager
    def _fetch(self) -> Iterator[None]:
        """One call fetches all the batches of a step."""
        self._loop.begin_fetch(self._trainer.state.global_step)
        with self._loop.ending_step_on_error():
            yield
        self._loop.set_phase(None)

    @contextmanager
    def _training_step(self) -> Iterator[None]:
        phase = None if self._computes_loss else "iteration"
        self._loop.begin_batch(self._trainer.state.global_step, phase)
        self._in_training_step, self._computes_loss = True, False
        try:
            with self._loop.ending_step_on_error():
                yield
        finally:
            self._in_training_step = False
        self._loop.set_phase(None)

    def _compute_loss(self) -> AbstractContextManager[None]:
        if not self._in_training_step or self._loop.phase == "evaluate":
            return nullcontext()  # Evaluation computes losses too.
        self._computes_loss = True
        return self._loop.in_phase("forward")

    def _backward(self) -> AbstractContextManager[None]:
        if self._loop.phase == "iteration":
            return nullcontext()
        return self._loop.in_phase("backward")
