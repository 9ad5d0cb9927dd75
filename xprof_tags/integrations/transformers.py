"""`Trainer(callbacks=[ProfilerCallback()])`"""

from __future__ import annotations

import threading
from typing import Any

from xprof_tags import Profiler
from xprof_tags.integrations._loop import Loop, needs

with needs("transformers[torch]"):
    import torch
    from transformers import TrainerCallback

__all__ = ["ProfilerCallback"]


class ProfilerCallback(TrainerCallback):  # type: ignore[misc]
    """Steps are `state.global_step`, with `data`, `forward`, `backward` and `optimizer`.

    The Trainer has no event between forward and backward, so the model's own hooks serve.
    """

    def __init__(self, profiler: Profiler | None = None) -> None:
        self._loop = Loop(profiler)
        self._hooks: list[Any] = []
        self._in_epoch = False
        self._thread: int | None = None  # while a training step runs on it

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.on_train_end(args, state, control)  # The last run may have ended in an exception.
        model = kwargs["model"]
        self._hooks = [
            model.register_forward_pre_hook(self._before_forward),
            model.register_forward_hook(self._after_forward, always_call=True),
        ]

    def _before_forward(self, *args: Any) -> None:
        if self._hooks_count():
            self._loop.phase("forward")

    def _after_forward(self, model: Any, inputs: Any, output: Any) -> None:
        if self._hooks_count():
            self._loop.phase(None if output is None else "backward")

    def _hooks_count(self) -> bool:
        """Not in compiled code, in evaluation, or on DataParallel's threads."""
        return not torch.compiler.is_dynamo_compiling() and self._thread == threading.get_ident()

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._in_epoch = True
        self._go_on(args, state, control)

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._thread = threading.get_ident()
        self._loop.work(state.global_step, None)

    def on_substep_end(self, *args: Any, **kwargs: Any) -> None:
        self._loop.phase(None)

    def on_pre_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        self._loop.phase("optimizer")

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._thread = None
        self._go_on(args, state, control)

    def _go_on(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """The fetch comes next, unless there is something to log, evaluate or save first."""
        if self._thread is None:
            self._loop.rest()
            chores = control.should_log or control.should_evaluate or control.should_save
            if self._in_epoch and not (chores or control.should_training_stop):
                self._loop.fetch(state.global_step)

    on_log = on_evaluate = on_save = _go_on

    def on_epoch_end(self, *args: Any, **kwargs: Any) -> None:
        self._in_epoch, self._thread = False, None
        self._loop.rest()

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self.on_epoch_end()
        while self._hooks:
            self._hooks.pop().remove()
