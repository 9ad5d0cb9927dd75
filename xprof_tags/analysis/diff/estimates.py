"""Averages with their uncertainty, and the test of whether one is above another."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from xprof_tags.analysis.model import Floats

#: With fewer steps than this, nothing gets a verdict.
MIN_STEPS = 6
#: A smaller change is never reported.
MIN_CHANGE_NS = 100_000
_TRIMMED_SHARE = 0.2


class Estimate(NamedTuple):
    value: float
    #: The square of its standard error.
    variance: float
    degrees_of_freedom: float

    def minus(self, other: Estimate) -> Estimate:
        """Return the difference of two independent estimates, as in Welch's test."""
        variance = self.variance + other.variance
        spread = sum(each.variance**2 / each.degrees_of_freedom for each in (self, other))
        return Estimate(self.value - other.value, variance, variance**2 / spread if spread else 1)

    def lower_bound(self, error_rate: float) -> float:
        """Return a value that the true one is below with a probability of `error_rate`."""
        z, freedom = NormalDist().inv_cdf(1 - error_rate), max(self.degrees_of_freedom, 2)
        # Wallace's approximation of the quantile of Student's t distribution.
        t = math.sqrt(freedom * math.expm1(z * z / (freedom - 0.5)))
        return self.value - t * math.sqrt(self.variance)


def mean(values: Floats) -> Estimate:
    freedom = max(len(values) - 1, 1)
    return Estimate(float(values.mean()), float(values.var()) / freedom, freedom)


def trimmed_mean(values: Floats) -> Estimate:
    """Return the mean without the lowest and the highest fifth, as in Yuen's test."""
    ordered, cut = np.sort(values), int(len(values) * _TRIMMED_SHARE)
    kept = ordered[cut : len(ordered) - cut]
    winsorized = np.clip(ordered, kept[0], kept[-1])
    variance = float(winsorized.var()) * len(values) / (len(kept) * max(len(kept) - 1, 1))
    return Estimate(float(kept.mean()), variance, max(len(kept) - 1, 1))
