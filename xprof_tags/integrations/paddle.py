"""Profiles PaddlePaddle's `Model.fit`. It needs PaddlePaddle 2.6 or later."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from xprof_tags import Profiler
from xprof_tags._annotate.patches import Function
from xprof_tags.integrations._loop import Loop, length_of
from xprof_tags.integrations._requirements import check_version, requires_package

_OLDEST = "2.6"

with requires_package("paddlepaddle", _OLDEST):
    from paddle import __version__
    from paddle.callbacks import Callback

check_version("paddlepaddle", __version__, _OLDEST)

__all__ = ["ProfilerCallback"]


class ProfilerCallback(Callback):  # type: ignore[misc]
    """Reports the steps and phases of `paddle.Model.fit` to a profiler.

    Each update is a step, and the count continues across epochs and calls to `fit`. A step has the
    phases `data` and `iteration`. Evaluation is tagged `evaluate`, and saving `checkpoint`; both
    are outside the steps. Other callbacks get no tag, wherever this callback is in the list.

    `model.evaluate` is tagged too, if you pass it the callback.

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

    #: Whether the latest batch led to an update.
    _has_updated = True

    def __init__(self, profiler: Profiler | None = None, *, first_step: int = 0) -> None:
        super().__init__()
        self._loop = Loop(profiler)
        self._step = first_step

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Wrap the model's methods, at the first epoch of a fit."""
        if epoch == 0 or self._loop.patches is None:
            self._wrap_model()

    def on_train_batch_begin(self, step: int, logs: Any = None) -> None:
        """Note that the step has a batch."""
        self._loop.begin_batch(self._step, None)

    def on_train_batch_end(self, step: int, logs: Any = None) -> None:
        """Count the step, unless its gradients still accumulate. It lasts until the next fetch."""
        self._step += self._has_updated

    def on_epoch_end(self, *args: Any) -> None:
        """End the step. This also runs when training ends."""
        self._loop.end_step()

    on_train_end = on_epoch_end

    def on_eval_begin(self, *args: Any) -> None:
        """End the step, and prepare to tag an evaluation that is no part of a fit."""
        self._loop.end_step()
        if self._loop.patches is None:
            self._wrap_model(until="on_eval_end")

    def _wrap_model(self, until: str = "on_train_end") -> None:
        loop = self._loop
        if not loop.is_on:
            return
        patches = loop.begin_run()
        finisher = Callback()
        setattr(finisher, until, lambda logs=None: loop.end_run())

        def run_epoch(run: Function, loader: Any, callbacks: Any, mode: str, *args: Any) -> Any:
            # The last checkpoint is saved by a callback, so the wrappers outlast all of those.
            if finisher not in callbacks and self in callbacks:
                callbacks.append(finisher)
            if mode != "train":
                with loop.between_steps("evaluate"):
                    return run(loader, callbacks, mode, *args)
            if self not in callbacks:  # The wrappers are left from a fit that failed.
                loop.end_run()
                return run(loader, callbacks, mode, *args)
            try:
                return run(_Batches(loop, loader, lambda: self._step), callbacks, mode, *args)
            except BaseException as error:
                loop.end_run(error)
                raise

        def train_batch(train: Function, /, *args: Any, **kwargs: Any) -> Any:
            self._has_updated = bool(args[2] if len(args) > 2 else kwargs.get("update", True))
            with loop.in_phase("iteration"):
                return train(*args, **kwargs)

        patches.wrap(self.model, "_run_one_epoch", run_epoch)
        patches.wrap(self.model, "train_batch", train_batch)
        patches.around(self.model, "save", lambda: loop.between_steps("checkpoint"))


class _Batches:
    """Stands in for the training loader during one epoch."""

    def __init__(self, loop: Loop, loader: Any, step: Callable[[], int]) -> None:
        self._loop = loop
        self._loader = loader
        self._step = step

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        return self._loop.batches(lambda: self._loader, length_of(self._loader), self._step)
