"""`estimator.fit(data, epochs=1, event_handlers=profiler_handlers())`"""

from __future__ import annotations

import math
from typing import Any

from xprof_tags import Profiler
from xprof_tags.integrations._loop import Loop, needs

with needs("mxnet"):
    from mxnet.gluon.contrib.estimator import BatchBegin, BatchEnd, EpochBegin, EpochEnd

__all__ = ["profiler_handlers"]

_UPDATE_PRIORITY = -2000  # of the handler in which the Estimator steps its trainer


def profiler_handlers(profiler: Profiler | None = None) -> list[Any]:
    """Steps are the optimizer's updates, with `data`, `iteration` and `optimizer`.

    There are three handlers, because the Estimator orders them by one priority each.
    """
    loop = Loop(profiler)
    return [_First(loop, -math.inf), _Updated(loop, _UPDATE_PRIORITY + 1), _Last(loop, math.inf)]


class _Handler(BatchEnd):  # type: ignore[misc]
    def __init__(self, loop: Loop, priority: float) -> None:
        self.loop = loop
        self.priority = priority


class _First(_Handler, EpochEnd):  # type: ignore[misc]
    def batch_end(self, *args: Any, **kwargs: Any) -> None:
        self.loop.phase("optimizer")

    def epoch_end(self, *args: Any, **kwargs: Any) -> None:
        self.loop.rest()


class _Updated(_Handler):
    def batch_end(self, *args: Any, **kwargs: Any) -> None:
        self.loop.rest()


class _Last(_Handler, EpochBegin, BatchBegin):  # type: ignore[misc]
    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.loop.rest()  # The last fit may have ended in an exception.
        self.loop.fetch(estimator.trainer.optimizer.num_update)  # Checkpoints restore it.

    batch_end = epoch_begin

    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.loop.work(estimator.trainer.optimizer.num_update, "iteration")
