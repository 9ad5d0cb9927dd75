"""Profiles MXNet Gluon's `Estimator`."""

from __future__ import annotations

import math
from typing import Any

from xprof_tags import Profiler
from xprof_tags.integrations._loop import Loop, requires_package

with requires_package("mxnet"):
    from mxnet.gluon.contrib.estimator import BatchBegin, BatchEnd, EpochBegin, EpochEnd

__all__ = ["profiler_handlers"]

#: The priority of the Estimator's own handler that updates the weights. Lower ones run first.
_UPDATE_PRIORITY = -2000


def profiler_handlers(profiler: Profiler | None = None) -> list[Any]:
    """Make the event handlers that report an `Estimator`'s steps and phases to a profiler.

    Steps are numbered by the optimizer's update count. Each has the phases `data`, `iteration`
    (forward and backward) and `optimizer`.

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
    # A handler has one priority for all its events, so running at three points takes three.
    loop = Loop(profiler)
    return [_First(loop, -math.inf), _Updated(loop, _UPDATE_PRIORITY + 1), _Last(loop, math.inf)]


class _Handler(BatchEnd):  # type: ignore[misc]
    """The handlers' base class. Stored pickles refer to all their names; don't rename them."""

    def __init__(self, loop: Loop, priority: float) -> None:
        self.loop = loop
        self.priority = priority


class _First(_Handler, EpochEnd):  # type: ignore[misc]
    """Runs before all other handlers, so that `optimizer` opens before the weight update."""

    def batch_end(self, *args: Any, **kwargs: Any) -> None:
        self.loop.set_phase("optimizer")

    def epoch_end(self, *args: Any, **kwargs: Any) -> None:
        self.loop.end_step()


class _Updated(_Handler):
    """Runs right after the weight update, so that logging and validation are in no step."""

    def batch_end(self, *args: Any, **kwargs: Any) -> None:
        self.loop.end_step()


class _Last(_Handler, EpochBegin, BatchBegin):  # type: ignore[misc]
    """Runs after all other handlers, so that their time is not counted in the phase it opens."""

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.loop.end_step()  # The previous fit may have ended in an exception.
        # Checkpoints restore `num_update`, so a resumed run continues its step numbers.
        self.loop.begin_fetch(estimator.trainer.optimizer.num_update)

    batch_end = epoch_begin

    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.loop.begin_batch(estimator.trainer.optimizer.num_update, "iteration")
