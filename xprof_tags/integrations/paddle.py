"""Profiles PaddlePaddle's `Model.fit`."""

from __future__ import annotations

from typing import Any

from xprof_tags import Profiler
from xprof_tags.integrations._loop import Loop, requires_package

with requires_package("paddlepaddle"):
    from paddle.callbacks import Callback

__all__ = ["ProfilerCallback"]


class ProfilerCallback(Callback):  # type: ignore[misc]
    """Reports the steps and phases of `paddle.Model.fit` to a profiler.

    Each batch is a step, and the count continues across epochs and calls to `fit`. A step has the
    phases `data` (the time between batches) and `iteration`. Evaluation is not part of any step.

    Args:
        profiler: The profiler to report to. The default is a new `Profiler()`, which takes its
            settings from the environment and the config file.
        first_step: The number of the first step. Paddle's checkpoints do not store the step, so
            pass it here when you resume from one.

    Example:
        >>> from xprof_tags import Profiler
        >>> from xprof_tags.integrations.paddle import ProfilerCallback
        >>> callback = ProfilerCallback(Profiler(start_step=10, stop_step=20))
        >>> model.fit(dataset, callbacks=[callback])  # doctest: +SKIP
    """

    def __init__(self, profiler: Profiler | None = None, *, first_step: int = 0) -> None:
        super().__init__()
        self._loop = Loop(profiler)
        self._step = first_step

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Open `data` for the epoch's first batch."""
        self._loop.end_step()  # The previous fit may have ended in an exception.
        self._loop.begin_fetch(self._step)

    def on_train_batch_begin(self, step: int, logs: Any = None) -> None:
        """Open `iteration`."""
        self._loop.begin_batch(self._step, "iteration")

    def on_train_batch_end(self, step: int, logs: Any = None) -> None:
        """End the step, and open `data` if the epoch has another batch."""
        self._step += 1
        self._loop.end_step()
        is_last_batch = step + 1 == self.params.get("steps")
        if not is_last_batch:
            self._loop.begin_fetch(self._step)

    def on_epoch_end(self, *args: Any) -> None:
        """End the step. This also runs before evaluation and when training ends."""
        self._loop.end_step()

    on_eval_begin = on_train_end = on_epoch_end
