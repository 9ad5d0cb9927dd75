"""Builds one rank's entries in a diff: its whole step, its untagged time and its tags."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from xprof_tags.analysis.diff import verdicts
from xprof_tags.analysis.diff.pairing import RowPair
from xprof_tags.analysis.diff.runs import Run, Series, have_enough_steps, make_runs
from xprof_tags.analysis.diff.verdicts import Judge, Rules, Verdict
from xprof_tags.analysis.rank import Rank
from xprof_tags.analysis.report import Data, row_identity
from xprof_tags.analysis.rows import Row

if TYPE_CHECKING:
    from xprof_tags.analysis.diff.estimates import Floats

_ABSENT = Series(np.zeros(0), np.zeros(0))


class RankComparison:
    """Compares one rank of two runs, on the device's clock if both have it."""

    def __init__(self, before: Rank, after: Rank, rules: Rules) -> None:
        self._ranks, self._rules = (before, after), rules
        self._on_device = before.device is not None and after.device is not None
        self._judge = Judge(*make_runs(before, after, self._on_device), rules)

    @cached_property
    def _host_judge(self) -> Judge:
        if not self._on_device:
            return self._judge
        return Judge(*make_runs(*self._ranks, on_device=False), self._rules)

    def step_entry(self, rows: list[RowPair]) -> Data:
        before, after = self._judge.before, self._judge.after
        entry: Data = {
            "rank": after.rank.number,
            "before_rank": before.rank.number,
            "clock": after.times.clock,
        }
        for side, run in (("before", before), ("after", after)):
            entry |= {f"{side}_{key}": value for key, value in _step_statistics(run).items()}
        untagged = before.untagged, after.untagged
        untagged_verdict = self._doubt_host_times(self._judge, self._judge.tag(*untagged))
        return {
            **entry,
            "ratio": _ratio(entry["before_ns"], entry["after_ns"]),
            **self._judge.step(self._parts_of_step(rows))._asdict(),
            "machine_known": self._judge.knows_the_machine,
            "untagged": _times_entry(*untagged, after.times.clock, untagged_verdict),
        }

    def _parts_of_step(self, rows: list[RowPair]) -> list[tuple[Series, Series]]:
        """Return the phases that both runs have, and all the rest of the step as one more part."""
        before, after = self._judge.before, self._judge.after
        phases = [
            (before.of(old), after.of(new))
            for old, new in rows
            if old and new and old.is_phase and new.is_phase
            if self._judge_of(old, new) is self._judge
        ]
        rest_before = _rest_of_step(before, [old for old, _ in phases])
        return [*phases, (rest_before, _rest_of_step(after, [new for _, new in phases]))]

    def _judge_of(self, *rows: Row | None) -> Judge:
        has_device_time = all(row.device_ns is not None for row in rows if row)
        return self._judge if has_device_time else self._host_judge

    def tag_entry(self, rows: RowPair) -> Data:
        old, new = rows
        judge = self._judge_of(old, new)
        before = judge.before.of(old) if old else _ABSENT
        after = judge.after.of(new) if new else _ABSENT
        if old is None or new is None:
            verdict = Verdict("added" if old is None else "removed")
        elif have_enough_steps(judge.before, judge.after) and not (
            before.host_ns.any() or after.host_ns.any() or old.total_ns + new.total_ns == 0
        ):
            verdict = Verdict("inconclusive", verdicts.DOUBT_OUTSIDE_STEPS)
        elif judge.after.on_device or (old.on_training_thread and new.on_training_thread):
            verdict = self._doubt_host_times(judge, judge.tag(before, after))
        else:
            verdict = judge.tag(before, after, max(new.median_ns, 1) / max(old.median_ns, 1))
        times = _times_entry(before, after, judge.after.times.clock, verdict)
        return _tag_entry(rows, self._ranks, times)

    def _doubt_host_times(self, judge: Judge, verdict: Verdict) -> Verdict:
        """Withdraw a verdict on host time that may be a wait for work which other tags queued."""
        may_mislead = not judge.after.on_device and any(
            rank.host_times_mislead for rank in self._ranks
        )
        if may_mislead and verdict.verdict in ("slower", "faster"):
            return Verdict("inconclusive", verdicts.DOUBT_HOST_TIMES)
        return verdict


def unpaired_tag_entry(rank: Rank, rows: RowPair) -> Data:
    """Return the entry of a tag on a rank that only one of the runs has."""
    row = rows.after or rows.before
    assert row is not None
    run = Run(rank, rank.host if row.device_ns is None else rank.times)
    if rows.after:
        times = _times_entry(_ABSENT, run.of(row), run.times.clock, Verdict("added"))
    else:
        times = _times_entry(run.of(row), _ABSENT, run.times.clock, Verdict("removed"))
    return _tag_entry(rows, (rank, rank), times)


def _tag_entry(rows: RowPair, ranks: tuple[Rank, Rank], times: Data) -> Data:
    row = rows.after or rows.before
    assert row is not None
    return {
        **row_identity(row),
        "before_path": list(rows.before.key.path) if rows.before else None,
        "is_phase": row.is_phase,
        **times,
        "before_operators": _operators_per_step(ranks[0], rows.before),
        "after_operators": _operators_per_step(ranks[1], rows.after),
    }


def _times_entry(before: Series, after: Series, clock: str, verdict: Verdict) -> Data:
    before_steps, after_steps = verdicts.typical_steps(before, after)
    before_ns, after_ns = _median(before.ns[before_steps]), _median(after.ns[after_steps])
    return {
        "before_ns": before_ns,
        "after_ns": after_ns,
        "clock": clock,
        "before_host_ns": _median(before.host_ns[before_steps]),
        "after_host_ns": _median(after.host_ns[after_steps]),
        "before_mean_ns": _mean(before.ns),
        "after_mean_ns": _mean(after.ns),
        "ratio": _ratio(before_ns, after_ns),
        **verdict._asdict(),
    }


def _step_statistics(run: Run) -> Data:
    step_ns = run.step.ns
    return {
        "ns": _mean(step_ns),
        "median_ns": _median(step_ns),
        "p95_ns": float(np.quantile(step_ns, 0.95)) if len(step_ns) else None,
        "max_ns": float(step_ns.max()) if len(step_ns) else None,
        "count": run.step_count,
        "run_queue_ns": _mean(run.scheduler.queue_ns) if run.scheduler else None,
        "stall_period": run.weights.period,
        "left_out": run.times.numbers[~run.weights.counts].tolist(),
    }


def _rest_of_step(run: Run, phases: list[Series]) -> Series:
    ns = run.step.ns - sum(phase.ns for phase in phases)
    host_ns = run.step.host_ns - sum(phase.host_ns for phase in phases)
    return Series(np.maximum(ns, 0), np.maximum(host_ns, 0))


def _operators_per_step(rank: Rank, row: Row | None) -> list[Data]:
    step_count = max(len(rank.host.numbers), 1)
    return [
        {"name": operator.name, "step_ns": operator.total_ns / step_count}
        for operator in (row.operators if row else ())
    ]


def _mean(times: Floats) -> float | None:
    return float(times.mean()) if len(times) else None


def _median(times: Floats) -> float | None:
    return float(np.median(times)) if len(times) else None


def _ratio(before_ns: float | None, after_ns: float | None) -> float | None:
    return after_ns / before_ns if before_ns and after_ns is not None else None
