"""`paddle.Model(net).fit(data, callbacks=[ProfilerCallback()])`"""

from __future__ import annotations

from typing import Any

from xprof_tags import Profiler
from xprof_tags.integrations._loop import Loop, needs

with needs("paddlepaddle"):
    from paddle.callbacks import Callback

__all__ = ["ProfilerCallback"]


class ProfilerCallback(Callback):  # type: ignore[misc]
    """Steps are batches, counted across epochs and fits, with `data` and `iteration`.

    Paddle's checkpoints hold no step: after loading one, give it as `first_step`.
    """

    def __init__(self, profiler: Profiler | None = None, *, first_step: int = 0) -> None:
        super().__init__()
        self._loop = Loop(profiler)
        self._step = first_step

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._loop.rest()  # The last fit may have ended in an exception.
        self._loop.fetch(self._step)

    def on_train_batch_begin(self, step: int, logs: Any = None) -> None:
        self._loop.work(self._step, "iteration")

    def on_train_batch_end(self, step: int, logs: Any = None) -> None:
        self._step += 1
        self._loop.rest()
        if step + 1 != self.params.get("steps"):
            self._loop.fetch(self._step)

    def on_epoch_end(self, *args: Any) -> None:
        self._loop.rest()

    on_eval_begin = on_train_end = on_epoch_end
