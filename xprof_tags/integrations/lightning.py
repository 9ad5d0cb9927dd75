"""`Trainer(callbacks=[ProfilerCallback()])`"""

from __future__ import annotations

import sys
from importlib.util import find_spec
from typing import Any

from xprof_tags import Profiler
from xprof_tags.integrations._loop import Loop, needs

with needs("lightning"):
    # It has two names, and each one's Trainer wants its own Callback.
    if "lightning" not in sys.modules and (
        "pytorch_lightning" in sys.modules
        or (find_spec("pytorch_lightning") and not find_spec("lightning"))
    ):
        from pytorch_lightning import Callback
    else:
        from lightning.pytorch import Callback

__all__ = ["ProfilerCallback"]


class ProfilerCallback(Callback):  # type: ignore[misc]
    """Steps are `trainer.global_step`, with `data`, `forward`, `backward` and `optimizer`."""

    def __init__(self, profiler: Profiler | None = None) -> None:
        self._loop = Loop(profiler)
        self._more_batches = False

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._loop.fetch(trainer.global_step)

    def on_train_batch_start(self, trainer: Any, module: Any, *args: Any) -> None:
        self._loop.work(trainer.global_step, "forward")

    def on_before_backward(self, *args: Any) -> None:
        self._loop.phase("backward")

    def on_after_backward(self, *args: Any) -> None:
        self._loop.phase(None)

    def on_before_optimizer_step(self, *args: Any) -> None:
        self._loop.phase("optimizer")

    def on_train_batch_end(self, trainer: Any, module: Any, *args: Any) -> None:
        at_limit = trainer.global_step == trainer.max_steps
        self._more_batches = not (trainer.is_last_batch or at_limit)
        self._go_on(trainer)

    def on_validation_start(self, *args: Any) -> None:
        self._loop.rest()

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        self._go_on(trainer)

    def on_train_epoch_end(self, *args: Any) -> None:
        self._more_batches = False
        self._loop.rest()

    on_train_end = on_exception = on_train_epoch_end

    def _go_on(self, trainer: Any) -> None:
        if self._more_batches:
            self._loop.fetch(trainer.global_step)
        else:
            self._loop.rest()
