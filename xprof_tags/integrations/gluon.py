"""Profiles MXNet Gluon's `Estimator`. It needs MXNet 1.9.1 or later."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from xprof_tags import Profiler
from xprof_tags._base import log
from xprof_tags.integrations._loop import Loop, callers_variables, length_of
from xprof_tags.integrations._requirements import check_version, requires_package

_OLDEST = "1.9.1"

with requires_package("mxnet", _OLDEST):
    from mxnet import __version__

check_version("mxnet", __version__, _OLDEST)

with requires_package("mxnet", _OLDEST):
    from mxnet.gluon.contrib.estimator import (
        BatchBegin,
        BatchEnd,
        CheckpointHandler,
        EpochBegin,
        TrainBegin,
        TrainEnd,
        ValidationHandler,
    )

__all__ = ["profiler_handlers"]


def profiler_handlers(profiler: Profiler | None = None) -> list[Any]:
    """Make the event handlers that report an `Estimator`'s steps and phases to a profiler.

    Steps are numbered by the optimizer's update count. Each has the phases `data`, `iteration`
    (forward and backward) and `optimizer`. Validation is tagged `evaluate`, and saving
    `checkpoint`; both are outside the steps. Other handlers get no tag, whatever their priority.

    Args:
        profiler: The profiler to report to. The default is a new `Profiler()`, which takes its
            settings from the environment and the config file.

    Returns:
        A list to pass as `event_handlers`, alone or together with your own handlers.

    Example:
        >>> from xprof_tags.integrations.gluon import profiler_handlers
        >>> handlers = profiler_handlers()
        >>> estimator.fit(loader, epochs=1, event_handlers=handlers)  # doctest: +SKIP
    """
    # A handler has one priority for all its events, so running first and last takes two.
    loop = Loop(profiler)
    return [_First(loop, -math.inf), _Last(loop, math.inf)]


class _Handler:
    """The handlers' base class. Stored pickles refer to all their names; don't rename them."""

    def __init__(self, loop: Loop, priority: float) -> None:
        self.loop = loop
        self.priority = priority


class _First(_Handler, TrainBegin, BatchBegin):  # type: ignore[misc]
    """Wraps the methods that do each phase's work."""

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        loop = self.loop
        if not loop.is_on:
            return
        patches = loop.begin_run()
        patches.around(estimator.batch_processor, "fit_batch", lambda: loop.in_phase("iteration"))
        patches.around(estimator, "evaluate", lambda: loop.between_steps("evaluate"))
        loop.watch_framework("mxnet", [estimator.trainer])
        for handler in _variable_of_fit(estimator, "event_handlers") or ():
            if isinstance(handler, ValidationHandler):
                patches.around(handler, "eval_fn", lambda: loop.between_steps("evaluate"))
            if isinstance(handler, CheckpointHandler):
                patches.around(
                    handler, "_save_checkpoint", lambda: loop.between_steps("checkpoint")
                )

    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if self.loop.patches is not None and self.loop.phase != "evaluate":
            self.loop.begin_batch(_step_of(estimator), None)


class _Last(_Handler, EpochBegin, TrainEnd):  # type: ignore[misc]
    """Runs after other handlers, which may use the loader themselves, or save at the end."""

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        is_training = self.loop.patches is not None and self.loop.phase != "evaluate"
        if is_training and (loader := _variable_of_fit(estimator, "train_data")) is not None:
            _tag_next_pass(loader, self.loop, estimator)

    def train_end(self, *args: Any, **kwargs: Any) -> None:
        self.loop.end_run()


class _Updated(_Handler, BatchEnd):  # type: ignore[misc]
    """Does nothing. Pickles of the first release hold one of these."""


def _step_of(estimator: Any) -> int:
    """Checkpoints restore `num_update`, so a resumed run continues its step numbers."""
    return int(estimator.trainer.optimizer.num_update)


def _variable_of_fit(estimator: Any, name: str) -> Any:
    """Handlers are given neither the loader nor each other, but `fit` is calling them."""
    for variables in callers_variables():
        if variables.get("self") is estimator and name in variables:
            return variables[name]
    log.warn_once(
        f"estimator {name}",
        f"This Estimator's fit() has no {name}, so the tags `data`, `evaluate` or `checkpoint` "
        "may be missing. Add them with range().",
    )
    return None


def _tag_next_pass(loader: Any, loop: Loop, estimator: Any) -> None:
    """Send the next loop over `loader` through `Loop.batches`.

    Python looks for `__iter__` on the class, so the loader has a subclass until that loop begins.
    """
    loader_class = type(loader)

    def iterate(self: Any) -> Iterator[Any]:
        self.__class__ = loader_class
        return loop.batches(lambda: self, length_of(self), lambda: _step_of(estimator))

    loader.__class__ = type(loader_class.__name__, (loader_class,), {"__iter__": iterate})
