"""Says which steps are a warm-up, a stall, or a stretch of slower steps."""

from __future__ import annotations

import numpy as np

from xprof_tags.analysis.model import Ints, Mask

#: A difference that costs less than this per step is not worth reporting.
MIN_COST_NS = 1e6
#: How much longer than usual a stall is.
_STALL_RATIO = 1.5
_MIN_STEPS_BEFORE, _MIN_SLOW_STEPS = 3, 5
#: How much slower steps must get, if they stay so and if they recover.
_LASTING_RATIO, _PASSING_RATIO = 1.3, 1.5


def count_warm_up(step_ns: Ints) -> int:
    """Count the leading steps that are far slower than those in the second half of the run."""
    if len(step_ns) < 5:
        return 0
    half = len(step_ns) // 2
    median, p90 = np.quantile(step_ns[half:], (0.5, 0.9))
    is_slow = step_ns[:half] > max(2 * median, median + 5 * MIN_COST_NS, 1.5 * p90)
    return int(np.argmin(np.r_[is_slow, False]))


def extra_time_of_stalls(step_ns: Ints, stretch: tuple[int, int] | None) -> Ints:
    """Return how much longer than usual each stall takes, and 0 for the other steps."""
    stall_ns = np.zeros(len(step_ns), np.int64)
    for part in filter(len, np.split(np.arange(len(step_ns)), stretch or [])):
        if np.ptp(step_ns[part]) <= 5 * MIN_COST_NS:
            continue
        # On a long ramp, only the steps nearby say what is usual.
        for near in np.array_split(part, max(len(part) // 50, 1)):
            shortest_ns, longest_ns = step_ns[near].min(), step_ns[near].max()
            if longest_ns <= max(_STALL_RATIO * shortest_ns, shortest_ns + 5 * MIN_COST_NS):
                continue  # This saves the medians, which are slow in a long run.
            usual_ns = np.median(step_ns[near])
            least_ns = max(
                (_STALL_RATIO - 1) * usual_ns, 8 * _spread(step_ns[near]), 5 * MIN_COST_NS
            )
            extra_ns = step_ns[near] - usual_ns
            stall_ns[near] = np.where(extra_ns > least_ns, extra_ns, 0)
    return stall_ns


def first_of_each_burst(is_stall: Mask) -> Ints:
    return np.flatnonzero(is_stall & ~np.r_[False, is_stall[:-1]])


def numbers_restart(numbers: Ints) -> bool:
    return bool((np.diff(numbers) <= 0).any())


def period(is_stall: Mask, numbers: Ints) -> int | None:
    """Return the number of steps from one stall to the next, if it is nearly always the same."""
    first = first_of_each_burst(is_stall)
    if len(first) < 3:
        return None
    in_record = np.diff(first)
    distances = in_record if numbers_restart(numbers) else np.diff(numbers[first])
    # A long run's sample has gaps. A period within its stretches must also fit the stalls' number.
    is_unbroken = distances <= 1.5 * in_record * max(np.median(np.diff(numbers)), 1)
    if not is_unbroken.all():
        distances = distances[is_unbroken]
        if len(distances) < 2 or np.median(in_record[is_unbroken]) < 0.7 * in_record.mean():
            return None
    usual = np.sort(distances)[len(distances) // 2]
    count = (np.abs(distances - usual) <= 0.1 * usual).sum()
    return int(usual) if count >= max(2, 0.6 * len(distances)) else None


def exceeds_noise(difference_ns: float, deviation_ns: float, count: int, other_count: int) -> bool:
    """Whether two samples' medians differ by five standard errors. Many pairs are looked at."""
    standard_error_ns = 1.25 * deviation_ns * (1 / count + 1 / other_count) ** 0.5
    return bool(difference_ns >= 5 * standard_error_ns)


def _spread(step_ns: Ints) -> float:
    """Return the median distance from the median."""
    return float(np.median(np.abs(step_ns - np.median(step_ns))))


def find_slow_stretch(step_ns: Ints) -> tuple[int, int] | None:
    """Return the index of the first slow step, and that after the last one."""
    if len(step_ns) < _MIN_STEPS_BEFORE + _MIN_SLOW_STEPS:
        return None
    # More steps give a steadier baseline, but the slowdown may begin among them.
    openings = (step_ns[:length] for length in (int(np.clip(len(step_ns) // 10, 5, 20)), 5))
    return next(filter(None, (_slow_stretch_after(opening, step_ns) for opening in openings)), None)


def _slow_stretch_after(opening: Ints, step_ns: Ints) -> tuple[int, int] | None:
    baseline_ns = float(np.median(opening))
    first, end = _best_run(step_ns > 1.2 * baseline_ns)
    if first == end:
        return None
    # Halfway between the two levels, noise is least likely to move the edges.
    threshold_ns = (baseline_ns + np.median(step_ns[first:end])) / 2
    is_high = step_ns > threshold_ns
    first, end = _best_run(is_high)
    if len(step_ns) - end < _MIN_STEPS_BEFORE:  # A quick step or two is no recovery.
        end = len(step_ns)
    if first < _MIN_STEPS_BEFORE or end - first < _MIN_SLOW_STEPS:
        return None
    # Among many steps of varying length, a few long ones will follow each other by chance.
    rest = np.r_[is_high[:first], is_high[end:]]
    net_high = 2 * int(is_high[first:end].sum()) - (end - first)
    if len(step_ns) * ((rest.sum() + 1) / (len(rest) + 1)) ** max(net_high, 0) > 0.01:
        return None

    # A slow rise began earlier, where the steps left their usual spread.
    usual_limit_ns = baseline_ns + max(3 * _spread(opening), 0.05 * baseline_ns)
    above_usual = np.cumsum(np.where(step_ns[:first] > usual_limit_ns, 1, -1)[::-1])
    if above_usual.max() >= 4:
        first = max(first - 1 - int(above_usual.argmax()), _MIN_STEPS_BEFORE)
    before, slow = step_ns[:first], step_ns[first:end]
    before_ns = np.median(before)
    slow_ns = max(np.median(slow), np.median(slow[-max(len(slow) // 3, _MIN_SLOW_STEPS) :]))
    if end == len(step_ns):
        is_large = slow_ns >= _LASTING_RATIO * before_ns
    else:
        is_costly = slow.sum() - len(slow) * before_ns >= 0.1 * step_ns.sum()
        is_large = is_costly and slow_ns >= _PASSING_RATIO * before_ns
    is_clear = np.quantile(slow, 0.25) > np.quantile(before, 0.75)
    # The jumps from step to step show the noise, whatever the levels are.
    noise_ns = float(np.median(np.abs(np.diff(step_ns[:end]))))
    is_clear &= exceeds_noise(slow_ns - before_ns, noise_ns, len(before), len(slow))
    return (first, end) if is_large and is_clear and slow_ns - before_ns >= MIN_COST_NS else None


def _best_run(is_high: Mask) -> tuple[int, int]:
    """Return the shortest stretch in which the high steps outnumber the others by most."""
    lead = np.r_[0, np.cumsum(np.where(is_high, 1, -1))]
    end = int((lead - np.minimum.accumulate(lead)).argmax())
    return end - int(lead[end::-1].argmin()), end
