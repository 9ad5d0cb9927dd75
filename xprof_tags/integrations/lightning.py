"""Profiles PyTorch Lightning's `Trainer`."""

from __future__ import annotations

import sys
from importlib.util import find_spec
from typing import Any

from xprof_tags import Profiler
from xprof_tags.integrations._loop import Loop, requires_package

with requires_package("lightning"):
    # Lightning ships as two packages, and each one's Trainer accepts only its own Callback. Prefer
    # the package that is already imported, and then the one that is installed.
    if "lightning" not in sys.modules and (
        "pytorch_lightning" in sys.modules
        or (find_spec("pytorch_lightning") and not find_spec("lightning"))
    ):
        from pytorch_lightning import Callback
    else:
        from lightning.pytorch import Callback

__all__ = ["ProfilerCallback"]


class ProfilerCallback(Callback):  # type: ignore[misc]
    """Reports a Lightning `Trainer`'s steps and phases to a profiler.

    Steps are numbered by `trainer.global_step`. Each has the phases `data`, `forward`, `backward`
    and `optimizer`. Lightning has no hook around fetching a batch, so `data` is the time between
    batches. Validation is not part of any step.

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
        self._more_batches = False

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        """Open `data` for the epoch's first batch."""
        self._loop.begin_fetch(trainer.global_step)

    def on_train_batch_start(self, trainer: Any, module: Any, *args: Any) -> None:
        """Open `forward`."""
        self._loop.begin_batch(trainer.global_step, "forward")

    def on_before_backward(self, *args: Any) -> None:
        """Open `backward`."""
        self._loop.set_phase("backward")

    def on_after_backward(self, *args: Any) -> None:
        """Close `backward`."""
        self._loop.set_phase(None)

    def on_before_optimizer_step(self, *args: Any) -> None:
        """Open `optimizer`."""
        self._loop.set_phase("optimizer")

    def on_train_batch_end(self, trainer: Any, module: Any, *args: Any) -> None:
        """Open `data` for the next batch, or end the step if this batch was the last."""
        reached_max_steps = trainer.global_step == trainer.max_steps
        self._more_batches = not (trainer.is_last_batch or reached_max_steps)
        self._fetch_or_end_step(trainer)

    def on_validation_start(self, *args: Any) -> None:
        """End the step, so that validation is not counted in it."""
        self._loop.end_step()

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        """Open `data` again if the epoch has more batches."""
        self._fetch_or_end_step(trainer)

    def on_train_epoch_end(self, *args: Any) -> None:
        """End the step. This also runs when training ends or fails."""
        self._more_batches = False
        self._loop.end_step()

    on_train_end = on_exception = on_train_epoch_end

    def _fetch_or_end_step(self, trainer: Any) -> None:
        if self._more_batches:
            self._loop.begin_fetch(trainer.global_step)
        else:
            self._loop.end_step()
