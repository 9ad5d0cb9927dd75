"""Compares one rank of two runs, on the device's clock if both have it."""

from __future__ import annotations

import numpy as np

from xprof_tags.analysis.diff import lines, same_work, samples
from xprof_tags.analysis.diff.comparison import (
    Doubt,
    StepChange,
    StepFigures,
    TagChange,
    Times,
    Verdict,
)
from xprof_tags.analysis.diff.samples import Sample
from xprof_tags.analysis.diff.verdicts import Judge, Rules, TagTimes
from xprof_tags.analysis.measure import Rank, Row
from xprof_tags.analysis.model import Place


class RankComparison:
    def __init__(self, before: Rank, after: Rank, rules: Rules) -> None:
        self._work = same_work.compare(before, after)
        self._work_ratio = self._work.ratio if self._work else 1
        if self._work:
            before = same_work.stretch(before, self._work_ratio)
        self.judge = self._host_judge = Judge(*samples.make(before, after, on_device=False), rules)
        if before.device and after.device:
            self.judge = Judge(*samples.make(before, after, on_device=True), rules)
        self._has_device_gaps = before.has_device_gaps or after.has_device_gaps
        self._host_times_mislead = before.host_times_mislead or after.host_times_mislead

    def step(self) -> StepChange:
        judge, clock = self.judge, self.judge.after.times.clock
        untagged = [_series(each, None) for each in (judge.before, judge.after)]
        typical = _typical(*untagged, is_rare=False)
        verdict = self._unless_waiting(judge.tag(*typical, None, None), judge.after.on_device)
        before, after = map(_times, untagged, typical)
        step = StepChange(
            judge.after.rank.number,
            judge.before.rank.number,
            clock,
            _figures(judge.before),
            _figures(judge.after),
            judge.step(),
            self._unless_waiting(judge.outside(), on_device=False),
            max(judge.loop_ratio(), self._host_judge.loop_ratio() if self._has_device_gaps else 0),
            judge.has_enough_steps,
            judge.has_enough_steps and judge.machines[True].is_known,
            judge.has_enough_steps and judge.machines[False].is_erratic,
            TagChange((), (), judge.after.rank.number, clock, before, after, verdict),
            work=self._work,
        )
        step.untagged.work_ratio = self._work_ratio
        if "slower" in (step.verdict.word, step.outside.word):
            old_ns, new_ns = (
                (each.mean_ns or 0) + (each.outside_ns or 0) for each in (step.before, step.after)
            )
            step.line = lines.that_grew(judge.before.rank, judge.after.rank, new_ns - old_ns)
        return step

    def tag(self, old: Row, new: Row) -> TagChange:
        is_outside = new.place is Place.OUTSIDE_STEPS
        on_device = None not in (old.device_ns, new.device_ns) and not is_outside
        judge = self.judge if on_device else self._host_judge
        before, after = _series(judge.before, old), _series(judge.after, new)
        first, second = _typical(before, after, is_rare=is_outside)
        verdict = judge.tag(first, second, old, new)
        ran_in_steps = before.host_ns.any() or after.host_ns.any()
        if judge.has_enough_steps and old.total_ns + new.total_ns and not ran_in_steps:
            verdict = Verdict("inconclusive", Doubt.OUTSIDE_STEPS)
        elif old.on_training_thread and new.on_training_thread:
            verdict = self._unless_waiting(verdict, judge.after.on_device)
        times = _times(before, first, judge.before, old), _times(after, second, judge.after, new)
        change = _tag_change(judge.after, new, old.path, times, verdict)
        change.work_ratio = self._work_ratio
        return change

    def _unless_waiting(self, verdict: Verdict, on_device: bool) -> Verdict:
        """Withdraw a verdict on host time that may be a wait for work which other tags queued."""
        if self._host_times_mislead and not on_device and verdict.is_a_change:
            return verdict._replace(word="inconclusive", doubt=Doubt.HOST_TIMES)
        return verdict


def unpaired(rank: Rank, row: Row, *, is_added: bool, on_device: bool) -> TagChange:
    """Describe a tag that only one of the runs has."""
    on_device &= row.device_ns is not None and row.place is not Place.OUTSIDE_STEPS
    sample = Sample(rank, rank.times if on_device else rank.host, knows_queue=False)
    series = _series(sample, row)
    times = _times(series, _typical(series, series, is_rare=False)[0], sample, row)
    if is_added:
        return _tag_change(sample, row, None, (Times(), times), Verdict("added"))
    return _tag_change(sample, row, row.path, (times, Times()), Verdict("removed"))


def _tag_change(
    sample: Sample,
    row: Row,
    old_path: tuple[str, ...] | None,
    times: tuple[Times, Times],
    verdict: Verdict,
) -> TagChange:
    identity = row.path, old_path, sample.rank.number, sample.times.clock
    return TagChange(*identity, *times, verdict, row.worker, row.is_phase, row.place)


def _series(sample: Sample, row: Row | None) -> TagTimes:
    """None stands for the untagged time."""
    rank, times = sample.rank, sample.times
    if not sample.count:
        return TagTimes()
    is_outside = row is not None and row.place is Place.OUTSIDE_STEPS
    of_host = rank.outside.of if is_outside else rank.host.of
    host_ns = sample.floats((of_host(row) if row else rank.host.untagged_ns)[times.covered])
    if not sample.on_device:
        return TagTimes(host_ns, host_ns)
    return TagTimes(sample.floats(times.of(row) if row else times.untagged_ns), host_ns)


def _typical(before: TagTimes, after: TagTimes, *, is_rare: bool) -> tuple[TagTimes, TagTimes]:
    """Return the steps of each run over which a tag's median is taken."""
    # A tag that ran may still have no device time, so the host's says whether it did. If it runs in
    # at most half of the steps, as an optimizer does with gradient accumulation, its median over
    # all steps would mean nothing.
    masks = before.host_ns > 0, after.host_ns > 0
    is_rare = is_rare or all(2 * ran.sum() <= len(ran) for ran in masks)
    first, second = (
        TagTimes(each.ns[ran], each.host_ns[ran]) if is_rare and ran.any() else each
        for each, ran in zip((before, after), masks, strict=True)
    )
    return first, second


def _times(
    series: TagTimes, typical: TagTimes, sample: Sample | None = None, row: Row | None = None
) -> Times:
    step_count = max(len(sample.rank.host.numbers), 1) if sample else 1
    operators = tuple(
        (each.name, each.total_ns / step_count) for each in (row.operators if row else ())
    )
    if not len(series.ns):
        return Times(operators=operators)
    medians = float(np.median(typical.ns)), float(np.median(typical.host_ns))
    return Times(*medians, float(series.ns.mean()), operators)


def _figures(sample: Sample) -> StepFigures:
    times = sample.times
    if not sample.count:
        return StepFigures(0, None, None, None, None, None, None, None, [])
    return StepFigures(
        sample.count,
        times.mean_ns,
        times.median_ns,
        float(np.quantile(times.step_ns, 0.95)),
        float(times.step_ns.max()),
        float(times.queue_ns.mean()) if sample.knows_queue and times.queue_ns is not None else None,
        sample.outside_ns,
        sample.period,
        times.numbers[~sample.counts].tolist(),
    )
