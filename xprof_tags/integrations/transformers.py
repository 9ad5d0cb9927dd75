"""Profiles the `Trainer` of Hugging Face Transformers."""

from __future__ import annotations

import threading
from typing import Any

from xprof_tags import Profiler
from xprof_tags.integrations._loop import Loop, requires_package

with requires_package("transformers[torch]"):
    import torch
    from transformers import TrainerCallback

__all__ = ["ProfilerCallback"]


class ProfilerCallback(TrainerCallback):  # type: ignore[misc]
    """Reports a Transformers `Trainer`'s steps and phases to a profiler.

    Steps are numbered by `state.global_step`. Each has the phases `data`, `forward`, `backward`
    and `optimizer`. The Trainer has no event between forward and backward, so those two phases
    come from hooks on the model, and a compiled model has neither. Logging, evaluation and saving
    are not part of any step.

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
        self._hooks: list[Any] = []
        self._in_epoch = False
        #: The thread that is running a training step, or None between steps.
        self._thread: int | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Add the hooks that open `forward` and `backward` to the model."""
        self.on_train_end(args, state, control)  # The previous run may have ended in an exception.
        model = kwargs["model"]
        self._hooks = [
            model.register_forward_pre_hook(self._before_forward),
            model.register_forward_hook(self._after_forward, always_call=True),
        ]

    def _before_forward(self, *args: Any) -> None:
        if self._in_training_step():
            self._loop.set_phase("forward")

    def _after_forward(self, model: Any, inputs: Any, output: Any) -> None:
        if self._in_training_step():
            # The output is None if the forward pass raised, and then no backward pass follows.
            self._loop.set_phase(None if output is None else "backward")

    def _in_training_step(self) -> bool:
        """Return False in compiled code, during evaluation and on DataParallel's threads."""
        return not torch.compiler.is_dynamo_compiling() and self._thread == threading.get_ident()

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Open `data` for the epoch's first batch."""
        self._in_epoch = True
        self._begin_next_step(args, state, control)

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Close `data`."""
        self._thread = threading.get_ident()
        self._loop.begin_batch(state.global_step, None)

    def on_substep_end(self, *args: Any, **kwargs: Any) -> None:
        """Close `backward` between the batches of an accumulated step."""
        self._loop.set_phase(None)

    def on_pre_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        """Open `optimizer`."""
        self._loop.set_phase("optimizer")

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """End the step."""
        self._thread = None
        self._begin_next_step(args, state, control)

    def _begin_next_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Open the next step's `data`, unless the Trainer will first log, evaluate or save."""
        if self._thread is None:
            self._loop.end_step()
            is_busy = control.should_log or control.should_evaluate or control.should_save
            if self._in_epoch and not (is_busy or control.should_training_stop):
                self._loop.begin_fetch(state.global_step)

    on_log = on_evaluate = on_save = _begin_next_step

    def on_epoch_end(self, *args: Any, **kwargs: Any) -> None:
        """End the step, and discard it if it received no batch."""
        self._in_epoch, self._thread = False, None
        self._loop.end_step()

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        """End the step, and remove the hooks from the model."""
        self.on_epoch_end()
        while self._hooks:
            self._hooks.pop().remove()
