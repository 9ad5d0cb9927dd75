"""Sets apart a script that only runs a model beside a job's training, such as its evaluation."""

from __future__ import annotations

import numpy as np

from xprof_tags.analysis.model import Process, Trace

#: The automatic tags of inference, and those that only training has.
_INFERENCE = {"data", "forward", "evaluate"}
_TRAINING = {"backward", "optimizer", "iteration"}


def turn_into_workers(trace: Trace) -> None:
    """Such a script inherits its parent's rank, but its batches aren't that rank's steps."""
    mains = [process for process in trace.processes if process.run.id and not process.worker]
    if len({process.main_id for process in mains}) == len({process.rank for process in mains}):
        return
    tags: dict[int, set[str]] = {}
    for process in mains:
        names = (trace.names[index] for index in np.unique(process.ranges.name).tolist())
        tags.setdefault(process.main_id, set()).update(names)
    training: dict[tuple[int, str | None], Process] = {
        (each.rank, each.run.id): each for each in mains if tags[each.main_id] & _TRAINING
    }
    for process in trace.processes:
        main = training.get((process.rank, process.run.id))
        if main is not None and tags.get(process.main_id, _TRAINING) <= _INFERENCE:
            process.worker, process.main, process.main_id = True, main, main.main_id
