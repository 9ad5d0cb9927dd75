"""Measures the work that a rank's steps did, such as samples or tokens, and its rate."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xprof_tags.analysis.measure.series import StepSeries
from xprof_tags.analysis.model import NONE, Process, intervals, metrics

#: Batch sizes give a rate only if this part of the steps has one.
MIN_KNOWN = 0.8


class Work(NamedTuple):
    per_step: float
    #: All of the work, divided by all of the steps' time.
    per_second: float


def measure(windows: list[Process], times: StepSeries) -> dict[str, Work]:
    """What the script has counted wins over the loader's batch sizes."""
    found: dict[str, Work] = {}
    counted = dict.fromkeys(each for window in windows for each in window.measurements if each.unit)
    for metric in (metrics.STEP_BATCH_SAMPLES, *counted) if times.has_steps else ():
        values = intervals.concatenate([each.step_values(metric) for each in windows])[
            times.covered
        ]
        is_known = values != NONE
        if metric.unit and is_known.any():  # A step that counted nothing did none of that work.
            amounts, step_ns = (
                np.where(is_known, values, 0) / metrics.PARTS_OF_A_UNIT,
                times.step_ns,
            )
        elif is_known.mean() >= MIN_KNOWN:
            amounts, step_ns = values[is_known].astype(np.float64), times.step_ns[is_known]
        else:
            continue
        if amounts.any() and step_ns.any():
            rate = float(amounts.sum() * 1e9 / step_ns.sum())
            found[metric.unit or "samples"] = Work(float(amounts.mean()), rate)
    return found
